"""What Cyclic Walks and its baselines share: one slot attention, and masks for a photograph."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cwlib import fast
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
    replayable = True
    masks: Callable[..., Tensor]

    def build_slots(self, width: int) -> None:
        """Create the initial slots and the slot attention."""
        settings = self.settings
        if settings.centre and self.reads == "pixels":
            raise CwlibError(
                f"centre needs frozen features, which {settings.method} does not read."
            )
        self.initial = InitialSlots(settings.slots, width, settings.initial_slots == "learned")
        self.attention = SlotAttention(width, settings.iterations)

    def sources(self, rng: np.random.Generator, patch: int) -> list[Source]:
        return [(View.random(self.settings.train_size, rng), (self.reads,))]

    def slots(self, parts: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """(B, N, D) parts to (B, K, D) slots. Without a generator, the same on every call."""
        return fast.slot_attention(self.attention, parts, self.initial(len(parts), generator))

    def masks_of(self, features: Tensor, image: Image.Image) -> Tensor:
        """(K, h, w) masks of one image, from its (h, w, D) features or its squashed pixels."""
        if self.reads == "pixels":
            side = self.settings.size
            features = torch.tensor(np.array(image.resize((side, side)))).to(features)
        return self.masks(features[None])[0]
