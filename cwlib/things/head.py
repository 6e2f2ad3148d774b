"""The head that grows a mask from each seed patch, and says how likely it is to be a thing."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, gelu, interpolate, pixel_shuffle, pixel_unshuffle
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from cwlib import salient
from cwlib.method import Method, Source, uniform
from cwlib.things.collages import Half
from cwlib.things.teacher import teach

SHIPPED = Path(__file__).parents[1] / "inference/things.safetensors"
OUTPUTS = "features", "keys", "attention"
WIDTH, CODE, FINE, ROUNDS, DROPOUT = 160, 64, 12, 3, 0.15
# Masks have this many pixels along a patch.
DETAIL = 4
# Seeds in a training picture: on the teacher's things, and anywhere.
ON_THINGS, ANYWHERE = 24, 24


def grid_seeds(height: int, width: int) -> Tensor:
    """The numbers of every second patch in every second row."""
    return torch.arange(height * width).view(height, width)[::2, ::2].flatten()


def guide(image: Image.Image, height: int, width: int) -> Tensor:
    """An image's (4 h, 4 w, 3) uint8 colours, for a grid of patches."""
    return torch.tensor(np.array(image.resize((DETAIL * width, DETAIL * height), reducing_gap=2)))


def collage_sources(size: int, patch: int) -> list[Source]:
    """A collage as the backbone sees it, as a guide, and its answers."""
    small, pixels = size // patch * DETAIL, ("pixels",)
    return [(Half(size), OUTPUTS), (Half(small), pixels), (Half(small, answers=True), pixels)]


class Block(nn.Module):
    """Mixes each patch with those that it attends to, then with its neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.far = nn.Linear(WIDTH, WIDTH)
        self.near = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, x: Tensor, step: Tensor) -> Tensor:
        """(B, h, w, C) and the (B, N, N) step, to (B, h, w, C)."""
        x = x + self.far(step @ self.norms[0](x).flatten(1, 2)).view_as(x)
        near = self.near(self.norms[1](x).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return x + self.mlp(near)


class Round(nn.Module):
    """Asks of each patch how it relates to a mask, and gives the next mask's logits."""

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.Linear(2 * WIDTH + 5, WIDTH), nn.GELU())
        self.ask = nn.Linear(WIDTH, CODE + 7)

    def forward(self, state: Tensor, cues: list[Tensor], codes: Tensor) -> tuple[Tensor, Tensor]:
        """Masks' (B, S, 2 C + 5) states and six (B, S, N) cues, to (B, S, N) logits and queries."""
        query = self.query(state)
        code, weights = self.ask(query).split([CODE, 7], dim=-1)
        # Before any training, a mask grows to the patches that it attends to.
        weights = weights.float() + weights.new_tensor([0.5, 1, 0, 0, 0, 0, 0])
        return weighed(code, weights, cues, codes), query


def weighed(code: Tensor, weights: Tensor, cues: list[Tensor], codes: Tensor) -> Tensor:
    """(B, S, N) logits: each ``code``'s match with the patches', six weighted cues and a bias."""
    *each, bias = weights.split(1, dim=-1)
    logits = bias + code @ codes.mT / CODE**0.5
    for weight, cue in zip(each, cues, strict=True):
        logits = logits.addcmul(weight, cue)
    return logits


