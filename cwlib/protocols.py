"""The evaluator that every method of object discovery shares."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from cwlib import evaluation
from cwlib.backbone import Backbone
from cwlib.datasets import Sample, Truth
from cwlib.scoring.discovery import framed, score, summarise, view


@dataclass(frozen=True)
class Case:
    """What a method sees of one image.

    Attributes:
        features: (h, w, D), from the backbone.
        image: 320 x 320, the same window at the size that is scored.
        attention: (1 + N, N), from the backbone, if it was asked for.
        keys: (h, w, D), likewise.
    """

    features: Tensor
    image: Image.Image
    attention: Tensor | None = None
    keys: Tensor | None = None


Predict = Callable[[Case], Mapping[Any, np.ndarray]]


def truth(sample: Sample, protocol: str, image: Image.Image | None = None) -> Truth:
    """A sample's labels, in the protocol's window. ``image`` is its own, if already decoded."""
    return framed(sample.truth_of(image or sample.image()), protocol)


def cases(
    samples: Sequence[Sample],
    backbone: Backbone,
    size: int,
    protocol: str,
    progress: bool = False,
    attention: bool = False,
    keys: bool = False,
) -> Iterator[tuple[Case, Truth]]:
    """Each image, shown to the backbone at ``size`` pixels, with its truth."""
    outputs = ["features"] + ["attention"] * attention + ["keys"] * keys
    shown = view(protocol, backbone.fit(size))
    for sample, image, seen in evaluation.shown(samples, backbone, shown, outputs, progress):
        window = Image.fromarray(view(protocol).pixels(image))
        case = Case(image=window, **{name: batch[0] for name, batch in seen.items()})
        yield case, truth(sample, protocol, image)


def evaluate(
    predict: Predict,
    samples: Sequence[Sample],
    backbone: Backbone,
    size: int,
    protocol: str = "standard",
    progress: bool = True,
    attention: bool = False,
    keys: bool = False,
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
        keys: And its keys.

    Returns:
        For each method, the means of :func:`score`, and the number of images ``scored``.
    """

    def rows(own: Sequence[Sample]) -> Iterator[tuple[Any, dict[str, float]]]:
        for case, known in cases(own, backbone, size, protocol, progress, attention, keys):
            for method, labels in predict(case).items():
                yield method, score(known, labels, protocol)

    return evaluation.means(samples, backbone, rows, summarise)
