"""What the segmenter, the detector and the finder return for one photograph."""

import colorsys
import io
import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import find_objects

from cwlib.errors import CwlibError, expect
from cwlib.scoring import coco
from cwlib.scoring.boxes import Box, box, solid_box

# An image is blank if its colour bends by less than this many levels between patches.
BLANK = 4
# Things that score this much are drawn.
CONFIDENT = 0.15

# Paul Tol's muted scheme, which colour-blind readers can tell apart, then evenly spread hues.
_MUTED = "88CCEE CC6677 DDCC77 117733 332288 AA4499 44AA99 882255 999933"
_HUES = [colorsys.hsv_to_rgb(n * 0.381966 % 1, 0.8, 1 - n % 3 / 5) for n in range(247)]
_COLOURS = bytes.fromhex(_MUTED) + (255 * np.array(_HUES)).astype("B").tobytes()
PALETTE = np.frombuffer(_COLOURS, "B").reshape(256, 3)
_BILINEAR = Image.Resampling.BILINEAR


def is_blank(image: Image.Image, height: int, width: int) -> bool:
    """Whether an image's colour is flat, or changes evenly, over a grid of patches."""
    cells = np.array(image.resize((width, height), Image.Resampling.BILINEAR), np.int16)
    return all(np.abs(np.diff(cells, 2, axis)).max(initial=0) < BLANK for axis in (0, 1))


def paint(labels: np.ndarray) -> Image.Image:
    """(H, W) labels from 0 to 255, as a palette image whose indices are the labels."""
    image = Image.fromarray(labels.astype(np.uint8, copy=False))
    image.putpalette(PALETTE.tobytes())
    return image


def label_areas(labels: np.ndarray, count: int) -> np.ndarray:
    """How many pixels each of the first ``count`` of (H, W) labels has."""
    return np.array(paint(labels).histogram()[:count])


