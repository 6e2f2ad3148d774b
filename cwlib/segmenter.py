"""A photograph in, its objects and regions out."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from cwlib import grouping
from cwlib.backbone import Backbone, Pixels
from cwlib.devices import Precision, autocast
from cwlib.errors import CwlibError
from cwlib.graphs import Replayed
from cwlib.images import ImageLike, Whole, load_image
from cwlib.masks import refine, to_labels
from cwlib.model import CyclicWalks
from cwlib.result import Segmentation
from cwlib.settings import MAX_OBJECTS

DEFAULT_MODEL = Path(__file__).with_name("default.safetensors")


class Segmenter:
    """A head and its backbone, ready to be called on photographs.

    Args:
        model: A head or its file. By default, the one that ships with cwlib.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        precision: The backbone's: ``"auto"``, ``"float32"`` or ``"bfloat16"``.
        backbone: One that is already loaded. It then decides the device and precision.
    """

    def __init__(
        self,
        model: CyclicWalks | str | Path | None = None,
        *,
        device: str = "auto",
        precision: Precision = "auto",
        backbone: Backbone | None = None,
    ) -> None:
        if not isinstance(model, CyclicWalks):
            model = CyclicWalks.load(model or DEFAULT_MODEL)
        self.backbone = Backbone.of(model.settings, backbone, device=device, precision=precision)
        self.model = model.to(self.backbone.device)
        labels = partial(_slot_labels, self.backbone, self.model)
        self._slot_labels = Replayed(labels, self.backbone.device, model=self.model)

    def __call__(self, image: ImageLike, max_objects: int = MAX_OBJECTS) -> Segmentation:
        """Segment a path, PIL image or array at its own size, into at most ``max_objects``."""
        if not 1 <= max_objects <= MAX_OBJECTS:
            raise CwlibError(f"max_objects must be from 1 to {MAX_OBJECTS}, not {max_objects}.")
        image = load_image(image)
        features, attention = self.backbone.attend(self.pixels(image)[None])
        return self.from_features(image, features[0], attention[0], max_objects)

    def slot_labels(self, pixels: Pixels) -> Tensor:
        """The paper's inference on a batch: each pixel's slot, with no grouping or refinement.

        Takes (B, H, W, 3) uint8 RGB, whose sides are multiples of the patch, and gives (B, H, W)
        int64 on the device. On a GPU, repeated batches of one shape replay a CUDA graph.
        """
        if isinstance(pixels, np.ndarray):
            pixels = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))
        if pixels.dtype != torch.uint8 or pixels.shape[3:] != (3,) or not pixels.numel():
            raise CwlibError(
                f"pixels must be (B, H, W, 3) uint8, not {tuple(pixels.shape)} {pixels.dtype}."
            )
        return self._slot_labels(pixels)

    def pixels(self, image: Image.Image) -> np.ndarray:
        """The backbone's input: the image's shape, with about as many patches as in a square."""
        return Whole(self.model.settings.size, self.backbone.patch).pixels(image)

    @torch.no_grad()
    def from_features(
        self,
        image: Image.Image,
        features: Tensor,
        attention: Tensor,
        max_objects: int = MAX_OBJECTS,
    ) -> Segmentation:
        """Segment an image from its (h, w, D) features and (1 + N, N) attention."""
        settings = self.model.settings
        parts = self.model.parts(features[None])
        slots = self.model.slots(parts)
        up, down = (step[0] for step in self.model.steps(parts, slots))
        unit = normalize(parts[0], dim=-1) if settings.split else parts[0]
        overlap = grouping.walk_overlap(attention[1:], up) if settings.split else None
        # Grouping is small work with many decisions, for each of which a GPU would be waited for.
        up, down, unit, looks = (x.cpu() for x in (up, down, unit, attention[0]))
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
def _slot_labels(backbone: Backbone, model: CyclicWalks, pixels: Tensor) -> Tensor:
    seen = backbone.look(pixels, [model.reads])[model.reads]
    with autocast(backbone.device, backbone.dtype):
        masks = model.masks(seen)
    return interpolate(masks, pixels.shape[1:3], mode="bilinear").max(dim=1).indices


def _largest_first(areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels that cover any pixel, largest first, and each label's place in that order."""
    order = np.argsort(-areas, kind="stable")
    return order[: np.count_nonzero(areas)], order.argsort().astype(np.uint8)


def segment(image: ImageLike, max_objects: int = MAX_OBJECTS) -> Segmentation:
    """Segment a path, PIL image or array with the default model, which is loaded once."""
    return _default()(image, max_objects)


@cache
def _default() -> Segmenter:
    return Segmenter()
