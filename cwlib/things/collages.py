"""Training pictures, pieced together from photographs whose things the teacher has found.

The teacher is right about large, clear things. Shrunk and crowded together, they show the head
the small and touching things that the teacher would miss.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

# Pixels along a side of the picture.
SIDE = 448
# The teacher's least score, out of 255, for pasting.
CONFIDENT = 150

# A photograph, and what the teacher made of it.
Taught = tuple[Image.Image, np.ndarray]
Rectangle = tuple[int, int, int, int]


class Style(NamedTuple):
    """The most tiles and pasted things in a collage, and a thing's least score, out of 255."""

    tiles: int
    pastes: int
    least: int


# A head that trains only on crowds of a narrow domain's things learns to cut the large ones up.
CROWDED, PLAIN = Style(5, 6, 0), Style(1, 2, 80)


@dataclass(frozen=True)
class Half:
    """One side of a :func:`collage` at ``size`` pixels: the picture, or the ``answers``."""

    size: int
    answers: bool = False

    @classmethod
    def example(cls) -> "Half":
        return cls(20)

    def pixels(self, image: Image.Image) -> np.ndarray:
        """(size, size, 3) uint8."""
        left = image.width // 2 * self.answers
        half = image.crop((left, 0, left + image.width // 2, image.height))
        resample = Image.Resampling.NEAREST if self.answers else Image.Resampling.BICUBIC
        return np.array(half.resize((self.size, self.size), resample))


def collage(
    draw: Callable[[], Taught], rng: np.random.Generator, style: Style = CROWDED
) -> Image.Image:
    """A square picture beside its answers: each pixel's thing in red, and its score in green.

    Keeping both in one image lets the cache and the checkpoints notice a change in either.
    """
    picture, answers = Image.new("RGB", (SIDE, SIDE)), np.zeros((SIDE, SIDE, 3), np.uint8)

    def lay(part: Image.Image, known: np.ndarray, left: int, top: int, whole: bool) -> None:
        if rng.random() < 0.5:
            part, known = ImageOps.mirror(part), known[:, ::-1]
        inside = np.ones(known.shape[:2], bool) if whole else known[..., 0] > 0
        picture.paste(part, (left, top), Image.fromarray(inside))
        numbers = np.where(known[..., 0] > 0, known[..., 0] + answers[..., 0].max(), 0)
        place = answers[top : top + part.height, left : left + part.width, :2]
        place[inside] = np.dstack([numbers, known[..., 1]])[inside]

    for left, top, right, bottom in _tiles(int(rng.integers(style.tiles)) + 1, rng):
        image, known = draw()
        size, known = (right - left, bottom - top), known * (known[..., 1:] >= style.least)
        lay(*_window(image, known, size, rng), left, top, whole=True)

    centre, remaining = rng.random(2), int(rng.integers(style.pastes + 1))
    for _ in range(4 * style.pastes):  # Not every photograph has a confident thing.
        if remaining <= 0:
            break
        if not (thing := _thing(*draw())):
            continue
        # Copies that stand together teach that alike is not the same.
        copies, side = int(rng.integers(1, 4)), SIDE * 2 ** rng.uniform(-3.3, -1)
        for _ in range(copies):
            scale = side * rng.uniform(0.75, 1.25) / max(thing[0].size)
            wide, high = (max(1, round(n * scale * rng.uniform(0.9, 1.1))) for n in thing[0].size)
            size = wide, high
            room = SIDE - np.array(size)
            left, top = (
                (centre * room + rng.normal(0, [0.7, 0.25]) * size).clip(0, room).astype(int)
            )
            outline = np.array(thing[1].resize(size, Image.Resampling.BILINEAR)) > 127
            known = outline[..., None] * np.array([1, thing[2]], np.uint8)
            lay(thing[0].resize(size), known, left, top, whole=False)
        centre, remaining = rng.random(2), remaining - copies
    return Image.fromarray(np.hstack([np.array(picture), answers]))


def _tiles(count: int, rng: np.random.Generator) -> list[Rectangle]:
    tiles = [(0, 0, SIDE, SIDE)]
    while len(tiles) < count:
        tiles.sort(key=lambda tile: (tile[2] - tile[0]) * (tile[3] - tile[1]))
        left, top, right, bottom = tiles.pop()
        width, height = (right - left) * rng.uniform(0.9, 1.1), bottom - top
        share = rng.uniform(0.35, 0.65)
        x, y = round(left + share * (right - left)), round(top + share * height)
        if width > height:
            tiles += [(left, top, x, bottom), (x, top, right, bottom)]
        else:
            tiles += [(left, top, right, y), (left, y, right, bottom)]
    return tiles


def _window(
    image: Image.Image, known: np.ndarray, size: tuple[int, int], rng: np.random.Generator
) -> Taught:
    """Most of a photograph at ``size``: half of the change of shape is cropped, half squashed."""
    stretch = (size[0] * image.height / (size[1] * image.width)) ** 0.5
    shares = np.minimum([stretch, 1 / stretch], 1) * rng.uniform(0.85, 1)
    start = (1 - shares) * rng.random(2)
    box = np.concatenate([start, start + shares])
    labels = Image.fromarray(known)
    labels = labels.resize(size, Image.Resampling.NEAREST, tuple(box * (labels.size * 2)))
    return image.resize(size, box=tuple(box * (image.size * 2))), np.array(labels)


def _thing(image: Image.Image, known: np.ndarray) -> tuple[Image.Image, Image.Image, int] | None:
    """The best thing's box, its mask in that box, and its score, if the teacher is confident."""
    best = known[..., 0] == 1
    if (level := int(known[..., 1].max(initial=0, where=best))) < CONFIDENT:
        return None
    mask = Image.fromarray(best).convert("L")
    box = mask.getbbox()
    corners = np.array(box) * (image.size * 2) / (mask.size * 2)
    return image.crop((*np.floor(corners[:2]), *np.ceil(corners[2:]))), mask.crop(box), level
