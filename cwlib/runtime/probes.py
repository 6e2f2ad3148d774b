"""Tells whether the code still computes what it did when something was stored.

A probe is a few numbers, computed on a small fixed input in float32 on a CPU. They are compared
within a tolerance, so a refactor or another machine changes nothing.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def image() -> Image.Image:
    """A fixed picture of coloured waves, which is not square."""
    y, x, channel = np.indices((50, 70, 3))
    return Image.fromarray(((x * x + 3 * y * y) // (5 + 4 * channel) % 256).astype(np.uint8))


def summary(values: Tensor | np.ndarray) -> list[float]:
    """The logarithm of an array's length, and four fixed projections of its direction."""
    flat = torch.as_tensor(values).double().flatten()
    waves = (torch.arange(len(flat)).double().square() * torch.arange(1, 5)[:, None]).cos()
    length = flat.norm().item() + 1e-12
    return [math.log(length), *(waves @ flat / length).tolist()]


def agree(stored: Any, now: Any, tolerance: float) -> bool:
    """Whether two nests of lists and dictionaries hold the same numbers, within ``tolerance``."""
    if isinstance(now, Mapping):
        alike = isinstance(stored, Mapping) and stored.keys() == now.keys()
        return alike and all(agree(stored[name], now[name], tolerance) for name in now)
    if isinstance(now, list):
        alike = isinstance(stored, list) and len(stored) == len(now)
        return alike and all(agree(*pair, tolerance) for pair in zip(stored, now, strict=True))
    return isinstance(stored, int | float) and abs(stored - now) <= tolerance
