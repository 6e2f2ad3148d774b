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
from cwlib.inference.results import Segmentation
from cwlib.masks import refine, to_labels
from cwlib.runtime.devices import Precision, autocast, no_autocast
from cwlib.runtime.replay import Replayed
from cwlib.settings import MAX_OBJECTS
from cwlib.slot_method import SlotMethod

DEFAULT_MODEL = Path(__file__).with_name("default.safetensors")


class Segmenter:
    """A head and its backbone, ready to be called on photographs.

    Args:
        model: A slot method that reads features, or its file. By default, the one that ships
            with cwlib.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        precision: The backbone's: ``"auto"``, ``"float32"`` or ``"bfloat16"``.
        backbone: One that is already loaded. It then decides the device and precision. A model
            that was trained on a module needs that module.
    """

    def __init__(
        self,
        model: SlotMethod | str | Path | None = None,
        *,
        device: str = "auto",
        precision: Precision = "auto",
        backbone: Backbone | nn.Module | None = None,
    ) -> None:
        expect("model", model, SlotMethod | str | os.PathLike | None, "a slot method or its file")
        if not isinstance(model, SlotMethod):
            model = SlotMethod.load(model) if model else CyclicWalks.load(DEFAULT_MODEL)
        given = Backbone.of(model.settings, backbone, device=device, precision=precision)
        head, self.backbone = model.frozen(given)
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
        expect("max_objects", max_objects, Integral, "a whole number")
        if not 1 <= max_objects <= MAX_OBJECTS:
            raise CwlibError(f"max_objects must be from 1 to {MAX_OBJECTS}, not {max_objects}.")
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
        """
        check_pixels(pixels)
        if isinstance(pixels, np.ndarray):
            pixels = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))
        return self._slot_labels(pixels)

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
    ) -> Segmentation:
        """Segment an image from its (h, w, D) features and (1 + N, N) attention.

        Without attention, ``split`` must be 0 and every salience is 1.
        """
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
        areas = np.array(Image.fromarray(labels).histogram()[: len(masks)])
        kept, object_number = _largest_first(areas)
        slot = slot_of.numpy()
        used, region_number = _largest_first(np.bincount(slot, areas))
        return Segmentation(
            image=image,
            objects=object_number[labels],
            region_of=region_number[slot[kept]],
            slots=slots[0].cpu().numpy()[used],
            features=normalize(vectors, dim=-1).numpy()[kept],
            salience=salience.numpy()[kept],
        )


@torch.no_grad()
def _slot_labels(backbone: Backbone, model: SlotMethod, pixels: Tensor) -> Tensor:
    seen = backbone(pixels)
    with autocast(backbone.device, backbone.dtype):
        masks = model.masks(seen)
    return interpolate(masks, pixels.shape[1:3], mode="bilinear").max(dim=1).indices


def _largest_first(areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels that cover any pixel, largest first, and each label's place in that order."""
    order = np.argsort(-areas, kind="stable")
    return order[: np.count_nonzero(areas)], order.argsort().astype(np.uint8)
