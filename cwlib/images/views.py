"""The views of an image that models see."""

import math
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from PIL import Image, ImageOps

# ImageNet's mean colour, which normalisation turns into zero.
MEAN_COLOUR = (124, 116, 104)
# Pixels along a patch of the papers' ViT-S/8, and its patches on COCO's largest images.
NATIVE_PATCH, NATIVE_PATCHES = 8, 80 * 80


class AnyView(Protocol):
    """A way to show an image to a backbone. Its ``repr`` must name all that decides the pixels."""

    @classmethod
    def example(cls) -> "AnyView":
        """A small view that uses every option, by which a cache notices that this code changed."""

    def pixels(self, image: Image.Image) -> np.ndarray: ...


@runtime_checkable
class Edited(Protocol):
    """A view whose pixels are an ``edit`` of those of another ``view``, which can be shared."""

    @property
    def view(self) -> Any: ...

    def edit(self, pixels: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Whole:
    """All of an image in its own shape, with about as many patches as a square of ``size``."""

    size: int
    patch: int

    @classmethod
    def example(cls) -> "Whole":
        return cls(40, 4)

    def pixels(self, image: Image.Image) -> np.ndarray:
        """(H, W, 3) uint8, where H and W are multiples of the patch."""
        count = (self.size // self.patch) ** 2
        scale = math.sqrt(count / (image.width * image.height))
        width, height = (self.patch * min(count, max(1, round(n * scale))) for n in image.size)
        return np.array(image.resize((width, height), Image.Resampling.BICUBIC))

    def covers(self, image: Image.Image) -> tuple[int, int]:
        """The width and height that the patches span, in the image's own pixels."""
        return image.size


@dataclass(frozen=True)
class Native:
    """All of an image at its own size, padded on the right and below to whole patches.

    A patch spans 8 of the image's pixels whatever the backbone, and more only where that would
    make over ``NATIVE_PATCHES`` of them.
    """

    patch: int

    @classmethod
    def example(cls) -> "Native":
        return cls(6)

    def pixels(self, image: Image.Image) -> np.ndarray:
        """(H, W, 3) uint8, where H and W are multiples of the patch."""
        span, (columns, rows) = self._grid(image)
        width, height = (math.ceil(side * self.patch / span) for side in image.size)
        padded = Image.new("RGB", (columns * self.patch, rows * self.patch), MEAN_COLOUR)
        padded.paste(image.resize((width, height), Image.Resampling.BICUBIC))
        return np.array(padded)

    def covers(self, image: Image.Image) -> tuple[int, int]:
        """The width and height that the patches span, in the image's own pixels."""
        span, (columns, rows) = self._grid(image)
        return columns * span, rows * span

    @staticmethod
    def _grid(image: Image.Image) -> tuple[int, list[int]]:
        span = NATIVE_PATCH
        while math.prod(grid := [-(-side // span) for side in image.size]) > NATIVE_PATCHES:
            span += 1
        return span, grid


def whole(size: int, patch: int) -> Whole | Native:
    """The view of a whole image that the setting ``size`` asks for."""
    return Whole(size, patch) if size else Native(patch)


@dataclass(frozen=True)
class View:
    """A square window on an image, resized to ``size``. By default, the centre square.

    Attributes:
        size: Side of the result, in pixels.
        share: Side of the window, as a share of the image's short side. ``None`` squashes
            the whole image.
        window: Side of the window in pixels, in place of ``share``. It is padded with zeros
            where it reaches past the image.
        x: Position of the window, from 0 (left) to 1 (right).
        y: Position of the window, from 0 (top) to 1 (bottom).
        flip: Mirror left and right.
    """

    size: int
    share: float | None = 1.0
    window: int | None = None
    x: float = 0.5
    y: float = 0.5
    flip: bool = False

    @classmethod
    def random(
        cls, size: int, rng: np.random.Generator, crop: str = "random", flip: bool = True
    ) -> "View":
        """A training view. By default VOC's: short side to 256, a random crop of 224, a flip."""
        x, y, coin = rng.random(3).tolist()
        x, y = (x, y) if crop == "random" else (0.5, 0.5)
        return cls(size, None if crop == "whole" else 224 / 256, x=x, y=y, flip=flip and coin < 0.5)

    @classmethod
    def example(cls) -> "View":
        return cls(40, 0.8, x=0.3, y=0.6, flip=True)

    def pixels(self, image: Image.Image) -> np.ndarray:
        """(size, size, 3) uint8."""
        return self._apply(image, Image.Resampling.BICUBIC)

    def labels(self, labels: np.ndarray) -> np.ndarray:
        """(H, W) integer labels to (size, size), without mixing them."""
        return self._apply(Image.fromarray(labels.astype(np.int32)), Image.Resampling.NEAREST)

    def _apply(self, image: Image.Image, resample: Image.Resampling) -> np.ndarray:
        if self.share:
            side = self.window or max(1, round(self.share * min(image.size)))
            left, top = round(self.x * (image.width - side)), round(self.y * (image.height - side))
            image = image.crop((left, top, left + side, top + side))
        image = image.resize((self.size, self.size), resample)
        return np.array(ImageOps.mirror(image) if self.flip else image)
