"""How the other slot methods segment: by their slots, or by grouping the backbone's attention."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from cwlib import grouping
from cwlib.backbone import Backbone
from cwlib.cyclic_walks import CyclicWalks
from cwlib.errors import CwlibError
from cwlib.inference.assembly import assemble
from cwlib.inference.results import Segmentation
from cwlib.masks import refine, to_labels
from cwlib.objects import Slots
from cwlib.runtime.devices import autocast
from cwlib.slot_method import SlotMethod


class Grouped:
    """A slot method that reads features, and the backbone that it was trained on."""

    def __init__(self, model: SlotMethod, backbone: Backbone) -> None:
        head, self.backbone = model.frozen(backbone)
        self.model: Any = head.to(self.backbone.device)

    @property
    def outputs(self) -> Sequence[str]:
        """What :meth:`finish` reads of the backbone's."""
        attends = self.backbone.attends or bool(self.model.settings.split)
        return ["features"] + ["attention"] * attends

    def masks(self, pixels: Tensor) -> Tensor:
        """(B, H, W, 3) pixels to (B, K, h, w) masks of the slots."""
        seen = self.backbone(pixels)
        with autocast(self.backbone.device, self.backbone.dtype):
            return self.model.masks(seen)

    def slots(self, pixels: Tensor, most: int) -> Slots:
        """These slots are not objects, so this refuses."""
        raise CwlibError("This needs a model of the objects recipe; use model.slots otherwise.")

    def finish(
        self, images: Sequence[Image.Image], seen: Mapping[str, Tensor], most: int
    ) -> list[Segmentation]:
        """Segment a batch of images from the backbone's outputs."""
        attention = seen.get("attention", [None] * len(images))
        batch = zip(images, seen["features"], attention, strict=True)
        return [self._one(*each, most) for each in batch]

    def _one(
        self, image: Image.Image, features: Tensor, attention: Tensor | None, most: int
    ) -> Segmentation:
        settings, overlap = self.model.settings, None
        parts = self.model.parts(features[None])
        if type(self.model).masks is CyclicWalks.masks:
            slots = self.model.slots(parts)
            up, down = (step[0] for step in self.model.steps(parts, slots))
        else:
            up = interpolate(self.model.masks(features[None]), features.shape[:2], mode="bilinear")
            down = normalize(up := up[0].flatten(1), p=1, dim=1)
            slots = down @ parts
        unit = normalize(parts[0], dim=-1) if settings.split else parts[0]
        if settings.split:
            if attention is None:
                raise CwlibError("Objects are split by the attention; give it, or set split to 0.")
            overlap = grouping.walk_overlap(attention[1:], up)
        looks = torch.ones_like(up[0]) if attention is None else attention[0]
        # Grouping is small work with many decisions, for each of which a GPU would be waited for.
        up, down, unit, looks = (x.cpu() for x in (up, down, unit, looks))
        if overlap is not None:
            grid = looks.view(features.shape[:2])
            masks = grouping.objects(overlap, grid, settings.split, most)
            slot_of = grouping.regions(masks, up, unit, settings.merge)
            vectors = masks @ unit
        else:
            slot_of = up.sum(dim=1).argsort(descending=True, stable=True)[:most]
            masks, vectors = up[slot_of], down[slot_of] @ unit
        salience = normalize(masks, p=1, dim=1) @ looks

        masks = masks.unflatten(1, features.shape[:2]).to(features.device)
        labels = to_labels(refine(masks, image) if settings.refine else masks, image.size)
        return assemble(image, labels, slot_of, slots[0], vectors, salience)
