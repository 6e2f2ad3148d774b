"""From the head's many seeds to one photograph's things, best first."""

from collections.abc import Mapping

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import max_pool2d

from cwlib.masks import average
from cwlib.runtime.devices import autocast
from cwlib.scoring.boxes import solid
from cwlib.things.head import ThingHead, grid_seeds, guide

# At most so many things are given, and none that scores less.
MOST, LEAST = 100, 0.0001
# Masks that overlap by this IoU vote on one thing. Any other overlap fades the worse one's score.
SAME, FADING = 0.7, 8.0
# Logits lose this much, against the head's halo. Then the distances and rounds of colour edges.
TRIM, EDGES = 0.3, ((1, 2), 6)


@torch.no_grad()
def find(
    head: ThingHead, image: Image.Image, seen: Mapping[str, Tensor], dtype: torch.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The (M,) falling scores of an image's things, and their (M, 4 h, 4 w) masks, above 0."""
    _, height, width, _ = seen["features"].shape
    seeds = grid_seeds(height, width)
    logits, scores, kernels, codes = grow(head, image, seen, seeds, dtype)
    logits = own_pieces(logits[0].cpu(), seeds)
    votes, scores = rank(logits.flatten(1), scores.cpu())
    mean = (votes @ logits.flatten(1)).view(1, -1, height, width).to(codes)
    detailed = head.detailed(mean, votes.to(codes) @ kernels, codes)
    colours = guide(image, height, width).to(codes).permute(2, 0, 1).contiguous()[None] / 255
    fine = (average((detailed - TRIM).sigmoid(), colours, *EDGES)[0] - 0.5).cpu().numpy()
    for each in fine:
        np.minimum(each, -0.25, out=each, where=(each > 0) & ~solid(each > 0))
    return scores.numpy(), fine


@torch.no_grad()
def grow(
    head: ThingHead,
    image: Image.Image,
    seen: Mapping[str, Tensor],
    seeds: Tensor,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """From (S,) seeds: (1, S, h, w) logits, (S,) scores, and the head's kernels and codes."""
    _, height, width, _ = seen["features"].shape
    colours = guide(image, height, width).to(seen["features"])[None]
    with autocast(colours.device, dtype):
        picture = head.encode(seen["features"], seen["keys"], seen["attention"], colours)
        rounds, scores, queries = head(picture, seeds[None].to(colours.device))
        kernels = head.kernel(queries)
    return rounds[-1].float(), scores[0].sigmoid(), kernels.float(), picture.fine.float()


def own_pieces(logits: Tensor, seeds: Tensor) -> Tensor:
    """Of (S, h, w) masks, keep the piece round each seed. The others are often its lookalikes."""
    within = np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)])
    pieces = torch.from_numpy(ndimage.label(logits > 0, within)[0])
    own = pieces.flatten(1).gather(1, seeds[:, None])[..., None]
    others = max_pool2d(((pieces > 0) & (pieces != own) & (own > 0)).float(), 3, 1, 1)
    return logits.masked_fill((others > 0) & (pieces != own), -6)


def sharpness(logits: Tensor) -> Tensor:
    """For (..., N) masks, the ratio of their areas above logits of 1 and of -1."""
    return (logits > 1).sum(dim=-1) / (logits > -1).sum(dim=-1).clamp_min(1)


def overlaps(logits: Tensor) -> tuple[Tensor, Tensor]:
    """For (..., S, N) masks, each pair's IoU, and the share of the second inside the first."""
    masks = (logits > 0).float()
    both, areas = masks @ masks.mT, masks.sum(dim=-1)[..., None, :]
    return both / (areas + areas.mT - both).clamp_min(1), both / areas.clamp_min(1)


def rank(logits: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Score (S, N) masks, and merge those of one thing, as in soft non-maximum suppression.

    The head's score is multiplied by the square of the mask's :func:`sharpness`.

    Returns:
        The (M, S) weights with which each of M things averages the masks, and its falling scores.
    """
    overlap = overlaps(logits)[0].numpy()
    left = (scores * sharpness(logits).square()).numpy()
    votes, ranked = [], list[float]()
    while len(ranked) < MOST and (left[best := left.argmax()] > LEAST or not ranked):
        same = (overlap[best] > SAME) | (np.arange(len(left)) == best)
        votes.append(same * (left + 1e-9))
        ranked.append(left[best])
        left = left * ~same * np.exp(-FADING * overlap[best] ** 2)
    weights = torch.tensor(np.array(votes), dtype=torch.float32)
    return weights / weights.sum(dim=1, keepdim=True), torch.tensor(ranked)
