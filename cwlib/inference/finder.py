"""A photograph in, its salient object out."""

import copy
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cwlib import grouping, peekaboo
from cwlib.backbone import Backbone
from cwlib.errors import CwlibError, expect
from cwlib.images import ImageLike, load_layers, several, whole
from cwlib.inference.results import Foreground, is_blank
from cwlib.masks import enlarge, largest_box, refine, to_labels
from cwlib.method import Method
from cwlib.peekaboo import Peekaboo
from cwlib.runtime.devices import Precision, no_autocast
from cwlib.salient import SHIPPED, SalientHead
from cwlib.scoring.boxes import solid_box
from cwlib.things import ThingHead
from cwlib.things.head import SHIPPED as THINGS
from cwlib.things.ranking import grow

# The refined mask is averaged and so timid. Its odds are raised to this power.
SHARPNESS = 4
# The main object's thing is grown from at most so many of the foreground's patches.
SEEDS = 16


class Finder:
    """A foreground head and its backbone, ready to be called on photographs.

    Args:
        model: A head of the ``foreground``, ``peekaboo`` or ``found`` recipe, or its file. By
            default, the one that ships with cwlib.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        precision: The backbone's: ``"auto"``, ``"float32"`` or ``"bfloat16"``.
        backbone: One that is already loaded. It then decides the device and precision.

    Attributes:
        outputs: What the head needs from the backbone.
    """

    def __init__(
        self,
        model: Method | str | Path | None = None,
        *,
        device: str = "auto",
        precision: Precision = "auto",
        backbone: Backbone | None = None,
    ) -> None:
        expect("model", model, Method | str | os.PathLike | None, "a foreground head or its file")
        if not isinstance(model, Method):
            model = Method.load(model) if model else SalientHead.load(SHIPPED)
        if not isinstance(model, SalientHead | Peekaboo):
            raise CwlibError(f"A {type(model).__name__} model does not find the foreground.")
        self.backbone = Backbone.of(model.settings, backbone, device=device, precision=precision)
        self.model = model.to(self.backbone.device)
        self.outputs = ["keys"] + ["features", "attention"] * isinstance(model, SalientHead)
        head = _things() if isinstance(model, SalientHead) else None
        names = "backbone", "weights", "final_norm", "colours"
        fits = head and all(getattr(head.settings, n) == getattr(model.settings, n) for n in names)
        self._things = copy.deepcopy(head).to(self.backbone.device) if head and fits else None

    @no_autocast()
    def __call__(self, image: ImageLike) -> Any:
        """An image's :class:`~cwlib.Foreground`, at its own size. A list or batch gives a list."""
        return [self._one(each) for each in image] if several(image) else self._one(image)

    def _one(self, source: ImageLike) -> Foreground:
        image, layer = load_layers(source)
        pixels = whole(self.model.settings.size, self.backbone.patch).pixels(image)
        return self.from_features(image, self.backbone.look(pixels[None], self.outputs)).on(layer)

    @torch.no_grad()
    @no_autocast()
    def from_features(
        self, image: Image.Image, seen: Mapping[str, Tensor], groups: np.ndarray | None = None
    ) -> Foreground:
        """Finish from the backbone's ``outputs``, and :meth:`groups` if they are already known."""
        refined = self.model.settings.refine
        if isinstance(self.model, Peekaboo):
            masks = self.model.mask(seen["keys"], image)[None]
            soft = enlarge((peekaboo.refine(masks, image) if refined else masks)[0], image.size)
            return Foreground(image, soft, largest_box(soft > 0.5))

        logits = self.model(seen["features"], seen["keys"])[0]
        if is_blank(image, logits.shape[0], logits.shape[1]):
            return Foreground(image, np.zeros(image.size[::-1], np.float32), None)
        groups = self.groups(seen) if groups is None else groups
        logits, main = self._subject(image, seen, logits, groups)
        masks = logits.sigmoid()[None]
        masks = refine(masks, image, near=True) if refined else masks
        soft = enlarge((SHARPNESS * masks[0].logit(eps=1e-6)).sigmoid(), image.size)
        mask = soft > 0.5
        mask &= to_labels(torch.stack([1 - main, main]), image.size).view(bool)
        return Foreground(image, soft, solid_box(mask) or largest_box(soft > 0.5))

    def _subject(
        self, image: Image.Image, seen: Mapping[str, Tensor], raw: Tensor, groups: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """:func:`grouping.main_object`, mended with the best thing that grows from the mask."""
        logits, main = grouping.main_object(raw, groups)
        inside = (raw > 0).flatten().nonzero()[:, 0]
        if not (self._things and len(inside)):
            return logits, main
        seeds = inside[:: -(-len(inside) // SEEDS)]
        grown, scores, *_ = grow(self._things, image, seen, seeds, self.backbone.dtype)
        shared = ((grown[0] > 0) & (logits > 0)).sum(dim=(1, 2))
        thing, score = grown[0, best := (scores * shared).argmax()], scores[best]
        # A portrait: one thing holds the foreground, and its shoulders run off the bottom.
        holds = score > 0.5 and shared[best] > 0.9 * (logits > 0).sum()
        if holds and (thing[-1] > 0).float().mean() > 1 / 3:
            return raw.where(thing > 0, logits).maximum(thing), torch.ones_like(main)
        # A head is above its body, while what stands beside it may be somebody else.
        labels, fore = torch.from_numpy(groups).to(inside), logits > 0
        held, areas = (
            labels[each].bincount(minlength=groups.max() + 1) for each in (fore & (thing > 0), fore)
        )
        return logits, main.maximum((2 * held > areas)[labels] * fore * main.amax(dim=0))

    @staticmethod
    def groups(seen: Mapping[str, Tensor]) -> np.ndarray:
        """(h, w) labels of patches whose walks along the attention overlap."""
        overlap = grouping.walk_overlap(seen["attention"][0, 1:])
        return grouping.coarse_groups(overlap).reshape(seen["keys"].shape[1:3])


@cache
def _things() -> ThingHead:
    return ThingHead.load(THINGS)
