"""Segmentation scores, from 0 to 1, all read from one contingency table."""

from collections.abc import Iterable

import numpy as np
from scipy.optimize import linear_sum_assignment

from cwlib.errors import CwlibError


def contingency(truth: np.ndarray, prediction: np.ndarray, ignored: bool = False) -> np.ndarray:
    """Entry (t, p) counts the pixels with true label t and predicted label p.

    Row 0 is the background. Pixels whose true label is negative are left out, or with ``ignored``
    counted in an extra first row.
    """
    if truth.shape != prediction.shape:
        raise CwlibError(f"The truth has shape {truth.shape}, the prediction {prediction.shape}.")
    # Label maps are long runs of one pair of labels, so each run is counted at once.
    truth, prediction = truth.ravel(), prediction.ravel()
    last = np.ones(len(truth), bool)
    np.not_equal(truth[1:], truth[:-1], out=last[:-1])
    last[:-1] |= prediction[1:] != prediction[:-1]
    ends = np.flatnonzero(last)
    true, predicted = truth[ends].astype(np.int64), prediction[ends].astype(np.int64)
    if predicted.min() < 0:
        raise CwlibError("Predicted labels must be 0 or more.")
    rows, columns = max(int(true.max()), 0) + 2, predicted.max() + 1
    cells = (np.maximum(true, -1) + 1) * columns + predicted
    lengths = ends + 1.0
    lengths[1:] = ends[1:] - ends[:-1]
    counts = np.bincount(cells, lengths, rows * columns)
    return counts.astype(np.int64).reshape(rows, columns)[0 if ignored else 1 :]


def ari(table: np.ndarray) -> float:
    """The adjusted Rand index (Hubert and Arabie, 1985). Equal partitions score 1."""

    def pairs(counts: np.ndarray) -> int:
        return (int(np.vdot(counts, counts)) - pixels) // 2

    sizes = table.sum(1)
    pixels = int(sizes.sum())
    both, true, predicted = pairs(table), pairs(sizes), pairs(table.sum(0))
    total = pixels * (pixels - 1) // 2
    if both == true == predicted:
        return 1.0
    chance = true * predicted  # Python's integers, since these products outgrow 64 bits.
    return 2 * (both * total - chance) / ((true + predicted) * total - 2 * chance)


def fg_ari(table: np.ndarray) -> float:
    """The ARI over the pixels of true objects."""
    return ari(table[1:])


def overlaps(table: np.ndarray) -> np.ndarray:
    """The IoU of each true label (rows) with each predicted one (columns)."""
    union = table.sum(1, keepdims=True) + table.sum(0, keepdims=True) - table
    return table / np.maximum(union, 1)


def _object_overlaps(table: np.ndarray) -> np.ndarray:
    return overlaps(table)[1:][table[1:].any(axis=1)]


def mbo(table: np.ndarray) -> float:
    """Mean best overlap: each true object's best IoU, averaged. NaN if there is no object."""
    scores = _object_overlaps(table)
    return float(scores.max(axis=1).mean()) if len(scores) else np.nan


def miou(table: np.ndarray) -> float:
    """Mean IoU of the true objects, matched one to one; an unmatched object scores 0."""
    scores = _object_overlaps(table)
    matched = scores[linear_sum_assignment(scores, maximize=True)]
    return float(matched.sum() / len(scores)) if len(scores) else np.nan


def iou(truth: np.ndarray, prediction: np.ndarray) -> float:
    """Intersection over union of two boolean masks. Two empty masks score 1."""
    table = contingency(truth.astype(bool), prediction.astype(bool))
    union = table.sum() - table[0, 0]
    return float(table[1:, 1:].sum() / union) if union else 1.0


def dice(truth: np.ndarray, prediction: np.ndarray) -> float:
    """Twice the intersection of two boolean masks, over the sum of their areas."""
    overlap = iou(truth, prediction)
    return 2 * overlap / (1 + overlap)


def semantic(
    truths: Iterable[np.ndarray], predictions: Iterable[np.ndarray]
) -> tuple[float, float]:
    """mIoU and pixel accuracy from one table pooled over all images, for labels up to 255.

    The background is a class. Clusters are matched to classes one to one, so as to maximise the
    mIoU. Classes that never occur are left out.
    """
    table = np.zeros((256, 256), np.int64)
    for truth, prediction in zip(truths, predictions, strict=True):
        counts = contingency(truth, prediction)
        table[: len(counts), : counts.shape[1]] += counts
    table = table[table.any(axis=1)]
    scores = overlaps(table)
    match = linear_sum_assignment(scores, maximize=True)
    return float(scores[match].mean()), float(table[match].sum() / table.sum())
