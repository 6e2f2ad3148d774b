"""Seeded scenes of textured shapes with exact masks, for runs that need no download."""

import colorsys
from functools import partial

import numpy as np
from PIL import Image

from cwlib.datasets.sample import Sample, Truth

SIDE = 224
TEXTURES = 4


def scenes(count: int, seed: int = 0) -> list[Sample]:
    """Scenes of two or three shapes on a mottled ground. A shape's class is its texture."""
    samples = []
    for index in range(count):
        pixels, instances, classes = _scene(np.random.default_rng([seed, index]))
        truth = partial(Truth, instances, classes, classes)
        samples.append(Sample(f"scene-{seed}-{index}", Image.fromarray(pixels), truth))
    return samples


def _scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    y, x = np.mgrid[:SIDE, :SIDE] / SIDE
    mottle = Image.fromarray(rng.integers(0, 40, (14, 14), dtype=np.uint8)).resize((SIDE, SIDE))
    pixels = _colour(rng.random(), 0.15, 0.65) + np.array(mottle)[..., None]
    instances, classes = np.zeros((2, SIDE, SIDE), np.int32)
    count, turn, hue = rng.integers(2, 4), 2 * np.pi * rng.random(), rng.random()
    for index in range(count):
        # Spaced round a ring, shapes can touch but never hide one another.
        bearing = turn + 2 * np.pi * index / count
        dx, dy = x - 0.5 - 0.25 * np.cos(bearing), y - 0.5 - 0.25 * np.sin(bearing)
        angle = np.arctan2(dy, dx) + 2 * np.pi * rng.random()
        outline = rng.uniform(0.17, 0.22) * (1 + 0.14 * np.cos(rng.integers(2, 6) * angle))
        inside, texture = np.hypot(dx, dy) < outline, int(rng.integers(TEXTURES))
        shade = 0.55 + 0.45 * _texture(texture, dx, dy, rng)[inside, None]
        pixels[inside] = shade * _colour(hue + index / count, 0.75, 0.95)
        instances[inside], classes[inside] = index + 1, texture + 1
    return pixels.round().astype(np.uint8), instances, classes


def _texture(kind: int, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Stripes, checks, dots or rings, as a boolean map."""
    turn, frequency = np.pi * rng.random(), rng.uniform(90, 130)
    u = np.sin(frequency * (x * np.cos(turn) + y * np.sin(turn)))
    v = np.sin(frequency * (y * np.cos(turn) - x * np.sin(turn)))
    return [u, u * v, 0.9 - u - v, np.sin(frequency * np.hypot(x, y))][kind] > 0


def _colour(hue: float, saturation: float, value: float) -> np.ndarray:
    return 255 * np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value))
