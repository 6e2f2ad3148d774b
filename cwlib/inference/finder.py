"""A photograph in, its salient object out."""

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
from cwlib.images import ImageLike, load_image, several, whole
from cwlib.inference.results import Foreground
from cwlib.masks import box, enlarge, largest_box, refine, to_labels
from cwlib.method import Method
from cwlib.peekaboo import Peekaboo
from cwlib.runtime.devices import Precision, no_autocast
from cwlib.salient import SalientHead

DEFAULT_MODEL = Path(__file__).with_name("foreground.safetensors")
# An image is blank if its colour bends by less than this many levels between patches.
BLANK = 4
# The refined mask is averaged and so timid. Its odds are raised to this power.
SHARPNESS = 4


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
            model = Method.load(model) if model else SalientHead.load(DEFAULT_MODEL)
        if not isinstance(model, SalientHead | Peekaboo):
            raise CwlibError(f"A {type(model).__name__} model does not find the foreground.")
        self.backbone = Backbone.of(model.settings, backbone, device=device, precision=precision)
        self.model = model.to(self.backbone.device)
        self.outputs = ["keys"] + ["features", "attention"] * isinstance(model, SalientHead)

    @no_autocast()
    def __call__(self, image: ImageLike) -> Any:
        """An image's :class:`~cwlib.Foreground`, at its own size. A list or batch gives a list."""
        if several(image):
            return [self(load_image(each)) for each in image]
        image = load_image(image)
        pixels = whole(self.model.settings.size, self.backbone.patch).pixels(image)
        return self.from_features(image, self.backbone.look(pixels[None], self.outputs))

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
        if _is_blank(image, logits.shape[0], logits.shape[1]):
            return Foreground(image, np.zeros(image.size[::-1], np.float32), None)
        groups = self.groups(seen) if groups is None else groups
        logits, main = grouping.main_object(logits, groups)
        masks = logits.sigmoid()[None]
        masks = refine(masks, image, near=True) if refined else masks
        soft = enlarge((SHARPNESS * masks[0].logit(eps=1e-6)).sigmoid(), image.size)
        mask = soft > 0.5
        mask &= to_labels(torch.stack([1 - main, main]), image.size).view(bool)
        return Foreground(image, soft, box(mask) or largest_box(soft > 0.5))

    @staticmethod
    def groups(seen: Mapping[str, Tensor]) -> np.ndarray:
        """(h, w) labels of patches whose walks along the attention overlap."""
        overlap = grouping.walk_overlap(seen["attention"][0, 1:])
        return grouping.coarse_groups(overlap).reshape(seen["keys"].shape[1:3])


def _is_blank(image: Image.Image, height: int, width: int) -> bool:
    cells = np.array(image.resize((width, height), Image.Resampling.BILINEAR), np.int16)
    return all(np.abs(np.diff(cells, 2, axis)).max(initial=0) < BLANK for axis in (0, 1))


def foreground(image: ImageLike) -> Any:
    """Find the salient object in a path, PIL image, array or tensor with the default model.

    It gives a :class:`Foreground`, and for a list or a batch of images a list of them.
    """
    return _default()(image)


@cache
def _default() -> Finder:
    return Finder()
