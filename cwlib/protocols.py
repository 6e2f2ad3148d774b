"""The protocols for scoring object discovery, and the evaluator that every method shares."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from cwlib import evaluation, metrics
from cwlib.backbone import Backbone
from cwlib.datasets import Sample, Truth
from cwlib.errors import CwlibError
from cwlib.images import View

SIDE = 320
# Side of the centre window in native pixels; None is the image's whole short side.
WINDOWS = {"standard": None, "spot": None, "authors": 224}


@dataclass(frozen=True)
class Case:
    """What a method sees of one image.

    Attributes:
        features: (h, w, D), from the backbone.
        image: 320 x 320, the same window at the size that is scored.
        attention: (1 + N, N), from the backbone, if it was asked for.
    """

    features: Tensor
    image: Image.Image
    attention: Tensor | None = None


Predict = Callable[[Case], Mapping[Any, np.ndarray]]


def view(protocol: str, size: int = SIDE) -> View:
    """The part of an image that a protocol looks at."""
    if protocol not in WINDOWS:
        raise CwlibError(f"There is no protocol {protocol!r}; there are {', '.join(WINDOWS)}.")
    return View(size, window=WINDOWS[protocol])


def truth(sample: Sample, protocol: str, image: Image.Image | None = None) -> Truth:
    """A sample's labels, in the protocol's window. ``image`` is its own, if already decoded."""
    full, crop = sample.truth_of(image or sample.image()), view(protocol).labels
    if protocol == "spot":
        background = Truth(full.instances.clip(0), full.classes.clip(0), full.authors)
        full = full.with_crowds or background
    return Truth(crop(full.instances), crop(full.classes), crop(full.authors))


def cases(
    samples: Sequence[Sample],
    backbone: Backbone,
    size: int,
    protocol: str,
    progress: bool = False,
    attention: bool = False,
) -> Iterator[tuple[Case, Truth]]:
    """Each image, shown to the backbone at ``size`` pixels, with its truth."""
    outputs, shown = ["features"] + ["attention"] * attention, view(protocol, backbone.fit(size))
    for sample, image, seen in evaluation.shown(samples, backbone, shown, outputs, progress):
        window = Image.fromarray(view(protocol).pixels(image))
        looks = seen["attention"][0] if attention else None
        yield Case(seen["features"][0], window, looks), truth(sample, protocol, image)


def score(known: Truth, labels: np.ndarray, protocol: str) -> dict[str, float]:
    """One image's scores in percent, and its mask count.

    With no true object, FG-ARI is 100 and the overlaps are NaN, which leaves them out of a mean.
    """
    scored = known.authors if protocol == "authors" else known.instances
    counts = metrics.contingency(scored, labels, ignored=True)
    table = counts[1:]
    if protocol == "authors":
        overlap = {"mBO": metrics.mbo(table)}
    else:
        by_class = metrics.contingency(known.classes, labels)
        overlap = {"mBO-i": metrics.mbo(table), "mBO-c": metrics.mbo(by_class)}
    scores = {"FG-ARI": metrics.fg_ari(table), **overlap}
    scores |= {"mIoU": metrics.miou(table), "ARI": metrics.ari(table)}
    masks = int(np.count_nonzero(counts.any(axis=0)))
    return {name: 100 * value for name, value in scores.items()} | {"masks": masks}


def evaluate(
    predict: Predict,
    samples: Sequence[Sample],
    backbone: Backbone,
    size: int,
    protocol: str = "standard",
    progress: bool = True,
    attention: bool = False,
) -> dict[Any, dict[str, float]]:
    """Mean scores of one or more methods.

    Args:
        predict: Maps a :class:`Case` to ``{method name: (320, 320) integer labels}``.
        samples: Labelled images.
        backbone: Makes the features, which are cached.
        size: Side of the backbone's input.
        protocol: ``"standard"``, ``"spot"`` or ``"authors"``.
        progress: Show progress bars.
        attention: Give each case the backbone's attention too.

    Returns:
        For each method, the means of :func:`score`, and the number of images ``scored``.
    """

    def rows(own: Sequence[Sample]) -> Iterator[tuple[Any, dict[str, float]]]:
        for case, known in cases(own, backbone, size, protocol, progress, attention):
            for method, labels in predict(case).items():
                yield method, score(known, labels, protocol)

    return evaluation.means(samples, backbone, rows, _means)


def _means(table: list[dict[str, float]]) -> dict[str, float]:
    columns = {name: np.array([row[name] for row in table]) for name in table[0]}
    return {k: float(np.nanmean(v)) for k, v in columns.items() if not np.isnan(v).all()}
