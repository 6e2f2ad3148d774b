"""PEEKABOO's training views: blurred and squashed, and a copy with holes."""

import hashlib
from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from cwlib import datasets
from cwlib.datasets import Sample
from cwlib.images import MEAN_COLOUR

# The share of an image that generated holes cover.
SHARES = {"light": (0.01, 0.2), "heavy": (0.45, 0.6)}
PATTERNS = 128
# The short side that a view starts from, and the square that its blur is measured in.
BASE = 224


def generate(kind: str, seed: int, side: int = 512) -> np.ndarray:
    """(side, side) bool: ``"light"`` or ``"heavy"`` streaks and holes, true where hidden."""
    rng = np.random.default_rng(seed)
    goal = rng.uniform(*SHARES[kind]) * 512**2
    draw = ImageDraw.Draw(canvas := Image.new("L", (512, 512)))
    most = 0.0  # Counting costs more than drawing, so it waits until enough may be covered.
    while most < goal or (most := int(np.count_nonzero(np.asarray(canvas)))) < goal:
        place = rng.uniform(0, 512, 2)
        if rng.random() < 0.25:
            radii = rng.uniform(8, 45, 2)
            draw.ellipse([*(place - radii), *(place + radii)], fill=255)
            most += np.prod(2 * radii + 2)
        else:
            headings = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.6, rng.integers(4, 14)).cumsum()
            stride, width = rng.uniform(8, 28), int(rng.integers(3, 24))
            moves = stride * np.stack([np.cos(headings), np.sin(headings)], axis=1)
            path = list(map(tuple, (place + moves.cumsum(axis=0)).tolist()))
            draw.line(path, fill=255, width=width, joint="curve")
            most += (len(path) * stride + width + 4) * (width + 4)
    return np.array(canvas.resize((side, side), Image.Resampling.NEAREST)) > 0


@cache
def _files(folder: str) -> list[Sample]:
    return datasets.folder(folder)


def digest(holes: str) -> str:
    """A digest of the mask files that the setting ``holes`` names; empty if it names none."""
    if holes in (*SHARES, "none"):
        return ""
    return hashlib.sha256("".join(file.digest for file in _files(holes)).encode()).hexdigest()


@dataclass(frozen=True)
class Squashed:
    """A whole image at a short side of 224, rescaled by ``scale``, squashed to ``size``, blurred.

    ``blur`` is the Gaussian's standard deviation, in pixels of a 224-pixel square.
    """

    size: int
    scale: float = 1.0
    blur: float = 0.0

    @classmethod
    def random(cls, size: int, rng: np.random.Generator) -> "Squashed":
        """The released draw: a scale from 0.1 to 3, and half of the time a blur from 0.1 to 2."""
        scale, blur, coin = rng.uniform([0.1, 0.1, 0], [3, 2, 1]).tolist()
        return cls(size, scale, blur * (coin < 0.5))

    @classmethod
    def example(cls) -> "Squashed":
        return cls(112, 0.3, 1.5)

    def pixels(self, image: Image.Image) -> np.ndarray:
        """(size, size, 3) uint8."""
        # The limit keeps a long strip from taking memory that the square would not use.
        base = [min(side * BASE // min(image.size), 8 * BASE) for side in image.size]
        for width, height in (base, [int(side * self.scale) for side in base], [self.size] * 2):
            image = image.resize((width, height), Image.Resampling.BILINEAR)
        return np.array(image.filter(ImageFilter.GaussianBlur(self.blur * self.size / BASE)))


@dataclass(frozen=True)
class Hidden:
    """A view with holes: a generated ``kind`` from ``seed``, or a ``file`` that is white there."""

    view: Squashed
    kind: str
    seed: int = 0
    file: Sample | None = field(default=None, repr=False)

    @classmethod
    def random(cls, view: Squashed, holes: str, rng: np.random.Generator) -> "Hidden":
        """Draw from ``"light"``, ``"heavy"`` or the images in a folder."""
        seed = int(rng.integers(2**31))
        if holes in SHARES:
            return cls(view, holes, seed)
        file = _files(holes)[seed % len(_files(holes))]
        return cls(view, file.digest, file=file)

    @classmethod
    def example(cls) -> "Hidden":
        return cls(Squashed.example(), "heavy")

    def pixels(self, image: Image.Image) -> np.ndarray:
        """(size, size, 3) uint8."""
        return self.edit(self.view.pixels(image))

    def edit(self, pixels: np.ndarray) -> np.ndarray:
        """A copy of the ``view``'s pixels, with the holes."""
        hidden = pixels.copy()
        hidden[self._mask()] = MEAN_COLOUR
        return hidden

    def _mask(self) -> np.ndarray:
        side = self.view.size
        if self.file:
            mask = self.file.image().convert("L").resize((side, side), Image.Resampling.BILINEAR)
            return np.array(mask) > 127
        return generate(self.kind, self.seed, side)


class Shifted(Hidden):
    """Generated holes for a view that is seen once: one of ``PATTERNS``, turned and wrapped round.

    Drawing a new pattern takes three times as long as all the rest of such a view.
    """

    def _mask(self) -> np.ndarray:
        if self.file:
            return super()._mask()
        rng, side = np.random.default_rng(self.seed), self.view.size
        pattern = _pattern(self.kind, int(rng.integers(PATTERNS)), side)
        turned = np.rot90(pattern, int(rng.integers(4)))
        return np.roll(turned, rng.integers(side, size=2).tolist(), (0, 1))


_pattern = lru_cache(PATTERNS)(generate)
