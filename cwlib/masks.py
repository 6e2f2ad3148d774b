"""Soft masks on the patch grid, to labels on pixels."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate, pad

# Edges are followed up to this many pixels. Beyond it, they are enlarged smoothly.
MAX_REFINED = 1_500_000
# For each level: the distances of a pixel's neighbours, and the rounds of averaging.
COARSE, MIDDLE, FINE = ((1, 2, 4), 6), ((1, 2, 4), 4), ((1, 2), 2)


def to_labels(masks: Tensor, size: tuple[int, int]) -> np.ndarray:
    """Enlarge (K, h, w) soft masks bilinearly to ``size`` (W, H), then take the argmax: (H, W)."""
    (count, height, _), shape = masks.shape, size[::-1]
    masks = masks.float().permute(1, 2, 0).contiguous()
    rows = ((torch.arange(shape[0]) + 0.5) * height / shape[0] - 0.5).clamp(0, height - 1)
    labels = np.empty(shape, np.min_scalar_type(count - 1))
    # In strips, because K floats for each pixel of a large photograph would fill the memory.
    step = max(1, 2**21 // (count * shape[1]))
    for top in range(0, shape[0], step):
        at = rows[top : top + step].to(masks.device)
        strip = masks[at.floor().long()].lerp(masks[at.ceil().long()], at.frac()[:, None, None])
        strip = interpolate(strip[None].permute(0, 3, 1, 2), (len(at), shape[1]), mode="bilinear")
        labels[top : top + step] = strip[0].permute(1, 2, 0).cpu().numpy().argmax(axis=-1)
    return labels


def enlarge(mask: Tensor, size: tuple[int, int]) -> np.ndarray:
    """One (h, w) soft mask, resized bilinearly to ``size`` (W, H): (H, W) float32."""
    return interpolate(mask[None, None].float().cpu(), size[::-1], mode="bilinear")[0, 0].numpy()


def guide(image: Image.Image) -> Image.Image:
    """The image, reduced if need be to the ``MAX_REFINED`` pixels at which edges are followed."""
    return _scaled(image, math.sqrt(min(1, MAX_REFINED / (image.width * image.height))))


def _scaled(image: Image.Image, scale: float) -> Image.Image:
    width, height = (max(1, round(side * scale)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BOX)


def refine(masks: Tensor, image: Image.Image, near: bool = False) -> Tensor:
    """Move the edges of (K, h, w) soft masks onto those of the image that the grid covers.

    Each pixel repeatedly takes the mean of its neighbours' masks, weighted by likeness of colour,
    after Araslanov and Roth (2020). Edges travel far at coarse levels, where that is cheap, and
    finer levels only sharpen them. The result has the image's size, up to ``MAX_REFINED`` pixels.
    ``near`` skips the coarsest level, which wears thin parts off masks that are nearly right.
    """
    image = guide(image)
    scale = 2.5 * math.sqrt(masks[0].numel() / (image.width * image.height))
    levels: list[tuple[float, tuple[tuple[int, ...], int]]]
    levels = [(scale, COARSE), (2 * scale, MIDDLE)]
    while 3 * levels[-1][0] < 1:
        levels.append((2 * levels[-1][0], FINE))
    levels.append((1, FINE))
    for scale, (distances, rounds) in levels[near:]:
        pixels = np.array(_scaled(image, scale))
        colours = torch.from_numpy(pixels).to(masks).permute(2, 0, 1).contiguous() / 255
        masks = interpolate(masks[None], pixels.shape[:2], mode="bilinear")[0].contiguous()
        masks = average(masks, colours, distances, rounds)
    return masks


def average(masks: Tensor, colours: Tensor, distances: tuple[int, ...], rounds: int) -> Tensor:
    """One level of :func:`refine`, for (K, H, W) masks and (3, H, W) colours from 0 to 1."""
    gaps = [(other - colours).square_().sum(0) for other in _neighbours(colours, distances)]
    gap = torch.stack(gaps).sqrt_()
    # Measured against the local contrast, so that faint and strong edges both hold.
    weights = gap.div_(-0.002 - 0.2 * gap.mean(0)).softmax(dim=0)
    for _ in range(rounds):
        others, masks = _neighbours(masks, distances), torch.zeros_like(masks)
        for other, weight in zip(others, weights, strict=True):
            masks.addcmul_(other, weight)
    return masks


def _neighbours(maps: Tensor, distances: tuple[int, ...]) -> list[Tensor]:
    """Shifted views of (C, H, W) maps: eight directions at each distance."""
    reach, (_, height, width) = max(distances), maps.shape
    padded = pad(maps, [reach] * 4, mode="replicate")
    shifts = [(y, x) for d in distances for y in (-d, 0, d) for x in (-d, 0, d) if y or x]
    return [padded.narrow(1, reach + y, height).narrow(2, reach + x, width) for y, x in shifts]