class ThingHead(Method, name="things"):
    """From a seed, a mask takes three rounds of steps along the backbone's attention.

    It learns from collages of the teacher's things, and so sees no label.
    """

    mean: Tensor
    spread: Tensor
    sharper = 1.0  # The teacher's pixels along a side, for each of the head's.
    tolerance = 2e-3  # A patch that joins another of the teacher's groups moves the loss.

    def build(self) -> None:
        self.enter = nn.Linear(2 * self.width + 3 * DETAIL**2 + 4, WIDTH)
        self.blocks, self.norm = nn.ModuleList(Block() for _ in range(2)), nn.LayerNorm(WIDTH)
        self.code, self.rounds = (
            nn.Linear(WIDTH, CODE),
            nn.ModuleList(Round() for _ in range(ROUNDS)),
        )
        self.split, self.edges = (
            nn.Linear(WIDTH, FINE * DETAIL**2),
            nn.Conv2d(3, FINE, 3, padding=1),
        )
        self.fine, self.kernel = nn.Conv2d(FINE, FINE, 3, padding=1), nn.Linear(WIDTH, FINE)
        self.judge = nn.Sequential(nn.Linear(2 * WIDTH + 5, WIDTH), nn.GELU(), nn.Linear(WIDTH, 1))
        self.register_buffer("mean", torch.zeros(2 * self.width))
        self.register_buffer("spread", torch.ones(2 * self.width))

    def examples(self, samples: Sequence[Any], backbone: Any, progress: bool) -> Sequence[Any]:
        from cwlib.things.lessons import lessons  # A detector need not import the datasets.

        head, settings = salient.SalientHead.load(salient.SHIPPED), self.settings
        return lessons(
            samples, settings.views, backbone, settings.train_size, progress, teach, head
        )

    def sources(self, rng: np.random.Generator, patch: int) -> list[Source]:
        return collage_sources(self.settings.train_size, patch)

    def prepare(self, epoch: Iterable[tuple[Tensor, ...]]) -> None:
        self.mean, self.spread = salient.moments(islice(epoch, 100))

    def chunk_entries(self) -> int:
        return 800_000

    def encode(
        self, features: Tensor, keys: Tensor, attention: Tensor, guide: Tensor,
        kept: Tensor | float = 1.0,
    ) -> "Picture":  # fmt: skip
        """What masks are grown on.

        Args:
            features: (B, h, w, D), and ``keys`` likewise.
            attention: (B, 1 + N, N).
            guide: (B, 4 h, 4 w, 3) colours from 0 to 255.
            kept: Scales each input, for dropout.
        """
        _, height, width, _ = features.shape
        sides = (torch.arange(n, device=features.device) / 8 for n in (height, width))
        places = torch.cartesian_prod(*sides)
        step, colours = attention[:, 1:] / (height * width), guide.permute(0, 3, 1, 2) / 64 - 2
        with torch.autocast(step.device.type, enabled=False):
            landing, square = (step @ torch.cat([places, places.square()], 1)).split(2, -1)
        reach = torch.cat([landing - places, (square - landing.square()).clamp_min(0).sqrt()], -1)
        inputs = (torch.cat([features, keys], dim=-1) - self.mean) * (kept / self.spread)
        cells = pixel_unshuffle(colours, DETAIL).permute(0, 2, 3, 1)
        x = self.enter(torch.cat([inputs, cells, reach.unflatten(1, (height, width))], dim=-1))
        step = step.to(x.dtype)
        for block in self.blocks:
            x = block(x, step)
        x = self.norm(x)
        fine = pixel_shuffle(self.split(x).permute(0, 3, 1, 2), DETAIL) + self.edges(colours)
        x = x.flatten(1, 2)
        return Picture(x, self.code(x), self.fine(gelu(fine)), step, places, width)

    def forward(self, picture: "Picture", seeds: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """Grow a mask from each of (B, S) ``seeds``, which number patches.

        Returns:
            Each round's (B, S, h, w) logits, the (B, S) logits of the scores, and the last
            round's (B, S, C) queries.
        """
        own = picture.x.take_along_dim(seeds[..., None], dim=1)
        logits = 16.0 * (seeds[..., None] == torch.arange(len(picture.places)).to(seeds)) - 8
        masks, rounds = (logits > 0).float(), []
        for grow in self.rounds:
            state, *walked = picture.state(own, masks)
            logits, query = grow(state, picture.cues(logits, *walked), picture.codes)
            rounds.append(logits.unflatten(2, (-1, picture.width)))
            logits = logits.detach()
            masks = (2 * logits).sigmoid()
        return rounds, self.judge(picture.state(own, masks)[0])[..., 0].float(), query

    @staticmethod
    def detailed(logits: Tensor, kernels: Tensor, fine: Tensor) -> Tensor:
        """(B, S, h, w) logits to (B, S, 4 h, 4 w), with the edges that the pixel codes draw."""
        drawn = (kernels @ fine.flatten(2)).unflatten(2, fine.shape[2:])
        return interpolate(logits, scale_factor=DETAIL, mode="bilinear") + drawn

    def loss(self, *inputs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Each seed's masks should be its thing's, and its score the teacher's times their IoU."""
        return self.lesson(*inputs[:-1], answers=Answers.of(inputs[-1]), generator=generator)[0]

    def lesson(
        self, *seen: Tensor, answers: "Answers", generator: torch.Generator | None
    ) -> tuple[Tensor, "Picture", Tensor, Tensor, Tensor]:
        """:meth:`loss`, with the picture and the last logits, scores and queries of its seeds."""
        fine, things, areas, worth = answers
        # A thing is drawn by its worth and hardly by its size, so small ones get their seeds.
        chances = (worth / areas.clamp_min(1) ** 0.75)[..., None] * things.square()
        chances, owners = chances.max(dim=1)
        totals = (chances + 1e-9).cumsum(dim=1)
        draws = uniform([len(fine), ON_THINGS + ANYWHERE], generator, totals)
        chosen = torch.searchsorted(totals, draws[:, :ON_THINGS] * totals[:, -1:])
        seeds = torch.cat([chosen, (draws[:, ON_THINGS:] * totals.shape[1]).long()], dim=1)
        seeds = seeds.clamp_max(totals.shape[1] - 1)
        kept = (uniform([2 * self.width], generator, totals) > DROPOUT) / (1 - DROPOUT)
        features, keys, attention, guides = seen
        picture = self.encode(features, keys, attention, guides, kept)
        rounds, scores, queries = self(picture, seeds)

        owner, rows = owners.gather(1, seeds), torch.arange(len(seeds)).to(seeds)[:, None]
        weight = worth.gather(1, owner).sqrt() * (things[rows, owner, seeds] > 0.5)
        own, every = things[rows, owner], (worth[..., None] * things).sum(dim=1, keepdim=True)
        # Joining two things is the likeliest mistake, so another thing's patches count more.
        stress = 1 + 2 * every * (1 - own)
        loss = sum(_mask_loss(logits, own, weight, stress) for logits in rounds) / ROUNDS
        some = slice(None), slice(ON_THINGS // 2)
        logits = self.detailed(rounds[-1][some], self.kernel(queries[some]), picture.fine)
        loss += _mask_loss(logits, fine[rows, owner[some]].flatten(2), weight[some])
        loss += 2 * bce(scores, answers.merit((2 * rounds[-1]).sigmoid().flatten(2)))
        return loss, picture, rounds[-1].flatten(2), scores, queries


class Answers(NamedTuple):
    """The teacher's T things: (B, T, 4 h, 4 w) and (B, T, N) masks, (B, T) areas and scores."""

    fine: Tensor
    things: Tensor
    areas: Tensor
    worth: Tensor

    @classmethod
    def of(cls, pixels: Tensor) -> "Answers":
        """From the (B, 4 h, 4 w, 3) answers of collages."""
        labels, levels = pixels[..., 0].long(), pixels[..., 1].flatten(1) / 255
        numbers = torch.arange(1, max(int(labels.max()), 1) + 1).to(labels)[:, None, None]
        fine = (labels[:, None] == numbers).float()
        things = avg_pool2d(fine, DETAIL).flatten(2)
        areas = things.sum(dim=2)
        worth = levels.new_zeros(len(levels), len(numbers) + 1)
        worth = worth.scatter(1, labels.flatten(1), levels)[:, 1:] * (areas > 1)
        return cls(fine, things, areas, worth)

    @torch.no_grad()
    def merit(self, masks: Tensor) -> Tensor:
        """What each of (B, S, N) masks should score: its best thing's worth, less for a low IoU."""
        with torch.autocast(masks.device.type, enabled=False):
            both = masks @ self.things.mT
        overlap = both / (masks.sum(2, keepdim=True) + self.areas[:, None] - both + 1e-6)
        return (((overlap - 0.3) / 0.55).clamp(0, 1) * self.worth[:, None]).amax(dim=2)


class Picture(NamedTuple):
    """(B, N, C) patches, their codes and their pixels', the step, (N, 2) places and the width."""

    x: Tensor
    codes: Tensor
    fine: Tensor
    step: Tensor
    places: Tensor
    width: int

    def state(self, own: Tensor, masks: Tensor) -> tuple[Tensor, ...]:
        """(B, S, C) vectors beside what their masks are like, then the arguments of `cues`."""
        area = masks.sum(dim=2, keepdim=True) + 1e-3
        start, back = masks / area, (masks @ self.step.mT).float()
        with torch.autocast(masks.device.type, enabled=False):
            centre = start @ self.places
            spread = (start @ self.places.square() - centre.square()).clamp_min(0) + 0.01
        stay, sure = ((start * each).sum(dim=2, keepdim=True) for each in (back, masks))
        numbers = [3 * stay, 3 * sure, area.log() / 2, spread.log() / 2]
        return torch.cat([own, start @ self.x, *numbers], dim=-1), start, back, centre, spread

    def cues(self, logits: Tensor, *walked: Tensor) -> list[Tensor]:
        """For each mask and patch: the chances of one and of two steps to the patch and of one
        step back, its distance in the mask's own spreads, and its last logit."""
        start, back, centre, spread = walked
        once, count = start @ self.step, len(self.places)
        sides = self.places[:: self.width, 0], self.places[: self.width, 1]
        rows, columns = (
            (side - centre[..., n, None]).square() / spread[..., n, None]
            for n, side in enumerate(sides)
        )
        far = (rows[..., None] + columns[..., None, :]).flatten(2)
        walks = [(count * each.float()).add_(0.02).log_() for each in (once, once @ self.step)]
        return [
            *walks,
            (back + 0.01).log_(),
            (far + 1).log_(),
            far.sqrt() / 4,
            logits.clamp(-6, 6) / 3,
        ]


def _mask_loss(
    logits: Tensor, targets: Tensor, weight: Tensor, stress: Tensor | None = None
) -> Tensor:
    """Dice loss and cross-entropy, both relative to the thing's area, of weighted masks."""
    logits = logits.flatten(2).float()
    masks, area = logits.sigmoid() * (1 if stress is None else stress), targets.sum(dim=2)
    dice = 1 - 2 * (masks * targets).sum(dim=2) / (masks.sum(dim=2) + area + 1e-3)
    entropy = bce(logits, targets, stress, reduction="none").sum(dim=2) / (
        area + 0.03 * targets.shape[2]
    )
    return (weight * (dice + 0.5 * entropy)).mean()