def overlay(image: Image.Image, labels: np.ndarray, bare: int | None = None) -> Image.Image:
    """The image in grey, tinted by (H, W) labels but for ``bare``, with white lines between."""
    line = max(1, min(labels.shape) // 400)
    edges = np.zeros(labels.shape, bool)
    edges[line:] = labels[line:] != labels[:-line]
    edges[:, line:] |= labels[:, line:] != labels[:, :-line]
    grey = image.convert("L").convert("RGB")
    tinted = Image.blend(grey, paint(labels).convert("RGB"), 0.55)
    if bare is not None:
        tinted.paste(grey, mask=Image.fromarray(labels == bare))
    tinted.paste("white", mask=Image.fromarray(edges))
    tinted.info = {}
    return tinted


def _cutout(image: Image.Image, mask: np.ndarray) -> Image.Image:
    result = image.convert("RGBA")
    result.info = {}
    hidden = ~mask | (np.asarray(result.getchannel("A")) == 0) if image.mode == "RGBA" else ~mask
    result.paste((0, 0, 0, 0), mask=Image.fromarray(hidden))
    return result


def _small(image: Image.Image) -> Image.Image:
    scale = min(1, 400 / max(image.size))
    return image.resize([max(1, round(side * scale)) for side in image.size])


def _png(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """M objects, which cover the photograph, and the R regions that they subdivide.

    Both are numbered from 0, largest first. In Jupyter, the result shows itself.

    Attributes:
        image: The photograph, upright and in RGB.
        objects: (H, W) uint8, each pixel's object.
        region_of: (M,) each object's region.
        slots: (R, D) each region's slot vector.
        features: (M, D) each object's mean feature, of unit length.
        salience: (M,) the class token's attention to each object, where 1 is the image's mean.
        scores: From a model of the ``objects`` recipe, (M,) how much each object is like a thing,
            from 0 to 1. Only the background has 0.
    """

    image: Image.Image
    objects: np.ndarray
    region_of: np.ndarray
    slots: np.ndarray
    features: np.ndarray
    salience: np.ndarray
    scores: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.region_of)

    @cached_property
    def regions(self) -> np.ndarray:
        """(H, W) uint8, each pixel's region."""
        return self.region_of[self.objects]

    @property
    def masks(self) -> np.ndarray:
        """(M, H, W) bool, one mask for each object."""
        return self.objects == np.arange(len(self), dtype=np.uint8)[:, None, None]

    @cached_property
    def boxes(self) -> np.ndarray:
        """(M, 4) left, top, right and bottom in pixels, the last two exclusive.

        A box leaves out specks, which are pieces under a twentieth the size of the largest.
        """
        found = []
        for label, (y, x) in enumerate(find_objects(self.objects + 1)):
            inner = solid_box(self.objects[y, x] == label)
            found.append(np.add(inner or 0, (x.start, y.start) * 2))
        return np.array(found)

    def overlay(self, labels: np.ndarray | None = None) -> Image.Image:
        """The photograph tinted by its objects, or by other (H, W) labels such as ``regions``."""
        return overlay(self.image, self.objects if labels is None else labels)

    def __repr__(self) -> str:
        size = f"{self.image.width} x {self.image.height}"
        return f"Segmentation({size}, objects: {len(self)}, regions: {len(self.slots)})"

    def _repr_png_(self) -> bytes:
        small = _small(self.image)
        objects = np.array(paint(self.objects).resize(small.size))
        panels = [small, overlay(small, self.region_of[objects]), overlay(small, objects)]
        return _png(Image.fromarray(np.hstack([np.array(p) for p in panels])))


@dataclass(frozen=True, eq=False, repr=False)
class Things:
    """The M things in a photograph, best first. They may overlap, and leave out the background.

    In Jupyter, the result shows itself. Masks are drawn at the photograph's size when asked for.

    Attributes:
        image: The photograph, upright and in RGB.
        scores: (M,) from 0 to 1, falling. They compare across photographs.
        coarse: (M, h, w), each mask on a small grid, where it is above 0.
        layer: The photograph in RGBA, if any of it is transparent.
    """

    image: Image.Image
    scores: np.ndarray
    coarse: np.ndarray
    layer: Image.Image | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def on(self, layer: Image.Image | None) -> "Things":
        """This result for a photograph whose RGBA ``layer`` is partly transparent."""
        return Things(self.image, self.scores, self.coarse, layer)

    def above(self, score: float = CONFIDENT) -> "Things":
        """Those that score at least this much."""
        kept = self.scores >= score
        return Things(self.image, self.scores[kept], self.coarse[kept], self.layer)

    def window(self, index: int) -> tuple[int, int, np.ndarray]:
        """The left and top of a part of the photograph that holds a thing, and its mask there."""
        small = self.coarse[index]
        grid, size = np.array(small.shape[::-1] * 2), np.array(self.image.size * 2)
        edges = np.add(box(small > 0) or 0, [-1, -1, 1, 1]).clip(0, grid) * size / grid
        left, top, right, bottom = *map(math.floor, edges[:2]), *map(math.ceil, edges[2:])
        part = tuple(np.array([left, top, right, bottom]) * grid / size)
        drawn = Image.fromarray(small).resize((right - left, bottom - top), _BILINEAR, part)
        return left, top, np.asarray(drawn) > 0

    def mask(self, index: int) -> np.ndarray:
        """One thing's (H, W) bool mask."""
        mask, (left, top, part) = np.zeros(self.image.size[::-1], bool), self.window(index)
        mask[top : top + len(part), left : left + part.shape[1]] = part
        return mask

    @property
    def masks(self) -> np.ndarray:
        """(M, H, W) bool, one mask for each thing."""
        masks = np.empty((len(self), *self.image.size[::-1]), bool)
        for index in range(len(self)):
            masks[index] = self.mask(index)
        return masks

    @cached_property
    def boxes(self) -> np.ndarray:
        """(M, 4) left, top, right and bottom in pixels, the last two exclusive."""
        windows = map(self.window, range(len(self)))
        found = [np.add(box(part) or 0, (left, top) * 2) for left, top, part in windows]
        return np.array(found, int).reshape(-1, 4)

    def annotations(self) -> list[dict[str, Any]]:
        """Each thing as COCO has it: ``segmentation`` as runs, ``bbox``, ``area`` and ``score``."""
        windows = zip(map(self.window, range(len(self))), self.scores.tolist(), strict=True)
        return [
            coco.annotation(part, left, top, self.image.size, score=round(score, 6))
            for (left, top, part), score in windows
        ]

    def at(self, x: float, y: float) -> int | None:
        """The best thing that covers a pixel, or ``None``. ``x`` runs right and ``y`` down."""
        if not (0 <= x < self.image.width and 0 <= y < self.image.height):
            raise CwlibError(
                f"({x}, {y}) is outside {self.image.width} x {self.image.height} pixels."
            )
        return next((n for n in range(len(self)) if self.covers(n, x, y)), None)

    def pick(self, x: float, y: float) -> Image.Image:
        """The :meth:`cutout` of the thing :meth:`at` a pixel, made whole.

        A much smaller thing that lies partly inside a larger one, as a head can, is joined to it.
        """
        if (index := self.at(x, y)) is None:
            raise CwlibError(f"There is no thing at ({x}, {y}).")
        masks = self.coarse > 0
        areas = masks.sum(axis=(1, 2))
        inside = (masks & masks[index]).sum(axis=(1, 2)) / np.minimum(areas, areas[index])
        part = 3 * np.minimum(areas, areas[index]) < np.maximum(areas, areas[index])
        joined = part & (inside > 0.3) & (inside < 0.9) & (self.scores > 0.3 * self.scores[index])
        joined[index] = True
        whole = self.coarse[joined].max(axis=0, keepdims=True)
        return Things(self.image, self.scores[[index]], whole, self.layer).cutout(0)

    def cutout(self, index: int) -> Image.Image:
        """One thing in RGBA, at the photograph's size. All else is transparent, and erased too."""
        expect("index", index, Integral, "a thing's number")
        return _cutout(self.layer or self.image, self.mask(index))

    def overlay(self, score: float = CONFIDENT) -> Image.Image:
        """The photograph in grey, with the things that score at least this much tinted."""
        labels = np.full(self.image.size[::-1], 255, np.uint8)
        for index in reversed(range(np.count_nonzero(self.scores >= score))):
            left, top, part = self.window(index)
            labels[top : top + len(part), left : left + part.shape[1]][part] = index
        return overlay(self.image, labels, bare=255)

    def covers(self, index: int, x: float, y: float) -> bool:
        """Whether a thing's mask holds a pixel of the photograph."""
        x, y = int(x), int(y)
        pixel = tuple(
            np.multiply((x, y, x + 1, y + 1), self.coarse.shape[:0:-1] * 2) / (self.image.size * 2)
        )
        return (
            np.asarray(Image.fromarray(self.coarse[index]).resize((1, 1), _BILINEAR, pixel)).item()
            > 0
        )

    def __repr__(self) -> str:
        size = f"{self.image.width} x {self.image.height}"
        return f"Things({size}, {len(self.above())} confident of {len(self)})"

    def _repr_png_(self) -> bytes:
        return _png(Things(_small(self.image), self.scores, self.coarse).overlay())


@dataclass(frozen=True, eq=False, repr=False)
class Foreground:
    """The salient part of one photograph. In Jupyter, the result shows itself.

    Attributes:
        image: The photograph, upright and in RGB.
        soft: (H, W) float32, from 0 (background) to 1.
        box: The main object's left, top, right and bottom in pixels, the last two exclusive, or
            ``None`` if the mask is empty. Where the mask holds several objects, even touching
            ones, the default model boxes one of them.
        layer: The photograph in RGBA, if any of it is transparent.
    """

    image: Image.Image
    soft: np.ndarray
    box: Box
    layer: Image.Image | None = None

    @cached_property
    def mask(self) -> np.ndarray:
        """(H, W) bool, where ``soft`` is above one half."""
        return self.soft > 0.5

    def on(self, layer: Image.Image | None) -> "Foreground":
        """This result for a photograph whose RGBA ``layer`` is partly transparent."""
        if layer is None:
            return self
        soft = self.soft * (np.asarray(layer.getchannel("A")) > 0)
        inside = Image.fromarray(soft > 0.5).crop(self.box).getbbox() if self.box else None
        moved = inside and self.box and tuple(np.add(inside, self.box[:2] * 2).tolist())
        return Foreground(self.image, soft, moved or box(soft > 0.5), layer)

    def cutout(self) -> Image.Image:
        """The photograph in RGBA. Its background is transparent, and erased too."""
        return _cutout(self.layer or self.image, self.soft > 0.5)

    def __repr__(self) -> str:
        size = f"{self.image.width} x {self.image.height}"
        return f"Foreground({size}, {self.mask.mean():.0%} of the image, box: {self.box})"

    def _repr_png_(self) -> bytes:
        return _png(_small(self.cutout()))
