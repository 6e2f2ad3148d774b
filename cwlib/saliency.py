"""The evaluator that every method for the salient object shares."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from cwlib import evaluation
from cwlib.backbone import Backbone
from cwlib.datasets import Sample
from cwlib.images import whole
from cwlib.scoring.boxes import Box, largest_box, located
from cwlib.scoring.boxes import box as box
from cwlib.scoring.salient import authors_iou, score, summarise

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


def _rows(sample: Sample, case: Case, predict: Predict) -> Iterator[tuple[Any, dict[str, Any]]]:
    boxes = sample.boxes() if sample.boxes else np.empty((0, 4))
    for method, found in predict(case).items():
        soft = found[0] if isinstance(found, tuple) else found
        if case.mask is not None:
            row, share = score(case.mask, soft), np.count_nonzero(case.mask) / soft.size
            row["IoU (authors)"] = authors_iou(case.white, soft)
            if not SMALL <= share <= LARGE:
                row["IoU, small" if share < SMALL else "IoU, large"] = row["IoU"]
            yield method, row
        elif len(boxes):
            drawn = {"CorLoc": largest_box(soft > 0.5)}
            if isinstance(found, tuple):
                drawn["CorLoc, own box"] = found[1]
            yield method, {name: located(boxes, each) for name, each in drawn.items()}
