"""A photograph in, its objects and regions out."""

import os
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from cwlib import grouping
from cwlib.backbone import Backbone
from cwlib.backbone.vit import Pixels, check_pixels
from cwlib.cyclic_walks import CyclicWalks
from cwlib.errors import CwlibError, expect
from cwlib.images import ImageLike, Whole, load_image, several
from cwlib.inference import taught
from cwlib.inference.assembly import assemble
from cwlib.inference.results import Segmentation
from cwlib.masks import refine, to_labels
from cwlib.method import Method
from cwlib.objects import ObjectSlots, Slots
from cwlib.runtime.devices import Precision, autocast, no_autocast
from cwlib.runtime.replay import Replayed
from cwlib.settings import MAX_OBJECTS
from cwlib.slot_method import SlotMethod

DEFAULT_MODEL = Path(__file__).with_name("default.safetensors")


class Segmenter:
    """A head and its backbone, ready to be called on photographs.

    Args:
        model: A slot method that reads features or a head of the ``objects`` recipe, or its file.
            By default, the one that ships with cwlib.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        precision: The backbone's: ``"auto"``, ``"float32"`` or ``"bfloat16"``.
        backbone: One that is already loaded. It then decides the device and precision. A model
            that was trained on a module needs that module.
    """

    def __init__(
        self,
        model: Method | str | Path | None = None,
        *,
        device: str = "auto",
        precision: Precision = "auto",
        backbone: Backbone | nn.Module | None = None,
    ) -> None:
        expect("model", model, Method | str | os.PathLike | None, "a slot method or its file")
        if not isinstance(model, Method):
            model = Method.load(model) if model else CyclicWalks.load(DEFAULT_MODEL)
        if not isinstance(model, SlotMethod | ObjectSlots):
            raise CwlibError(f"A {type(model).__name__} model has no slots.")
        given = Backbone.of(model.settings, backbone, device=device, precision=precision)
        head, self.backbone = (
            model.frozen(given) if isinstance(model, SlotMethod) else (model, given)
        )
        self.model: Any = head.to(self.backbone.device)
        labels = partial(_slot_labels, self.backbone, self.model)
        self._slot_labels = Replayed(labels, self.backbone.device, model=self.model)

    @no_autocast()
    def __call__(self, image: ImageLike, max_objects: int = MAX_OBJECTS) -> Any:
        """Segment an image at its own size, into a :class:`~cwlib.Segmentation`.

        Args:
            image: What :func:`~cwlib.images.load_image` takes. A list or a batch gives a list.
            max_objects: The most that an image is divided into.
        """
        _check(max_objects)
        if isinstance(self.model, ObjectSlots):
            images = [load_image(each) for each in (image if several(image) else [image])]
            found = taught.segment(self.model, self.backbone, images, max_objects)
            return found if several(image) else found[0]
        if several(image):
            return [self(load_image(each), max_objects) for each in image]
        image = load_image(image)
        attends = self.backbone.attends or bool(self.model.settings.split)
        seen = self.backbone.look(self.pixels(image)[None], ["features"] + ["attention"] * attends)
        attention = seen["attention"][0] if attends else None
        return self.from_features(image, seen["features"][0], attention, max_objects)

    @no_autocast()
    def slot_labels(self, pixels: Pixels) -> Tensor:
        """The paper's inference on a batch: each pixel's slot, with no grouping or refinement.

        Takes (B, H, W, 3) uint8 RGB, whose sides are multiples of the patch, and gives (B, H, W)
        int64 on the device. On a GPU, repeated batches of one shape replay a CUDA graph.
        For a model of the ``objects`` recipe these are the winners of :meth:`slots`, with no graph.
        """
        check_pixels(pixels)
        if isinstance(pixels, np.ndarray):
            pixels = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))
        if isinstance(self.model, ObjectSlots):
            with torch.no_grad():
                return _winners(self.slots(pixels).masks, pixels)
        return self._slot_labels(pixels)

    @no_autocast()
    def slots(self, pixels: Pixels, max_objects: int = MAX_OBJECTS) -> Slots:
        """An ``objects`` model's soft masks, vectors and scores, as tensors on the device.

        It takes the batch that :meth:`slot_labels` does. Gradients of a loss on any of the three
        reach the model's weights.
        """
        if not isinstance(self.model, ObjectSlots):
            raise CwlibError("This needs a model of the objects recipe; use model.slots otherwise.")
        _check(max_objects)
        seen = self.backbone.look(pixels, taught.OUTPUTS)
        colours = pixels if isinstance(pixels, Tensor) else torch.from_numpy(pixels.copy())
        return taught.slots(self.model, self.backbone, seen, colours, max_objects)

    def pixels(self, image: Image.Image) -> np.ndarray:
        """The backbone's input: the image's shape, with about as many patches as in a square."""
        return Whole(self.model.settings.size, self.backbone.patch).pixels(image)

    @torch.no_grad()
    @no_autocast()
    def from_features(
        self,
        image: Image.Image,
        features: Tensor,
        attention: Tensor | None = None,
        max_objects: int = MAX_OBJECTS,
        keys: Tensor | None = None,
    ) -> Segmentation:
        """Segment an image from its (h, w, D) features and (1 + N, N) attention.

        Without attention, ``split`` must be 0 and every salience is 1. A model of the ``objects``
        recipe needs the attention, and the (h, w, D) keys too.
        """
        if isinstance(self.model, ObjectSlots):
            if attention is None or keys is None:
                raise CwlibError("A model of the objects recipe needs the attention and the keys.")
            seen = {"features": features[None], "keys": keys[None], "attention": attention[None]}
            return taught.finish(self.model, self.backbone, [image], seen, max_objects)[0]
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
            masks = grouping.objects(overlap, grid, settings.split, max_objects)
            slot_of = grouping.regions(masks, up, unit, settings.merge)
            vectors = masks @ unit
        else:
            slot_of = up.sum(dim=1).argsort(descending=True, stable=True)[:max_objects]
            masks, vectors = up[slot_of], down[slot_of] @ unit
        salience = normalize(masks, p=1, dim=1) @ looks

        masks = masks.unflatten(1, features.shape[:2]).to(features.device)
        labels = to_labels(refine(masks, image) if settings.refine else masks, image.size)
        return assemble(image, labels, slot_of, slots[0], vectors, salience)


@torch.no_grad()
def _slot_labels(backbone: Backbone, model: Any, pixels: Tensor) -> Tensor:
    seen = backbone(pixels)
    with autocast(backbone.device, backbone.dtype):
        masks = model.masks(seen)
    return _winners(masks, pixels)


def _winners(masks: Tensor, pixels: Tensor) -> Tensor:
    return interpolate(masks, pixels.shape[1:3], mode="bilinear").max(dim=1).indices


def _check(max_objects: int) -> None:
    expect("max_objects", max_objects, Integral, "a whole number")
    if not 1 <= max_objects <= MAX_OBJECTS:
        raise CwlibError(f"max_objects must be from 1 to {MAX_OBJECTS}, not {max_objects}.")
