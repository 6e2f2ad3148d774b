"""How a model of the ``objects`` recipe segments a batch of photographs."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from cwlib import grouping
from cwlib.backbone import Backbone
from cwlib.errors import CwlibError
from cwlib.inference.assembly import assemble, batches
from cwlib.inference.results import Segmentation, is_blank
from cwlib.masks import MAX_REFINED, refine_batch, to_labels
from cwlib.objects import ObjectSlots, Slots
from cwlib.objects.settling import down
from cwlib.runtime.devices import autocast
from cwlib.settings import MAX_OBJECTS
from cwlib.things.head import DETAIL, OUTPUTS, guide

# Pixels that are refined together. A CPU gains nothing from more than its cache holds.
REFINED_PIXELS = {"cpu": 2**17, "cuda": 4 * MAX_REFINED}


class Taught:
    """Slots that are objects, and their backbone. It has the methods of ``Grouped``."""

    outputs = OUTPUTS

    def __init__(self, model: ObjectSlots, backbone: Backbone) -> None:
        self.model, self.backbone = model.to(backbone.device), backbone

    def masks(self, pixels: Tensor) -> Tensor:
        """(B, H, W, 3) pixels to (B, K, 4 h, 4 w) masks of the slots."""
        return self.slots(pixels, MAX_OBJECTS).masks

    def slots(self, pixels: Tensor, most: int) -> Slots:
        """The slots of (B, H, W, 3) pixels."""
        return self._slots(self.backbone.look(pixels, OUTPUTS), pixels, most)

    def finish(
        self, images: Sequence[Image.Image], seen: Mapping[str, Tensor], most: int
    ) -> list[Segmentation]:
        """Segment a batch of images from the backbone's outputs."""
        if not set(OUTPUTS) <= seen.keys():
            raise CwlibError("A model of the objects recipe needs the attention and the keys.")
        grid = seen["features"].shape[1:3]
        guides = torch.stack([guide(image, *grid) for image in images])
        masks, vectors, scores, used = self._slots(seen, guides, most)
        step, salience = down(masks, seen["attention"])
        features = normalize(step @ normalize(self.model.parts(seen["features"]), dim=2), dim=2)
        vectors, features, salience, scores, used = (
            each.cpu() for each in (vectors, features, salience, scores, used)
        )
        used[:, 1:] &= ~torch.tensor([is_blank(image, *grid) for image in images])[:, None]
        found = {}
        for n, labels in self._labels(masks, used, images):
            each = [values[n, used[n]] for values in (vectors, features, salience, scores)]
            found[n] = assemble(images[n], labels, self._regions(each[1]), *each)
        return [found[n] for n in range(len(images))]

    def _slots(self, seen: Mapping[str, Tensor], colours: Tensor, most: int) -> Slots:
        with autocast(self.backbone.device, self.backbone.dtype):
            return self.model(*(seen[name] for name in OUTPUTS), colours, most)

    def _labels(
        self, masks: Tensor, used: Tensor, images: Sequence[Image.Image]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each image's place, and its pixels' labels among its used slots."""
        sizes, counts = [image.size for image in images], used.sum(dim=1).tolist()
        order = used.argsort(dim=1, descending=True, stable=True).to(masks.device)
        for batch in batches(sizes, REFINED_PIXELS[masks.device.type]):
            count = max(counts[n] for n in batch)
            own = torch.stack([masks[n, order[n, :count]] for n in batch])
            own = normalize(own.square(), p=1, dim=1)  # Refining wears timid masks away.
            if self.model.settings.refine:
                own = refine_batch(own, [images[n] for n in batch], True, DETAIL)
            for n, soft in zip(batch, own, strict=True):
                yield n, to_labels(soft[: counts[n]], sizes[n])

    def _regions(self, features: Tensor) -> Tensor:
        """For each object, the best one that is like it. The background is a region of its own."""
        region = torch.zeros(len(features), dtype=torch.long)
        if len(features) > 1:
            kinds = torch.from_numpy(grouping.alike(features[1:], self.model.settings.merge))
            region[1:] = 1 + (kinds == kinds[:, None]).byte().argmax(dim=1)
        return region
