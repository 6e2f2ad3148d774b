"""A photograph in, its things out, ranked."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from cwlib.backbone import Backbone
from cwlib.errors import expect
from cwlib.images import ImageLike, Whole, load_layers, several
from cwlib.inference.results import Things, is_blank
from cwlib.runtime.devices import Precision, no_autocast
from cwlib.things.head import OUTPUTS, SHIPPED, ThingHead
from cwlib.things.ranking import LEAST, find


class Detector:
    """A head of the ``things`` recipe and its backbone, ready to be called on photographs.

    Args:
        model: The head, or its file. By default, the one that ships with cwlib.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        precision: ``"auto"``, ``"float32"`` or ``"bfloat16"``.
        backbone: One that is already loaded. It then decides the device and precision.
    """

    outputs = OUTPUTS

    def __init__(
        self,
        model: ThingHead | str | Path | None = None,
        *,
        device: str = "auto",
        precision: Precision = "auto",
        backbone: Backbone | None = None,
    ) -> None:
        expect("model", model, ThingHead | str | os.PathLike | None, "a things head or its file")
        model = model if isinstance(model, ThingHead) else ThingHead.load(model or SHIPPED)
        self.backbone = Backbone.of(model.settings, backbone, device=device, precision=precision)
        self.model = model.to(self.backbone.device)

    @no_autocast()
    def __call__(self, image: ImageLike) -> Any:
        """An image's :class:`~cwlib.Things`, at its own size. A list or batch gives a list."""
        return [self._one(each) for each in image] if several(image) else self._one(image)

    def _one(self, source: ImageLike) -> Things:
        image, layer = load_layers(source)
        pixels = Whole(self.model.settings.size, self.backbone.patch).pixels(image)
        seen = self.backbone.look(pixels[None], self.outputs)
        return self.from_features(image, seen).on(layer)

    @no_autocast()
    def from_features(self, image: Image.Image, seen: Mapping[str, Tensor]) -> Things:
        """Finish from the backbone's ``outputs`` for a batch of this one image."""
        _, height, width, _ = seen["features"].shape
        found = Things(image, *find(self.model, image, seen, self.backbone.dtype))
        # A faint mask can fall between the photograph's pixels.
        fine = found.coarse
        peaks = np.unravel_index(fine.reshape(len(fine), -1).argmax(axis=1), fine.shape[1:])
        points = (np.array(peaks[::-1]).T + 0.5) * image.size / fine.shape[:0:-1]
        kept = np.array([found.covers(index, *point) for index, point in enumerate(points)])
        kept &= (found.scores > LEAST) & (not is_blank(image, height, width))
        return Things(image, found.scores[kept], fine[kept])
