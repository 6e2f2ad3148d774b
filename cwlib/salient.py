"""cwlib's own head for the salient object: it starts from walks, and learns from colour edges."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as bce
from torch.nn.functional import gelu, interpolate, linear

from cwlib.images import Whole
from cwlib.masks import average
from cwlib.method import Method, Source, uniform
from cwlib.walks import transition

SHIPPED = Path(__file__).parent / "inference/foreground.safetensors"
HIDDEN, DROPOUT = 64, 0.3
# Targets are refined at this many pixels along a patch, over these distances and rounds.
GUIDE_PIXELS, DISTANCES, ROUNDS = 4, (1, 2, 4), 8
# The first guess: its walk's temperature, and the weights of attention and the border.
TEMPERATURE, ATTENDED, BORDER, OFFSET = 0.15, 2.5, 1.33, 2.6


class SalientHead(Method, name="foreground"):
    """Two layers on each patch's feature and key, which give the logit of the foreground."""

    mean: Tensor
    spread: Tensor

    def build(self) -> None:
        self.hidden, self.out = nn.Linear(2 * self.width, HIDDEN), nn.Linear(HIDDEN, 1)
        nn.init.zeros_(self.out.weight)
        self.register_buffer("mean", torch.zeros(2 * self.width))
        self.register_buffer("spread", torch.ones(2 * self.width))

    def sources(self, rng: np.random.Generator, patch: int) -> list[Source]:
        size = self.settings.train_size
        guide = Whole(size // patch * GUIDE_PIXELS, GUIDE_PIXELS)
        return [(Whole(size, patch), ("features", "keys", "heads")), (guide, ("pixels",))]

    def prepare(self, epoch: Iterable[tuple[Tensor, ...]]) -> None:
        self.mean, self.spread = moments(epoch)

    def forward(self, features: Tensor, keys: Tensor, kept: Tensor | float = 1.0) -> Tensor:
        """(B, h, w, D) features and keys to (B, h, w) logits. ``kept`` scales each input."""
        weight = self.hidden.weight * (kept / self.spread)
        hidden = linear(torch.cat([features, keys], dim=-1) - self.mean, weight)
        return self.out(gelu(hidden + self.hidden.bias))[..., 0].float()

    def guess(self, features: Tensor, heads: Tensor) -> Tensor:
        r"""The label-free first guess, as (h, w) logits, from (h, w, D) and (h, w, heads).

        One step of a walk :math:`W` between like patches asks two things of each patch: whether
        it lands where the class token looks, :math:`W a`, and whether it lands on the image's
        border, :math:`W b`. The first counts for the foreground and the second against.
        """
        parts = features.flatten(0, 1) - self.mean[: self.width]
        border = torch.zeros_like(heads[..., 0])
        border[-1] = 0.5  # Subjects often run off the bottom of a photograph.
        border[0] = border[:, 0] = border[:, -1] = 1
        cues = torch.stack([_looks(heads) ** 0.75, border / border.mean()], dim=-1)
        attended, outer = (transition(parts, parts, TEMPERATURE) @ cues.flatten(0, 1)).T
        logits = ATTENDED * _between_groups(attended) - BORDER * (outer + 0.05).log() - OFFSET
        return logits.view_as(border)

    @torch.no_grad()
    def target(self, features: Tensor, keys: Tensor, heads: Tensor, guide: Tensor) -> Tensor:
        """One image's (4 h, 4 w) target: the head's own mask, moved onto the guide's edges.

        The first guess stands in for the first ``seed_steps`` steps, and after that whenever the
        class token attends no more to the head's foreground than to its background. An empty,
        full or inverted mask therefore never teaches itself.
        """
        seeding = self.step < self.settings.seed_steps
        inside = None if seeding else (self(features, keys) > 0).float()
        if inside is None or ((inside - inside.mean()) * _looks(heads)).sum() <= 0:
            inside = (self.guess(features, heads) > 0).float()
        mask = interpolate(inside[None, None], guide.shape[:2], mode="bilinear")
        colours = guide.permute(2, 0, 1).contiguous()[None] / 255
        return (average(mask, colours, DISTANCES, ROUNDS)[0, 0] > 0.5).float()

    def loss(self, *inputs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Cross-entropy with :meth:`target`, for a head that sees only part of its inputs."""
        features, keys, _, guides = inputs
        with torch.autocast(features.device.type, enabled=False):
            targets = torch.stack([self.target(*image) for image in zip(*inputs, strict=True)])
        kept = (uniform([2 * self.width], generator, keys) > DROPOUT) / (1 - DROPOUT)
        logits = self(features, keys, kept.to(features))[:, None]
        return bce(interpolate(logits, guides.shape[1:3], mode="bilinear")[:, 0], targets)


def moments(epoch: Iterable[tuple[Tensor, ...]]) -> tuple[Tensor, Tensor]:
    """The (2 D,) mean and spread of the features and keys with which each chunk starts."""
    total, count = torch.zeros(()), 0
    for features, keys, *_ in epoch:
        inputs = torch.cat([features, keys], dim=-1).flatten(0, 2)
        total = total + torch.stack([inputs.mean(dim=0), inputs.square().mean(dim=0)])
        count += 1
    mean, square = total / count
    return mean, (square - mean.square()).clamp_min(1e-4).sqrt()


def _looks(heads: Tensor) -> Tensor:
    """The class token's (h, w) attention, with a mean of 1."""
    return (heads / heads.mean(dim=(0, 1)).clamp_min(1e-12)).mean(dim=-1)


def _between_groups(values: Tensor) -> Tensor:
    """Rescale values so that the two groups of Otsu's split have means of 0 and 1."""
    if len(values) < 2:
        return torch.zeros_like(values)
    ordered = values.sort().values
    below = torch.arange(1, len(values), device=values.device)
    above, sums = len(values) - below, ordered.cumsum(0)[:-1]
    low, high = sums / below, (ordered.sum() - sums) / above
    best = (below * above * (high - low).square()).argmax()
    return (values - low[best]) / (high[best] - low[best]).clamp_min(1e-6)
