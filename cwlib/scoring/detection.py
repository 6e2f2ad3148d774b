"""Class-agnostic average precision of ranked masks or boxes, by pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cwlib.datasets import Sample
from cwlib.datasets.instances import Annotation
from cwlib.errors import CwlibError

# COCO's limit on the detections of an image.
MOST = 100


@dataclass(frozen=True)
class Matches:
    """How one image's D detections fared at each of the ten thresholds of IoU.

    Attributes:
        scores: (D,), falling.
        right: (10, D) bool, where one was matched with a true object.
        wrong: (10, D) bool, where it was matched neither with one nor with a crowd.
        objects: The true objects.
    """

    scores: np.ndarray
    right: np.ndarray
    wrong: np.ndarray
    objects: int


def encode(mask: np.ndarray) -> dict[str, Any]:
    """An (H, W) bool mask as compressed runs."""
    return rle.encode(np.asfortranarray(mask).view(np.uint8))


def score(sample: Sample, found: Sequence[Annotation]) -> dict[str, Matches]:
    """One image's matches, by ``"mask"`` and by ``"box"``, as far as its truth has them.

    Each of ``found`` has a ``score``, a ``bbox`` of left, top, width and height, and for masks a
    ``segmentation`` of compressed runs. Pixels that the truth ignores are taken out of those.
    """
    if entry := sample.entry:
        truth = [{"bbox": entry.box(a), "iscrowd": a["iscrowd"]} for a in entry.annotations]
        if entry.masked:
            for each, annotation in zip(truth, entry.annotations, strict=True):
                each["segmentation"] = entry.mask(annotation)
        masked = entry.masked
    elif masked := sample.truth is not None:
        labels = sample.truth().instances
        codes = (encode(labels == label) for label in np.unique(labels) if label > 0)
        truth = [{"segmentation": code, "bbox": rle.toBbox(code).tolist()} for code in codes]
        valid, found = encode(labels >= 0), [dict(each) for each in found]
        for each in (each for each in found if "segmentation" in each):
            if list(each["segmentation"]["size"]) != list(labels.shape):
                raise CwlibError(f"The masks of {sample.name} are not the size of its truth.")
            each["segmentation"] = rle.merge([each["segmentation"], valid], intersect=True)
    elif sample.boxes:
        truth = [{"bbox": [*box[:2], *(box[2:] - box[:2])]} for box in sample.boxes()]
    else:
        raise CwlibError(f"{sample.name} has no labels to score against.")
    masked = masked and all("segmentation" in each for each in found)
    kinds = ({"mask": "segm"} if masked else {}) | {"box": "bbox"}
    return {name: _match(truth, found, kind) for name, kind in kinds.items()}


def _match(truth: Sequence[Annotation], found: Sequence[Annotation], kind: str) -> Matches:
    # pycocotools takes an id of 0 for no match.
    common = {"image_id": 1, "category_id": 1, "area": 1, "iscrowd": 0}
    with redirect_stdout(io.StringIO()):  # It prints its progress.
        indexes = COCO(), COCO()
        for index, annotations in zip(indexes, (truth, found), strict=True):
            index.dataset["images"] = [{"id": 1, "height": 0, "width": 0}]
            index.dataset["categories"] = [{"id": 1}]
            numbered = enumerate(annotations, 1)
            index.dataset["annotations"] = [common | each | {"id": n} for n, each in numbered]
            index.createIndex()
        evaluator = COCOeval(*indexes, kind)
        evaluator.params.areaRng, evaluator.params.maxDets = evaluator.params.areaRng[:1], [MOST]
        evaluator.evaluate()
    if not (image := evaluator.evalImgs[0]):
        return Matches(np.zeros(0), np.zeros((10, 0), bool), np.zeros((10, 0), bool), 0)
    matched, counted = image["dtMatches"] > 0, ~image["dtIgnore"].astype(bool)
    objects = int((np.array(image["gtIgnore"]) == 0).sum())
    return Matches(np.array(image["dtScores"]), matched & counted, ~matched & counted, objects)


class Ranking:
    """Every image's :class:`Matches` in one order. Calling it gives AP, AP50 and AR in percent.

    It computes what ``COCOeval.accumulate`` does, but takes a count for each image, which lets a
    bootstrap draw them again without sorting again.
    """

    def __init__(self, images: Sequence[Matches]) -> None:
        order = np.argsort(-np.concatenate([each.scores for each in images]), kind="stable")
        self.image = np.repeat(np.arange(len(images)), [len(each.scores) for each in images])[order]
        self.hits = [row.nonzero()[0] for row in np.hstack([e.right for e in images])[:, order]]
        self.idle = np.hstack([~(each.right | each.wrong) for each in images])[:, order]
        self.objects = np.array([each.objects for each in images])

    def __call__(self, counts: np.ndarray) -> dict[str, float]:
        weights, objects = counts[self.image], max(counts @ self.objects, 1)
        ranks, precisions, recalls = weights.cumsum(), [], []
        for hits, idle in zip(self.hits, map(np.flatnonzero, self.idle), strict=True):
            right = weights[hits].cumsum()
            skipped = np.append(0, weights[idle].cumsum())[np.searchsorted(idle, hits)]
            precision = np.append(right / np.maximum(ranks[hits] - skipped, 1), 0)
            best = np.maximum.accumulate(precision[::-1])[::-1]
            precisions.append(best[np.searchsorted(right / objects, np.linspace(0, 1, 101))].mean())
            recalls.append(right.max(initial=0) / objects)
        found = {"AP": np.mean(precisions), "AP50": precisions[0], "AR": np.mean(recalls)}
        return {name: 100 * float(value) for name, value in found.items()}


def summariser(rows: Sequence[dict[str, Matches]]) -> Any:
    """A function from each image's count to the scores of :func:`score`'s rows."""
    kinds = [kind for kind in ("mask", "box") if all(kind in row for row in rows)]
    rankings = {kind: Ranking([row[kind] for row in rows]) for kind in kinds}
    return lambda counts: {
        name if kind == "mask" else f"box {name}": value
        for kind, ranking in rankings.items()
        for name, value in ranking(counts).items()
    }


def summarise(rows: Sequence[dict[str, Matches]]) -> dict[str, float]:
    """The scores of all the images, and the mean number of ``masks``."""
    masks = float(np.mean([len(row["box"].scores) for row in rows]))
    return summariser(rows)(np.ones(len(rows), int)) | {"masks": masks}
