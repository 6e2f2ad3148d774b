"""Scores for the salient object, and the evaluator that every such method shares."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from cwlib import evaluation
from cwlib.backbone import Backbone
from cwlib.datasets import Sample
from cwlib.errors import CwlibError
from cwlib.images import whole
from cwlib.masks import Box, largest_box
from cwlib.masks import box as box

# Beta squared of the F-measure: the usual one, and the one that FOUND and PEEKABOO in effect use.
USUAL, AUTHORS = 0.3, 0.09
# A true mask is small, or large, below and above these shares of the image.
SMALL, LARGE = 0.1, 0.6


@dataclass(frozen=True)
class Case:
    """What a method sees of one image.

    Attributes:
        image: At its native size, at which it is scored.
        seen: The outputs of :meth:`cwlib.backbone.Backbone.look` for a batch of this one image.
        mask: (H, W) bool, the truth if there is one. Only a method called an oracle may read it.
        white: (H, W) bool, the part of it that PEEKABOO's code counts.
    """

    image: Image.Image
    seen: Mapping[str, Tensor]
    mask: np.ndarray | None = None
    white: np.ndarray | None = None


Predict = Callable[[Case], Mapping[Any, np.ndarray | tuple[np.ndarray, Box]]]


def f_measure(precision: np.ndarray, recall: np.ndarray, beta_squared: float) -> np.ndarray:
    r""":math:`(1 + \beta^2) P R / (\beta^2 P + R)`, or 0 where both are 0."""
    below = np.maximum(beta_squared * precision + recall, 1e-12)
    return (1 + beta_squared) * precision * recall / below


def score(truth: np.ndarray, soft: np.ndarray) -> dict[str, np.ndarray]:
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
    precision, recall = right / np.maximum(chosen, 1), right / max(true, 1)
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
        "on background": (chosen[128] - right[128]) / max(pixels - true, 1),
    }


def located(boxes: np.ndarray, box: Box) -> bool:
    """CorLoc's test: whether ``box`` has an IoU of 0.5 or more with any of (M, 4) ``boxes``."""
    if box is None:
        return False
    sides = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
    both = sides.clip(0).prod(axis=1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + (box[2] - box[0]) * (box[3] - box[1])
    return bool((2 * both >= areas - both).any())


def summarise(rows: Iterable[Mapping[str, np.ndarray]]) -> dict[str, float]:
    """The mean of each score in percent. ``maxF`` is the best threshold of the mean ``F``."""
    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    means = {name: 100 * np.mean(values, axis=0) for name, values in columns.items()}
    return {"maxF" if name == "F" else name: float(mean.max()) for name, mean in means.items()}


def cases(
    samples: Sequence[Sample],
    backbone: Backbone,
    size: int,
    outputs: Sequence[str],
    progress: bool = False,
    cache: bool = True,
) -> Iterator[Case]:
    """Each image, shown whole to the backbone with the patch count of a square of ``size``."""
    view = whole(size, backbone.patch)
    for sample, image, seen in evaluation.shown(samples, backbone, view, outputs, progress, cache):
        truth = None if sample.boxes or not sample.truth else sample.truth_of(image)
        yield Case(image, seen, *([truth.instances > 0, truth.authors > 0] if truth else []))


def evaluate(
    predict: Predict,
    samples: Sequence[Sample],
    backbone: Backbone,
    size: int,
    outputs: Sequence[str] = ("keys",),
    progress: bool = True,
    cache: bool = True,
) -> dict[Any, dict[str, float]]:
    """Mean scores of one or more methods, in percent, at each image's native size.

    Datasets with boxes get CorLoc. Those with masks get :func:`score`, and the IoU of their
    small and large objects apart.

    Args:
        predict: Maps a :class:`Case` to ``{method name: (H, W) soft mask from 0 to 1}``. A
            method that gives a (mask, box) pair also gets the CorLoc of its ``own box``.
        samples: Labelled images.
        backbone: Makes the ``outputs``.
        size: The backbone sees as many patches as in a square of this side; with 0, the image
            at its own size.
        outputs: What the methods need from :meth:`cwlib.backbone.Backbone.look`.
        progress: Show progress bars.
        cache: Keep the outputs on disk.
    """

    def rows(own: Sequence[Sample]) -> Iterator[tuple[Any, dict[str, Any]]]:
        shown = cases(own, backbone, size, outputs, progress, cache)
        for sample, case in zip(own, shown, strict=True):
            yield from _rows(sample, case, predict)

    return evaluation.means(samples, backbone, rows, summarise)


def _iou(truth: Any, mask: np.ndarray) -> Any:
    return np.count_nonzero(truth & mask) / max(int(np.count_nonzero(truth | mask)), 1)


def _rows(sample: Sample, case: Case, predict: Predict) -> Iterator[tuple[Any, dict[str, Any]]]:
    boxes = sample.boxes() if sample.boxes else np.empty((0, 4))
    for method, found in predict(case).items():
        soft = found[0] if isinstance(found, tuple) else found
        if case.mask is not None:
            row, share = score(case.mask, soft), np.count_nonzero(case.mask) / soft.size
            row["IoU (authors)"] = _iou(case.white, soft > 0.5)
            if not SMALL <= share <= LARGE:
                row["IoU, small" if share < SMALL else "IoU, large"] = row["IoU"]
            yield method, row
        elif len(boxes):
            drawn = {"CorLoc": largest_box(soft > 0.5)}
            if isinstance(found, tuple):
                drawn["CorLoc, own box"] = found[1]
            yield method, {name: located(boxes, each) for name, each in drawn.items()}
