"""How a model of the ``objects`` recipe segments photographs, a batch at a time."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from cwlib import grouping
from cwlib.backbone import Backbone
from cwlib.backbone.vit import PASS_PATCHES
from cwlib.images import Whole
from cwlib.inference.assembly import assemble
from cwlib.inference.results import Segmentation, is_blank
from cwlib.masks import refine, to_labels
from cwlib.objects import ObjectSlots, Slots
from cwlib.runtime.devices import autocast
from cwlib.things.head import DETAIL, OUTPUTS, guide


def segment(
    model: ObjectSlots, backbone: Backbone, images: Sequence[Image.Image], most: int
) -> list[Segmentation]:
    """Photographs whose grids have one shape go through the backbone and the head together."""
    view, found = Whole(model.settings.size, backbone.patch), dict[int, Segmentation]()
    pixels = [view.pixels(image) for image in images]
    count = max(1, PASS_PATCHES[backbone.device.type] * view.patch**2 // view.size**2)
    order = sorted(range(len(images)), key=lambda n: pixels[n].shape)
    for _, group in groupby(order, lambda n: pixels[n].shape):
        alike = list(group)
        for batch in (alike[start : start + count] for start in range(0, len(alike), count)):
            seen = backbone.look(np.stack([pixels[n] for n in batch]), OUTPUTS)
            results = finish(model, backbone, [images[n] for n in batch], seen, most)
            found.update(zip(batch, results, strict=True))
    return [found[n] for n in range(len(images))]


def slots(
    model: ObjectSlots, backbone: Backbone, seen: Mapping[str, Tensor], colours: Tensor, most: int
) -> Slots:
    """The model's slots, in the backbone's precision."""
    with autocast(backbone.device, backbone.dtype):
        return model(*(seen[name] for name in OUTPUTS), colours, most)


@torch.no_grad()
def finish(
    model: ObjectSlots,
    backbone: Backbone,
    images: Sequence[Image.Image],
    seen: Mapping[str, Tensor],
    most: int,
) -> list[Segmentation]:
    """Segment a batch of images from the backbone's outputs."""
    _, height, width, _ = seen["features"].shape
    guides = torch.stack([guide(image, height, width) for image in images])
    masks, vectors, scores, used = slots(model, backbone, seen, guides, most)
    down = normalize(avg_pool2d(masks, DETAIL).flatten(2), p=1, dim=2)
    features = normalize(down @ normalize(model.parts(seen["features"]), dim=2), dim=2)
    salience, found = (down * seen["attention"][:, :1]).sum(dim=2), []
    for n, (image, taken) in enumerate(zip(images, used.cpu(), strict=True)):
        kept = taken.nonzero()[: 1 if is_blank(image, height, width) else None, 0]
        own = normalize(masks[n, kept].square(), p=1, dim=0)  # Refining wears timid masks away.
        own = refine(own, image, near=True, detail=DETAIL) if model.settings.refine else own
        region = torch.zeros_like(kept)
        if len(kept) > 1:  # The background is a region of its own. Each other takes its best slot.
            kinds = torch.from_numpy(grouping.alike(features[n, kept[1:]], model.settings.merge))
            region[1:] = 1 + (kinds == kinds[:, None]).byte().argmax(dim=1)
        each = (values[n, kept] for values in (vectors, features, salience, scores))
        found.append(assemble(image, to_labels(own, image.size), region, *each))
    return found
