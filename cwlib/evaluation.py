"""The one loop under both evaluators: show each image to the backbone, and gather the scores."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from PIL import Image
from torch import Tensor
from tqdm import tqdm

from cwlib.backbone import Backbone
from cwlib.backbone.cache import CachedFeatures
from cwlib.datasets import Sample
from cwlib.errors import CwlibError, expect
from cwlib.images import AnyView
from cwlib.runtime import distributed


def shown(
    samples: Sequence[Sample],
    backbone: Backbone,
    view: AnyView,
    outputs: Sequence[str],
    progress: bool,
    cache: bool = True,
) -> Iterator[tuple[Sample, Image.Image, dict[str, Tensor]]]:
    """Each sample with its image, and the backbone's ``outputs`` for a batch of its one view."""
    stored = cache and CachedFeatures(backbone, [(s, view) for s in samples], progress, outputs)
    for index, sample in enumerate(tqdm(samples, "Scoring", disable=not progress)):
        image = sample.image()
        if stored:
            yield sample, image, {name: stored.read([index], name) for name in outputs}
        else:
            yield sample, image, backbone.look(view.pixels(image)[None], outputs)


def means(
    samples: Sequence[Sample],
    backbone: Backbone,
    rows: Callable[[Sequence[Sample]], Iterable[tuple[Any, Any]]],
    summarise: Callable[[list[Any]], dict[str, float]],
) -> dict[Any, dict[str, float]]:
    """Each method's summary of the (method, scores) ``rows`` of every process's share."""
    expect("backbone", backbone, Backbone, "a Backbone")
    for sample in samples if isinstance(samples, Sequence) else [samples]:
        expect("samples", sample, Sample, "a list of Sample, as from datasets.load")
        if not (sample.truth or sample.boxes):
            raise CwlibError(f"{sample.name} has no labels to score against.")
    if not samples:
        raise CwlibError("There is no image to score.")
    tables = defaultdict(list)
    for method, row in distributed.gather(list(rows(distributed.share(samples)))):
        tables[method].append(row)
    return {method: summarise(table) | {"scored": len(table)} for method, table in tables.items()}
