"""Scores for the salient object."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from cwlib.errors import CwlibError

# Beta squared of the F-measure: the usual one, and the one that FOUND and PEEKABOO in effect use.
USUAL, AUTHORS = 0.3, 0.09


def f_measure(precision: np.ndarray, recall: np.ndarray, beta_squared: float) -> np.ndarray:
    r""":math:`(1 + \beta^2) P R / (\beta^2 P + R)`, or 0 where both are 0."""
    below = np.maximum(beta_squared * precision + recall, 1e-12)
    return (1 + beta_squared) * precision * recall / below


def score(truth: np.ndarray, soft: np.ndarray) -> dict[str, Any]:
    """One image's scores from 0 to 1, for an (H, W) bool truth and a soft mask from 0 to 1.

    The soft mask is read as the 8-bit file that it would be saved as, so all scores come from one
    table of truth against level. ``F`` has one value for each of the 256 thresholds.
    """
    if truth.shape != soft.shape:
        raise CwlibError(f"The truth has shape {truth.shape}, the prediction {soft.shape}.")
    levels = (255 * soft.astype(np.float32, copy=False) + 0.4999).astype(np.uint8)
    whole, inside = Image.fromarray(levels), Image.fromarray(truth)
    counts, hits = np.array(whole.histogram()), np.array(whole.histogram(inside))
    chosen, right = counts[::-1].cumsum()[::-1], hits[::-1].cumsum()[::-1]
    pixels, true, union = chosen[0], right[0], chosen[128] + right[0] - right[128]
    precision, recall = right / np.maximum(chosen, 1), right / np.maximum(true, 1)
    shade = np.arange(256) / 255
    return {
        "Acc": 1 - (union - right[128]) / pixels,
        "IoU": right[128] / union if union else np.float64(1),
        "Dice": 2 * right[128] / (union + right[128]) if union else np.float64(1),
        "MAE": (hits @ (1 - shade) + (counts - hits) @ shade) / pixels,
        "F": f_measure(precision, recall, USUAL),
        "maxF (authors)": f_measure(precision, recall, AUTHORS).max(),
        "area": chosen[128] / pixels,
        "on objects": recall[128],
        "on background": (chosen[128] - right[128]) / np.maximum(pixels - true, 1),
    }


def authors_iou(white: Any, soft: np.ndarray) -> Any:
    """The IoU with the pure ``white`` of a grey truth mask, as FOUND and PEEKABOO take it."""
    mask = soft > 0.5
    return np.count_nonzero(white & mask) / max(int(np.count_nonzero(white | mask)), 1)


def summarise(rows: Iterable[Mapping[str, np.ndarray]]) -> dict[str, float]:
    """The mean of each score in percent. ``maxF`` is the best threshold of the mean ``F``."""
    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    means = {name: 100 * np.mean(values, axis=0) for name, values in columns.items()}
    return {"maxF" if name == "F" else name: float(mean.max()) for name, mean in means.items()}
