"""Semantic segmentation, scored over a whole test set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cwlib import metrics, protocols
from cwlib.book.experiments import Experiment, needs
from cwlib.datasets import Sample
from cwlib.inference.segmenter import Segmenter
from cwlib.semantic import categorise

CLASSES = {"voc": 21, "cocostuff27": 27, "cocostuff3": 3, "scenes": 5}


def score(
    experiment: Experiment,
    models: Mapping[str, tuple[Any, str]],
    samples: Sequence[Sample],
    classes: int,
) -> dict[Any, dict[str, float]]:
    """The scores of each named model and its method for :func:`cwlib.categorise`.

    The method ``"truth"`` reads the labels, and gives each object its commonest class. That scores
    the masks apart from their clustering.

    Scores are keyed as :func:`~cwlib.book.experiments.measure` takes those of one experiment.
    """
    settings, backbone, truths = experiment.settings, experiment.backbone, []
    segmenters = {model: Segmenter(model, backbone=backbone) for model, _ in models.values()}
    results: dict[Any, list[Any]] = {model: [] for model in segmenters}
    cases = protocols.cases(samples, backbone, settings.size, "standard", **needs(settings))
    for case, known in cases:
        truths.append(known.classes.astype("int16"))
        for model, segment in segmenters.items():
            seen = case.image, case.features, case.attention
            results[model].append(segment.from_features(*seen, keys=case.keys))

    scores = {}
    for name, (model, method) in models.items():
        if method == "truth":
            labels = list(map(commonest, truths, (result.objects for result in results[model])))
        else:
            labels = categorise(results[model], classes, method=method, seed=settings.seed)
        miou, accuracy = metrics.semantic(truths, labels)
        masks = sum(len(np.unique(image)) for image in labels) / len(labels)
        scores[0, name] = {"mIoU": 100 * miou, "Pixel accuracy": 100 * accuracy, "masks": masks}
    return scores


def commonest(truth: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """(H, W): the class that most of each object's scored pixels have, or 0 if it has none."""
    return metrics.contingency(truth, objects).argmax(axis=0)[objects]
