"""A photograph in, its things out, ranked."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import max_pool2d

from cwlib.backbone import Backbone
from cwlib.errors import expect
from cwlib.images import ImageLike, Whole, load_layers, several
from cwlib.inference.results import Things, is_blank
from cwlib.masks import average
from cwlib.runtime.devices import Precision, autocast, no_autocast
from cwlib.scoring.boxes import solid
from cwlib.things.head import DETAIL, ThingHead

DEFAULT_MODEL = Path(__file__).with_name("things.safetensors")
# At most so many things are given, and none that scores less.
MOST, LEAST = 100, 0.0001
# Masks that overlap by this IoU vote on one thing. Any other overlap fades the worse one's score.
SAME, FADING = 0.7, 8.0
# Logits lose this much, against the head's halo. Then the distances and rounds of colour edges.
TRIM, EDGES = 0.3, ((1, 2), 6)


class Detector:
    """A head of the ``things`` recipe and its backbone, ready to be called on photographs.

    Args:
        model: The head, or its file. By default, the one that ships with cwlib.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        precision: ``"auto"``, ``"float32"`` or ``"bfloat16"``.
        backbone: One that is already loaded. It then decides the device and precision.
    """

    outputs = "features", "keys", "attention"

    def __init__(
        self,
        model: ThingHead | str | Path | None = None,
        *,
        device: str = "auto",
        precision: Precision = "auto",
        backbone: Backbone | None = None,
    ) -> None:
        expect("model", model, ThingHead | str | os.PathLike | None, "a things head or its file")
        model = model if isinstance(model, ThingHead) else ThingHead.load(model or DEFAULT_MODEL)
        self.backbone = Backbone.of(model.settings, backbone, device=device, precision=precision)
        self.model = model.to(self.backbone.device)

    @no_autocast()
    def __call__(self, image: ImageLike) -> Any:
        """An image's :class:`~cwlib.Things`, at its own size. A list or batch gives a list."""
        return [self._one(each) for each in image] if several(image) else self._one(image)

    def _one(self, source: ImageLike) -> Things:
        image, layer = load_layers(source)
        pixels = Whole(self.model.settings.size, self.backbone.patch).pixels(image)
        seen = self.backbone.look(pixels[None], self.outputs)
        return self.from_features(image, seen).on(layer)

    @torch.no_grad()
    @no_autocast()
    def from_features(self, image: Image.Image, seen: Mapping[str, Tensor]) -> Things:
        """Finish from the backbone's ``outputs`` for a batch of this one image."""
        _, height, width, _ = seen["features"].shape
        seeds = torch.arange(height * width).view(height, width)[::2, ::2].flatten()
        logits, scores, kernels, codes = self.grow(image, seen, seeds)
        logits = own_pieces(logits[0].cpu(), seeds)
        votes, scores = rank(logits.flatten(1), scores.cpu())
        mean = (votes @ logits.flatten(1)).view(1, -1, height, width).to(codes)
        detailed = self.model.detailed(mean, votes.to(codes) @ kernels, codes)[0]
        colours = _guide(image, height, width).to(codes).permute(2, 0, 1).contiguous() / 255
        fine = (average((detailed - TRIM).sigmoid(), colours, *EDGES) - 0.5).cpu().numpy()
        for each in fine:
            np.minimum(each, -0.25, out=each, where=(each > 0) & ~solid(each > 0))
        found = Things(image, scores.numpy(), fine)
        # A faint mask can fall between the photograph's pixels.
        peaks = np.unravel_index(fine.reshape(len(fine), -1).argmax(axis=1), fine.shape[1:])
        points = (np.array(peaks[::-1]).T + 0.5) * image.size / fine.shape[:0:-1]
        kept = np.array([found.covers(index, *point) for index, point in enumerate(points)])
        kept &= (found.scores > LEAST) & (not is_blank(image, height, width))
        return Things(image, found.scores[kept], fine[kept])

    @torch.no_grad()
    def grow(
        self, image: Image.Image, seen: Mapping[str, Tensor], seeds: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """From (S,) seeds: (1, S, h, w) logits, (S,) scores, and the head's kernels and codes."""
        _, height, width, _ = seen["features"].shape
        colours = _guide(image, height, width).to(seen["features"])[None]
        with autocast(self.backbone.device, self.backbone.dtype):
            inputs = *(seen[name] for name in self.outputs), colours, seeds[None].to(colours.device)
            rounds, scores, kernels, codes = self.model(*inputs)
        return rounds[-1].float(), scores[0].sigmoid(), kernels.float(), codes.float()


def _guide(image: Image.Image, height: int, width: int) -> Tensor:
    return torch.tensor(np.array(image.resize((DETAIL * width, DETAIL * height), reducing_gap=2)))


def own_pieces(logits: Tensor, seeds: Tensor) -> Tensor:
    """Of (S, h, w) masks, keep the piece round each seed. The others are often its lookalikes."""
    within = np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)])
    pieces = torch.from_numpy(ndimage.label(logits > 0, within)[0])
    own = pieces.flatten(1).gather(1, seeds[:, None])[..., None]
    others = max_pool2d(((pieces > 0) & (pieces != own) & (own > 0)).float(), 3, 1, 1)
    return logits.masked_fill((others > 0) & (pieces != own), -6)


def rank(logits: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Score (S, N) masks, and merge those of one thing, as in soft non-maximum suppression.

    The head's score is multiplied by the square of the mask's *sharpness*, the ratio of its areas
    above logits of 1 and of -1.

    Returns:
        The (M, S) weights with which each of M things averages the masks, and its falling scores.
    """
    masks = (logits > 0).float()
    both, areas = masks @ masks.T, masks.sum(dim=1)
    overlap = (both / (areas[:, None] + areas - both).clamp_min(1)).numpy()
    sharpness = (logits > 1).sum(dim=1) / (logits > -1).sum(dim=1).clamp_min(1)
    left = (scores * sharpness.square()).numpy()
    votes, ranked = [], list[float]()
    while len(ranked) < MOST and (left[best := left.argmax()] > LEAST or not ranked):
        same = (overlap[best] > SAME) | (np.arange(len(left)) == best)
        votes.append(same * (left + 1e-9))
        ranked.append(left[best])
        left = left * ~same * np.exp(-FADING * overlap[best] ** 2)
    weights = torch.tensor(np.array(votes), dtype=torch.float32)
    return weights / weights.sum(dim=1, keepdim=True), torch.tensor(ranked)
