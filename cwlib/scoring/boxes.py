"""The boxes of masks: left, top, right and bottom in pixels, the last two exclusive."""

import math

import numpy as np
from PIL import Image
from scipy import ndimage

Box = tuple[int, int, int, int] | None
# A piece is a speck if it has less than this share of the area of its mask's largest piece.
SPECK = 0.05


def box(mask: np.ndarray) -> Box:
    """A mask's left, top, right and bottom, the last two exclusive; ``None`` if it is empty."""
    return Image.fromarray(mask).getbbox()


def largest_box(mask: np.ndarray) -> Box:
    """The :func:`box` of a mask's largest piece, where pieces join along edges, not corners."""
    pieces, count = ndimage.label(mask)
    return box(pieces == np.bincount(pieces[mask]).argmax() if count > 1 else mask)


def solid(mask: np.ndarray) -> np.ndarray:
    """A bool mask without its specks."""
    pieces, count = ndimage.label(mask, np.ones((3, 3)))
    if count < 2:
        return mask
    sizes = np.bincount(pieces[mask])
    return (sizes >= SPECK * sizes.max())[pieces]


def solid_box(mask: np.ndarray) -> Box:
    """The :func:`box` of :func:`solid`. In a large mask, the specks are told on every nth pixel."""
    step = math.isqrt(mask.size // 2**19) + 1
    if step == 1 or not (found := box(solid(mask[::step, ::step]))):
        return box(solid(mask))
    left, top = (max(0, step * (side - 1) + 1) for side in found[:2])
    inner = box(mask[top : step * found[3], left : step * found[2]])
    return inner and (left + inner[0], top + inner[1], left + inner[2], top + inner[3])


def located(boxes: np.ndarray, box: Box) -> bool:
    """CorLoc's test: whether ``box`` has an IoU of 0.5 or more with any of (M, 4) ``boxes``."""
    if box is None:
        return False
    # In one expression, these overloads take mypy minutes to resolve.
    start, end = np.maximum(boxes[:, :2], box[:2]), np.minimum(boxes[:, 2:], box[2:])
    both = (end - start).clip(0).prod(axis=1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + (box[2] - box[0]) * (box[3] - box[1])
    return bool((2 * both >= areas - both).any())
