"""What Cyclic Walks and its baselines share: one slot attention, and masks for a photograph."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cwlib import fast
from cwlib.backbone import Backbone
from cwlib.errors import CwlibError
from cwlib.images import View
from cwlib.method import Method, Source
from cwlib.slots import InitialSlots, SlotAttention


class SlotMethod(Method):
    """A method whose ``masks`` are (B, K, h, w), one for each slot.

    Attributes:
        reads: What ``loss`` and ``masks`` take: the backbone's ``"features"``, or ``"pixels"``.
    """

    reads = "features"
    masks: Callable[..., Tensor]

    def build_slots(self, width: int) -> None:
        """Create the initial slots and the slot attention."""
        settings = self.settings
        self.initial = InitialSlots(settings.slots, width, settings.initial_slots == "learned")
        self.attention = SlotAttention(width, settings.iterations)
        if settings.initial_weights == "released":
            self.initial.start_as_released()
            self.attention.start_as_released()

    def view(self, rng: np.random.Generator) -> View:
        """One draw of a training view."""
        return View.random(self.settings.train_size, rng, self.settings.crop, self.settings.flip)

    def sources(self, rng: np.random.Generator, patch: int) -> list[Source]:
        return [(self.view(rng), (self.reads,))]

    def slots(self, parts: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """(B, N, D) parts to (B, K, D) slots. Without a generator, the same on every call."""
        return fast.slot_attention(self.attention, parts, self.initial(len(parts), generator))

    def frozen(self, backbone: Backbone) -> "tuple[SlotMethod, Backbone]":
        """A head that reads features, and the backbone whose features it was trained on."""
        if self.reads != "features":
            raise CwlibError(f"A {type(self).__name__} model reads pixels; use its masks_of.")
        return self, backbone

    def masks_of(self, features: Tensor, image: Image.Image) -> Tensor:
        """(K, h, w) masks of one image, from its (h, w, D) features or its squashed pixels."""
        if self.reads == "pixels":
            side = self.settings.size
            features = torch.tensor(np.array(image.resize((side, side)))).to(features)
        return self.masks(features[None])[0]
