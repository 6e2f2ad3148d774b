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
from torch.nn.functional import interpolate

from cwlib.backbone import Backbone
from cwlib.backbone.vit import PASS_PATCHES, Pixels, check_pixels
from cwlib.errors import CwlibError, expect
from cwlib.images import ImageLike, Whole, load_image, several
from cwlib.inference.assembly import batches
from cwlib.inference.grouped import Grouped
from cwlib.inference.results import Segmentation
from cwlib.inference.taught import Taught
from cwlib.method import Method
from cwlib.objects import ObjectSlots, Slots
from cwlib.objects.head import SHIPPED
from cwlib.runtime.devices import Precision, no_autocast
from cwlib.runtime.replay import Replayed
from cwlib.settings import MAX_OBJECTS
from cwlib.slot_method import SlotMethod


class Segmenter:
    """A head and its backbone, ready to be called on photographs.

    Args:
        model: A head of the ``objects`` recipe or a slot method that reads features, or its file.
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
            model = Method.load(model) if model else ObjectSlots.load(SHIPPED)
        if not isinstance(model, SlotMethod | ObjectSlots):
            raise CwlibError(f"A {type(model).__name__} model has no slots.")
        given = Backbone.of(model.settings, backbone, device=device, precision=precision)
        self._way = Grouped(model, given) if isinstance(model, SlotMethod) else Taught(model, given)
        self.model: Any = self._way.model
        self.backbone = self._way.backbone
        labels = partial(_slot_labels, self._way)
        replayed = Replayed(labels, self.backbone.device, model=self.model)
        self._slot_labels = replayed if isinstance(model, SlotMethod) else labels

    @no_autocast()
    def __call__(self, image: ImageLike, max_objects: int = MAX_OBJECTS) -> Any:
        """Segment an image at its own size, into a :class:`~cwlib.Segmentation`.

        Args:
            image: What :func:`~cwlib.images.load_image` takes. A list or a batch gives a list,
                and those of one shape go through the device together.
            max_objects: The most that an image is divided into.
        """
        _check(max_objects)
        images = [load_image(each) for each in (image if several(image) else [image])]
        pixels, found = [self.pixels(each) for each in images], dict[int, Segmentation]()
        room = PASS_PATCHES[self.backbone.device.type] * self.backbone.patch**2
        for batch in batches([each.shape[:2] for each in pixels], room):
            seen = self.backbone.look(np.stack([pixels[n] for n in batch]), self._way.outputs)
            with torch.no_grad():
                results = self._way.finish([images[n] for n in batch], seen, max_objects)
            found.update(zip(batch, results, strict=True))
        return [found[n] for n in range(len(images))] if several(image) else found[0]

    @no_autocast()
    def slot_labels(self, pixels: Pixels) -> Tensor:
        """The paper's inference on a batch: each pixel's slot, with no grouping or refinement.

        Takes (B, H, W, 3) uint8 RGB, whose sides are multiples of the patch, and gives (B, H, W)
        int64 on the device. On a GPU, repeated batches of one shape replay a CUDA graph.
        For a model of the ``objects`` recipe these are the winners of :meth:`slots`, with no graph.
        """
        return self._slot_labels(_tensor(pixels))

    @no_autocast()
    def slots(self, pixels: Pixels, max_objects: int = MAX_OBJECTS) -> Slots:
        """An ``objects`` model's soft masks, vectors and scores, as tensors on the device.

        It takes the batch that :meth:`slot_labels` does. Gradients of a loss on any of the three
        reach the model's weights.
        """
        _check(max_objects)
        return self._way.slots(_tensor(pixels), max_objects)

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
        """Segment an image from its (h, w, D) features and keys, and its (1 + N, N) attention.

        Only the ``objects`` recipe needs the keys. The others can do without attention too if
        ``split`` is 0, and every salience is then 1.
        """
        _check(max_objects)
        given = {"features": features, "keys": keys, "attention": attention}
        seen = {name: value[None] for name, value in given.items() if value is not None}
        return self._way.finish([image], seen, max_objects)[0]


@torch.no_grad()
def _slot_labels(way: Grouped | Taught, pixels: Tensor) -> Tensor:
    return interpolate(way.masks(pixels), pixels.shape[1:3], mode="bilinear").max(dim=1).indices


def _tensor(pixels: Pixels) -> Tensor:
    check_pixels(pixels)
    if isinstance(pixels, Tensor):
        return pixels
    return torch.from_numpy(np.require(pixels, requirements=["C", "W"]))


def _check(max_objects: int) -> None:
    expect("max_objects", max_objects, Integral, "a whole number")
    if not 1 <= max_objects <= MAX_OBJECTS:
        raise CwlibError(f"max_objects must be from 1 to {MAX_OBJECTS}, not {max_objects}.")
