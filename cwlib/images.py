"""Photographs as people save them, to 8-bit RGB, and the views that models see."""

import io
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from PIL import Image, ImageCms, ImageOps
from pillow_heif import register_heif_opener

from cwlib.errors import CwlibError, expect

register_heif_opener()

# A path, a PIL image, an array or a tensor. Naming the last would import PyTorch.
ImageLike = Any
SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".heic", ".heif"}
MAX_PIXELS = 80_000_000
# ImageNet's mean colour, which normalisation turns into zero.
MEAN_COLOUR = (124, 116, 104)
# Pixels along a patch of the papers' ViT-S/8, and its patches on COCO's largest images.
NATIVE_PATCH, NATIVE_PATCHES = 8, 80 * 80


def load_image(source: ImageLike, *, upright: bool = True) -> Image.Image:
    """Return an 8-bit RGB image, with any transparency laid over white.

    Args:
        source: A path, a PIL image, an array of shape (H, W) or (H, W, C), or a tensor of shape
            (H, W) or, as in torchvision, (C, H, W). C is 1, 3 or 4, and the values are uint8,
            uint16, or floats from 0 to 1.
        upright: Apply the EXIF rotation and any colour profile. Benchmarks are defined on the
            stored pixels, so their loaders turn this off.
    """
    if hasattr(source, "detach"):
        source = _from_tensor(source.detach().cpu())
    kinds = str | os.PathLike | io.IOBase | Image.Image | np.ndarray
    expect("an image", source, kinds, "a path, a PIL image, an array or a tensor")
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if isinstance(source, Image.Image):
        return _to_rgb(source, upright)
    try:
        with Image.open(source) as image:
            return _to_rgb(image, upright, own=True)
    except Exception as error:  # Each decoder raises its own types for a damaged file.
        raise CwlibError(f"Cannot read the image {source}: {error}") from error


def several(source: Any) -> bool:
    """Whether this is a list or a batch of images, and not one image."""
    return isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4


def pixel_count(path: Path) -> int:
    """An image's pixels, from its header. It is 0 if :func:`load_image` would fail to open it."""
    try:
        with Image.open(path) as image:
            return image.width * image.height
    except Exception:
        return 0


def _to_rgb(image: Image.Image, upright: bool, own: bool = False) -> Image.Image:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise CwlibError(
            f"an image must have 1 to {MAX_PIXELS:,} pixels, not {image.width} x {image.height}."
        )
    profile = image.info.get("icc_profile") if upright else None
    if upright:
        image = image if own else image.copy()
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey at 255.
        image = _from_array(np.asarray(image).clip(0, 65535).astype(np.uint16))
    elif image.mode == "F":
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        layer, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    image = (_to_srgb(image, profile) if profile else image).convert("RGB")
    image.info.pop("icc_profile", None)  # So that it is not applied twice, or saved with results.
    return image


def _to_srgb(image: Image.Image, content: bytes) -> Image.Image:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
        if "sRGB" in ImageCms.getProfileDescription(profile):
            return image
        mode = {"CMYK": "CMYK", "GRAY": "L"}.get(profile.profile.xcolor_space.strip(), "RGB")
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(profile, srgb, mode, "RGB").apply(image.convert(mode))
    except (OSError, ImageCms.PyCMSError):
        return image  # As viewers do with a damaged profile.


def _from_tensor(tensor: Any) -> np.ndarray:
    if not (tensor.ndim == 2 or (tensor.ndim == 3 and len(tensor) in (1, 3, 4))):
        shape = tuple(tensor.shape)
        raise CwlibError(f"a tensor must have shape (H, W) or (1, 3 or 4, H, W), not {shape}.")
    tensor = tensor.float() if tensor.is_floating_point() else tensor
    return (tensor if tensor.ndim == 2 else tensor.permute(1, 2, 0)).numpy()


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise CwlibError(f"an image must have shape (H, W) or (H, W, 3 or 4), not {array.shape}.")
    if array.dtype == np.uint16:
        array = (array >> 8).astype(np.uint8)
    elif array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        array = np.round(array * 255.0).astype(np.uint8)
    elif array.dtype != np.uint8:
        raise CwlibError(
            "an image must hold uint8, uint16 or floats from 0 to 1, "
            f"not {array.dtype} from {array.min()} to {array.max()}."
        )
    return Image.fromarray(array)


def find_images(folder: Path) -> list[Path]:
    """Every image below ``folder``, sorted, without hidden files and macOS archive debris."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and not path.is_dir()
        and not any(p.startswith((".", "__MACOSX")) for p in path.relative_to(folder).parts)
    )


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
