"""What the segmenter and the finder return for one photograph."""

import colorsys
import io
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from scipy.ndimage import find_objects

# Paul Tol's muted scheme, which colour-blind readers can tell apart, then evenly spread hues.
_MUTED = "88CCEE CC6677 DDCC77 117733 332288 AA4499 44AA99 882255 999933"
_HUES = [colorsys.hsv_to_rgb(n * 0.381966 % 1, 0.8, 1 - n % 3 / 5) for n in range(247)]
PALETTE = np.frombuffer(bytes.fromhex(_MUTED) + (255 * np.array(_HUES)).astype("B").tobytes(), "B")
PALETTE = PALETTE.reshape(256, 3)


def paint(labels: np.ndarray) -> Image.Image:
    """(H, W) labels from 0 to 255, as a palette image whose indices are the labels."""
    image = Image.fromarray(labels.astype(np.uint8, copy=False))
    image.putpalette(PALETTE.tobytes())
    return image


def overlay(image: Image.Image, labels: np.ndarray) -> Image.Image:
    """The image in grey, tinted by (H, W) labels, with white lines between them."""
    line = max(1, min(labels.shape) // 400)
    edges = np.zeros(labels.shape, bool)
    edges[line:] = labels[line:] != labels[:-line]
    edges[:, line:] |= labels[:, line:] != labels[:, :-line]
    tinted = Image.blend(image.convert("L").convert("RGB"), paint(labels).convert("RGB"), 0.55)
    tinted.paste("white", mask=Image.fromarray(edges))
    return tinted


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
    """

    image: Image.Image
    objects: np.ndarray
    region_of: np.ndarray
    slots: np.ndarray
    features: np.ndarray
    salience: np.ndarray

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
        """(M, 4) left, top, right and bottom in pixels, the last two exclusive."""
        spans = find_objects(self.objects + 1)
        return np.array([(x.start, y.start, x.stop, y.stop) for y, x in spans])

    def overlay(self, labels: np.ndarray | None = None) -> Image.Image:
        """The photograph tinted by its objects, or by other (H, W) labels such as ``regions``."""
        return overlay(self.image, self.objects if labels is None else labels)

    def __repr__(self) -> str:
        size = f"{self.image.width} x {self.image.height}"
        return f"Segmentation({size}, objects: {len(self)}, regions: {len(self.slots)})"

    def _repr_png_(self) -> bytes:
        small = self.image.copy()
        small.thumbnail((400, 400))
        objects = np.array(paint(self.objects).resize(small.size))
        panels = [small, overlay(small, self.region_of[objects]), overlay(small, objects)]
        Image.fromarray(np.hstack([np.array(p) for p in panels])).save(
            buffer := io.BytesIO(), "PNG"
        )
        return buffer.getvalue()


@dataclass(frozen=True, eq=False, repr=False)
class Foreground:
    """The salient part of one photograph. In Jupyter, the result shows itself.

    Attributes:
        image: The photograph, upright and in RGB.
        soft: (H, W) float32, from 0 (background) to 1.
        box: The main object's left, top, right and bottom in pixels, the last two exclusive, or
            ``None`` if the mask is empty. Where the mask holds several objects, even touching
            ones, the default model boxes one of them.
    """

    image: Image.Image
    soft: np.ndarray
    box: tuple[int, int, int, int] | None

    @cached_property
    def mask(self) -> np.ndarray:
        """(H, W) bool, where ``soft`` is above one half."""
        return self.soft > 0.5

    def cutout(self) -> Image.Image:
        """The photograph in RGBA. Its background is transparent, and erased too."""
        result = self.image.convert("RGBA")
        result.info = {}
        result.paste((0, 0, 0, 0), mask=Image.fromarray(self.soft <= 0.5))
        return result

    def __repr__(self) -> str:
        size = f"{self.image.width} x {self.image.height}"
        return f"Foreground({size}, {self.mask.mean():.0%} of the image, box: {self.box})"

    def _repr_png_(self) -> bytes:
        small = self.cutout()
        small.thumbnail((400, 400))
        small.save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()
