"""Masks as COCO's annotations."""

from typing import Any

import numpy as np
from contourpy import contour_generator
from pycocotools import mask as rle


def annotation(
    part: np.ndarray, left: int, top: int, size: tuple[int, int], **more: Any
) -> dict[str, Any]:
    """For an image of ``size`` (W, H), a mask that is empty outside its bool ``part``."""
    code = _runs(left, top, part, size)
    text = {"size": code["size"], "counts": code["counts"].decode()}
    found = {"segmentation": text, "area": int(rle.area(code)), "bbox": rle.toBbox(code).tolist()}
    return found | {"iscrowd": 0, **more}


def _runs(left: int, top: int, part: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
    """What ``rle.encode`` gives, in a time that does not grow with the image round the part."""
    (width, height), (columns, rows) = size, np.diff(part.T, prepend=False, append=False).nonzero()
    changes, counts = np.unique((left + columns) * height + top + rows, return_counts=True)
    # A run that leaves one column at the bottom and enters the next at the top does not end.
    ends = changes[(counts == 1) & (changes < width * height)]
    lengths = np.diff(ends, prepend=0, append=width * height)
    return rle.frPyObjects({"size": [height, width], "counts": lengths}, height, width)


def outlined(annotation: dict[str, Any]) -> dict[str, Any]:
    """With a polygon for each piece. A hole is joined to its outline by a cut of no width."""
    left, top, width, height = rle.toBbox(annotation["segmentation"]).astype(int)
    mask = np.pad(rle.decode(annotation["segmentation"])[top:, left:][:height, :width], 1)
    pieces: Any = contour_generator(z=mask, fill_type="OuterOffset").filled(0.5, 2)
    polygons = []
    for points, offsets in zip(*pieces, strict=True):
        outline, *holes = (_corners(ring[:-1]) for ring in np.split(points, offsets[1:-1]))
        for hole in holes:
            join = np.square(outline - hole[0]).sum(axis=1).argmin()
            outline = np.vstack([outline[: join + 1], hole, hole[:1], outline[join:]])
        polygons.append((outline + np.array([left, top]) - 0.5).ravel().tolist())
    return annotation | {"segmentation": polygons}


def _corners(ring: np.ndarray) -> np.ndarray:
    (x, y), (u, v) = (ring - np.roll(ring, 1, axis=0)).T, (np.roll(ring, -1, axis=0) - ring).T
    return ring[x * v != y * u]
