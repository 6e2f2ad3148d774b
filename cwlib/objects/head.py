"""Slots that start from seeds, compete for the patches, and learn by walking back to a group."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pad
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from cwlib.method import Method, Source, uniform
from cwlib.objects.choosing import choose
from cwlib.objects.loss import parts_whole_parts
from cwlib.objects.settling import Slots, down, settle
from cwlib.objects.teacher import teach
from cwlib.runtime import storage
from cwlib.runtime.devices import no_autocast
from cwlib.settings import MAX_OBJECTS, THINGS, Settings
from cwlib.things import head as things
from cwlib.things.collages import CROWDED, PLAIN
from cwlib.things.head import CODE, DETAIL, WIDTH, Answers, Picture, ThingHead

SHIPPED = things.SHIPPED.with_name("default.safetensors")
# Walks in a training picture, and the share of the learning rate that the things head gets.
WALKS, PROPOSER_RATE = 4096, 0.25
# The finished background's logits lose this much, so that things keep their thin parts.
MARGIN = 2.0


class Contest(nn.Module):
    """One round in which each slot reads the patches that it won, and bids for patches again."""

    def __init__(self) -> None:
        super().__init__()
        self.read = nn.Sequential(
            nn.Linear(3 * WIDTH + 6, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH)
        )
        self.ask = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, CODE + 7))
        for value in (*self.read[-1].parameters(), *self.ask[-1].parameters()):
            nn.init.zeros_(value)  # So an untrained round changes nothing.

    def forward(
        self, picture: Picture, slots: Tensor, bids: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(B, K, C) slots, their (B, K, N) bids and (B, K) scores, to new slots and bids."""
        up = bids.detach().softmax(dim=1)
        state, start, back, *shape = picture.state(slots, up)
        # A head's attention leads to its body's slot.
        others = (start @ back.mT * (1 - torch.eye(len(up[0])).to(up))) @ slots
        slots = slots + self.read(torch.cat([state, 3 * others, scores[..., None]], dim=-1))
        code, weights = self.ask(slots).split([CODE, 7], dim=-1)
        cues = picture.cues(up.logit(1e-4), start, back, *shape)
        return slots, bids + things.weighed(code, weights.float(), cues, picture.codes)


class ObjectSlots(Method, name="objects"):
    """The things head proposes where slots start, and both then learn from collages."""

    tolerance = ThingHead.tolerance

    @property
    def sharper(self) -> float:
        """The teacher's pixels along a side, for each of the head's."""
        return 1 if self.settings.adapt else 4 / 3

    def build(self) -> None:
        self.proposer = ThingHead(THINGS, self.width)
        self.background = nn.Parameter(torch.zeros(WIDTH))
        self.contests = nn.ModuleList(Contest() for _ in range(self.settings.iterations))
        self.kernel, self.judge = map(copy.deepcopy, (self.proposer.kernel, self.proposer.judge))

    @classmethod
    def files(cls, settings: Settings) -> str:
        paths = [things.SHIPPED] + [SHIPPED] * settings.adapt
        return "".join(storage.digest(Method.load(path).state_dict()) for path in paths)

    def examples(self, samples: Sequence[Any], backbone: Any, progress: bool) -> Sequence[Any]:
        from cwlib.things.lessons import lessons  # A segmenter need not import the datasets.

        settings, teacher = self.settings, ThingHead.load(things.SHIPPED)
        size = round(settings.train_size * self.sharper)
        style = PLAIN if settings.adapt else CROWDED
        return lessons(samples, settings.views, backbone, size, progress, teach, teacher, style)

    def sources(self, rng: np.random.Generator, patch: int) -> list[Source]:
        return things.collage_sources(self.settings.train_size, patch)

    def prepare(self, epoch: Iterable[tuple[Tensor, ...]]) -> None:
        if self.settings.adapt:
            # The mean features stay too, since those of a few photographs hold their subjects.
            return self.restore(ObjectSlots.load(SHIPPED).state_dict())
        super().prepare(epoch)
        self.proposer.load_state_dict(ThingHead.load(things.SHIPPED).state_dict())
        self.kernel.load_state_dict(self.proposer.kernel.state_dict())
        self.judge.load_state_dict(self.proposer.judge.state_dict())

    def chunk_entries(self) -> int:
        return 1_000_000

    def rate(self, name: str) -> float:
        return PROPOSER_RATE if name.startswith("proposer") else 1.0

    def forward(
        self, features: Tensor, keys: Tensor, attention: Tensor, pixels: Tensor,
        most: int = MAX_OBJECTS,
    ) -> Slots:  # fmt: skip
        """The slots of a batch, of which at most ``most`` are used. Gradients flow.

        A slot is used if its score, times the class token's attention to it, is above ``split``.

        Args:
            features: (B, h, w, D), and ``keys`` likewise.
            attention: (B, 1 + N, N).
            pixels: (B, H, W, 3) colours from 0 to 255, at any size.
        """
        batch, height, width, _ = features.shape
        colours, size = pixels.to(features).permute(0, 3, 1, 2), (DETAIL * height, DETAIL * width)
        guide = interpolate(colours, size, mode="bicubic", antialias=True).permute(0, 2, 3, 1)
        picture = self.proposer.encode(features, keys, attention, guide)
        with torch.no_grad():
            seeds = things.grid_seeds(height, width).to(features.device).expand(batch, -1)
            rounds, scores, queries = self.proposer(picture, seeds)
        logits, vectors, scores = self.compete(picture, rounds[-1].flatten(2), scores, queries)
        logits = torch.cat([logits[:, :1] - MARGIN, logits[:, 1:]], dim=1)
        with no_autocast():
            scores, (_, salience) = scores.sigmoid(), down(logits.softmax(dim=1), attention)
            scores = scores * (scores * salience > self.settings.split)
            return settle(logits, vectors.float(), scores, most)

    def compete(
        self, picture: Picture, logits: Tensor, scores: Tensor, queries: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Start slots at the best of the seeds' (B, S, N) masks, and let them compete.

        Returns:
            The slots' (B, K, 4 h, 4 w) logits, (B, K, C) vectors and (B, K) logits of scores.
        """
        votes, merit = choose(logits, scores, self.settings.slots - 1)
        slots = torch.cat([self.background.expand(len(votes), 1, -1), votes @ queries], dim=1)
        bids = pad((votes @ logits).float(), [0, 0, 1, 0])
        merit = pad((merit + 1e-4).log() / 3, [1, 0])
        for contest in self.contests:
            slots, bids = contest(picture, slots, bids, merit)
        state = picture.state(slots, bids.detach().softmax(dim=1))[0]
        grid = bids.unflatten(2, (-1, picture.width))
        logits = self.proposer.detailed(grid, self.kernel(slots), picture.fine)
        return logits.float(), slots, self.judge(state)[..., 0].float()

    def loss(self, *inputs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """P-W-P with the teacher's groups as the target, the slots' scores, and the seeds' loss."""
        answers = Answers.of(inputs[-1])
        lesson = self.proposer.lesson(*inputs[:-1], answers=answers, generator=generator)
        logits, _, scores = self.compete(*lesson[1:])
        up = logits.softmax(dim=1)
        draws, labels = uniform([len(up), 2, WALKS], generator, up), inputs[-1][..., 0].long()
        walked = parts_whole_parts(up.flatten(2), labels.flatten(1), answers.worth, draws)
        merit = answers.merit(avg_pool2d(up[:, 1:], DETAIL).flatten(2))
        return walked + 2 * bce(scores[:, 1:], merit) + lesson[0]
