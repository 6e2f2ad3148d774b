"""Soft masks on the patch grid, to labels and boxes on pixels."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, pad

from cwlib.scoring.boxes import box as box
from cwlib.scoring.boxes import largest_box as largest_box

# Edges are followed up to this many pixels. Beyond it, they are enlarged smoothly.
MAX_REFINED = 1_500_000
# For each level: the distances of a pixel's neighbours, and the rounds of averaging.
COARSE, MIDDLE, FINE = ((1, 2, 4), 6), ((1, 2, 4), 4), ((1, 2), 2)
# Work is done in strips of this many entries, which stay in a CPU's cache.
STRIP = {"cpu": 2**20, "cuda": 2**22}


def to_labels(masks: Tensor, size: tuple[int, int]) -> np.ndarray:
    """Enlarge (K, h, w) soft masks bilinearly to ``size`` (W, H), then take the argmax: (H, W).

    Where one mask wins at all four corners of a cell it wins inside, so only the other cells
    are interpolated.
    """
    masks, (count, height, width) = masks.detach().float().contiguous(), masks.shape
    winners = _argmax(masks)
    if (width, height) == size:
        return winners
    corners = np.pad(winners, (0, 1), mode="edge")
    mixed = (winners != corners[1:, 1:]) | (winners != corners[1:, :-1])
    mixed |= winners != corners[:-1, 1:]
    (top, down), (left, across) = _centres(height, size[1]), _centres(width, size[0])
    labels, unsure = (grid.take(left, axis=1).take(top, axis=0) for grid in (winners, mixed))
    step = max(1, 4 * STRIP[masks.device.type] // (count * size[0]))
    for start in range(0, size[1], step):
        inside = unsure[start : start + step]
        axes = np.broadcast_arrays(across, down[start : start + step, None])
        points = torch.from_numpy(np.stack([axis[inside] for axis in axes], axis=-1)).to(masks)
        values = grid_sample(masks[None], points[None, None], "bilinear", "border", False)
        labels[start : start + step][inside] = _argmax(values[0, :, 0])
    return labels


def _argmax(masks: Tensor) -> np.ndarray:
    return masks.max(dim=0).indices.cpu().numpy().astype(np.min_scalar_type(len(masks) - 1))


def _centres(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """For ``new`` pixels along a side: the ``old`` one before each, and its place from -1 to 1."""
    shares = (np.arange(new) + 0.5) / new
    return (shares * old - 0.5).astype(np.intp), (2 * shares - 1).astype(np.float32)


def enlarge(mask: Tensor, size: tuple[int, int]) -> np.ndarray:
    """One (h, w) soft mask, resized bilinearly to ``size`` (W, H): (H, W) float32."""
    return interpolate(mask[None, None].float().cpu(), size[::-1], mode="bilinear")[0, 0].numpy()


def guide(image: Image.Image) -> Image.Image:
    """The image, reduced if need be to the ``MAX_REFINED`` pixels at which edges are followed."""
    return _scaled(image, math.sqrt(min(1, MAX_REFINED / (image.width * image.height))))


def _scaled(image: Image.Image, scale: float) -> Image.Image:
    width, height = (max(1, round(side * scale)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BOX)


def refine(masks: Tensor, image: Image.Image, near: bool = False, detail: int = 1) -> Tensor:
    """Move the edges of (K, h, w) soft masks onto those of the image that the grid covers.

    Each pixel repeatedly takes the mean of its neighbours' masks, weighted by likeness of colour,
    after Araslanov and Roth (2020). Edges travel far at coarse levels, where that is cheap, and
    finer levels only sharpen them. The result has the image's size, up to ``MAX_REFINED`` pixels.
    ``near`` skips the coarsest level, which wears thin parts off masks that are nearly right.
    ``detail`` is the masks' cells along a patch.
    """
    return refine_batch(masks[None], [image], near, detail)[0]


def refine_batch(masks: Tensor, images: Sequence[Image.Image], near: bool, detail: int) -> Tensor:
    """:func:`refine` for (B, K, h, w) masks, of images that have one size."""
    images = [guide(image) for image in images]
    scale = 2.5 * math.sqrt(masks[0, 0].numel() / math.prod(images[0].size)) / detail
    levels: list[tuple[float, tuple[tuple[int, ...], int]]]
    levels = [(scale, COARSE), (2 * scale, MIDDLE)]
    while 3 * levels[-1][0] < 1:
        levels.append((2 * levels[-1][0], FINE))
    levels.append((1, FINE))
    # All are sent before any work is, since a copy waits for the work before it.
    stacks = (np.array([_scaled(image, s) for image in images]) for s, _ in levels[near:])
    guides = [torch.from_numpy(stack).to(masks.device) for stack in stacks]
    for pixels, (_, (distances, rounds)) in zip(guides, levels[near:], strict=True):
        colours = pixels.to(masks).permute(0, 3, 1, 2).contiguous() / 255
        masks = interpolate(masks, pixels.shape[1:3], mode="bilinear").contiguous()
        masks = average(masks, colours, distances, rounds)
    return masks


def average(masks: Tensor, colours: Tensor, distances: tuple[int, ...], rounds: int) -> Tensor:
    """One level of :func:`refine`, for (B, K, H, W) masks and (B, 3, H, W) colours up to 1."""
    batch, count, height, width = masks.shape
    # A strip's ends go wrong by one reach in each round, so it has that many rows to spare.
    spare, result = max(distances) * rounds, torch.empty_like(masks)
    step = max(8 * spare, STRIP[masks.device.type] // (batch * max(count, 8) * width))
    for top in range(0, height, step):
        rows = slice(max(0, top - spare), top + step + spare)
        work = _average if masks.is_cpu else _average_gathered
        strip = work(masks[:, :, rows], colours[:, :, rows], distances, rounds)
        result[:, :, top : top + step] = strip[:, :, top - rows.start :][:, :, :step]
    return result


def _average(masks: Tensor, colours: Tensor, distances: tuple[int, ...], rounds: int) -> Tensor:
    gap = colours.new_empty(8 * len(distances), *colours[:, :1].shape)
    for other, plane in zip(_neighbours(colours, distances), gap, strict=True):
        torch.sum((other - colours).square_(), dim=1, keepdim=True, out=plane)
    weights = _weights(gap)
    for _ in range(rounds):
        first, *others = _neighbours(masks, distances)
        masks = first * weights[0]
        for other, weight in zip(others, weights[1:], strict=True):
            masks.addcmul_(other, weight)
    return masks


def _average_gathered(
    masks: Tensor, colours: Tensor, distances: tuple[int, ...], rounds: int
) -> Tensor:
    """:func:`_average` in an eighth of the calls, which are what a GPU waits for."""
    places = torch.arange(colours[0, 0].numel(), device=masks.device).view_as(colours[:1, :1])
    index = torch.stack(_neighbours(places, distances)).flatten()

    def around(maps: Tensor) -> Tensor:
        taken = maps.flatten(2).index_select(2, index)
        return taken.view(*maps.shape[:2], -1, *maps.shape[2:]).movedim(2, 0)

    weights = _weights(around(colours).sub_(colours).square_().sum(dim=2, keepdim=True))
    for _ in range(rounds):
        masks = around(masks).mul_(weights).sum(dim=0)
    return masks


def _weights(gap: Tensor) -> Tensor:
    """Each neighbour's share, from (neighbours, B, 1, H, W) squared distances in colour."""
    # Measured against the local contrast, so that faint and strong edges both hold. The largest
    # exponent is then between -5 and 0, so the softmax needs no shift.
    weights = gap.sqrt_().div_(-0.002 - 0.2 * gap.mean(0)).exp_()
    return weights.div_(weights.sum(0))


def _neighbours(maps: Tensor, distances: tuple[int, ...]) -> list[Tensor]:
    """Shifted views of (B, C, H, W) maps: eight directions at each distance."""
    reach, (*_, height, width) = max(distances), maps.shape
    padded = pad(maps, [reach] * 4, mode="replicate")
    shifts = [(y, x) for d in distances for y in (-d, 0, d) for x in (-d, 0, d) if y or x]
    return [padded.narrow(2, reach + y, height).narrow(3, reach + x, width) for y, x in shifts]
