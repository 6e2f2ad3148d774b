"""The models that ship with cwlib. Each is loaded once, and all share one backbone."""

from functools import cache
from typing import Any, NamedTuple

from cwlib.backbone import Backbone
from cwlib.images import ImageLike, Whole, load_layers, several
from cwlib.inference.detector import Detector
from cwlib.inference.finder import Finder
from cwlib.inference.results import Foreground, Segmentation, Things
from cwlib.inference.segmenter import Segmenter
from cwlib.runtime.devices import no_autocast
from cwlib.settings import DEFAULT, MAX_OBJECTS, THINGS


class Analysis(NamedTuple):
    """The results of the three default models for one photograph."""

    objects: Segmentation
    things: Things
    foreground: Foreground


def segment(image: ImageLike, max_objects: int = MAX_OBJECTS) -> Any:
    """Divide a path, PIL image, array or tensor into objects, with the default model.

    It gives a :class:`Segmentation`, and for a list or a batch of images a list of them.
    """
    return _loaded(Segmenter)(image, max_objects)


def detect(image: ImageLike) -> Any:
    """Rank the things in a path, PIL image, array or tensor, with the default model.

    It gives :class:`Things`, and for a list or a batch of images a list of them.
    """
    return _loaded(Detector)(image)


def foreground(image: ImageLike) -> Any:
    """Find the salient object in a path, PIL image, array or tensor with the default model.

    It gives a :class:`Foreground`, and for a list or a batch of images a list of them.
    """
    return _loaded(Finder)(image)


@no_autocast()
def analyse(image: ImageLike) -> Any:
    """An image's ``objects``, ``things`` and ``foreground``, from one pass of the backbone.

    It gives a named tuple of the three, and for a list or a batch of images a list of them. The
    pass has the 1,024 patches of the other two, so the objects can differ from :func:`segment`'s.
    """
    return [_analyse(each) for each in image] if several(image) else _analyse(image)


def _analyse(source: ImageLike) -> Analysis:
    (image, layer), backbone = load_layers(source), _backbone()
    seen = backbone.look(Whole(THINGS.size, backbone.patch).pixels(image)[None], Detector.outputs)
    return Analysis(
        _loaded(Segmenter).from_features(image, **{name: each[0] for name, each in seen.items()}),
        _loaded(Detector).from_features(image, seen).on(layer),
        _loaded(Finder).from_features(image, seen).on(layer),
    )


@cache
def _backbone() -> Backbone:
    return Backbone.of(DEFAULT)


@cache
def _loaded(tool: Any) -> Any:
    return tool(backbone=_backbone())
