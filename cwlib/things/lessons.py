"""From unlabelled photographs to the collages that the head is trained on."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from cwlib.backbone import Backbone
from cwlib.backbone.cache import CachedFeatures
from cwlib.datasets import Sample
from cwlib.errors import CwlibError
from cwlib.images import Whole
from cwlib.method import Method
from cwlib.runtime import probes
from cwlib.things.collages import CROWDED, Style, Taught, collage
from cwlib.things.head import OUTPUTS


def lessons[H: Method](
    samples: Sequence[Sample],
    views: int,
    backbone: Backbone,
    size: int,
    progress: bool,
    teach: Callable[[Image.Image, Mapping[str, Tensor], H], np.ndarray],
    head: H,
    style: Style = CROWDED,
) -> list[Sample]:
    """``views`` collages for each sample. The work of ``teach``, at ``size``, is cached."""
    if backbone.name != head.settings.backbone:
        raise CwlibError(
            f"This recipe's teacher knows only {head.settings.backbone}, not {backbone.name}. "
            "The recipes grouping and paper take any backbone."
        )
    Backbone.of(head.settings, backbone)
    example = Whole(6 * backbone.patch, backbone.patch).pixels(probes.image())
    example = teach(probes.image(), backbone.reference.look(example[None], OUTPUTS), head)
    cache = CachedFeatures(
        backbone, [(sample, Whole(size, backbone.patch)) for sample in samples], progress, OUTPUTS
    )
    edition, head = cache.edition(f"taught-by-{head.name}", example), head.to(backbone.device)

    def taught(index: int) -> np.ndarray:
        def compute(_: object) -> np.ndarray:
            seen = {name: cache.read([index], name) for name in OUTPUTS}
            return teach(samples[index].image(), seen, head)

        return cache.derived(index, edition, compute)

    if cache.lacking(edition):
        for index in tqdm(range(len(samples)), "Teaching", disable=not progress):
            taught(index)

    def make(number: int) -> Image.Image:
        rng = np.random.default_rng(number)

        def draw() -> Taught:
            index = int(rng.integers(len(samples)))
            return samples[index].image(), taught(index)

        return collage(draw, rng, style)

    count = len(samples) * max(views, 1)
    return [Sample(f"collage {number}", partial(make, number)) for number in range(count)]
