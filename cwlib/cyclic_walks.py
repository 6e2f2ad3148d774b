"""Cyclic Walks (Wang, Shou and Zhang, 2023): slot attention on frozen features, and two walks."""

from typing import Any

import torch
from torch import Tensor, nn

from cwlib import walks
from cwlib.fast.head import FastWalks, Target, steps
from cwlib.method import uniform
from cwlib.slot_method import SlotMethod


class CyclicWalks(FastWalks, SlotMethod, name="walks", replayable=True):
    """The trainable head. Its methods take (B, h, w, D) grids of backbone features.

    Args:
        settings: The recipe. Its seed decides the initial weights.
        width: D, the size of a feature.
    """

    def build(self) -> None:
        settings, width = self.settings, self.width
        self.build_slots(width)
        self.project_parts, self.project_slots = (
            nn.Linear(width, width) if settings.project else nn.Identity() for _ in range(2)
        )

    def steps(self, parts: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        r""":math:`M_{x,\hat s}^\top` (up) and :math:`M_{\hat s,x}` (down), both (B, K, N)."""
        return steps(
            self.project_parts(parts), self.project_slots(slots), self.settings.temperature
        )

    @torch.no_grad()
    def masks(self, features: Tensor) -> Tensor:
        """(B, K, h, w): the chance of a step from each patch to each slot."""
        parts = self.parts(features)
        up, _ = self.steps(parts, self.slots(parts))
        return up.unflatten(2, features.shape[1:3])

    def plain_loss(self, features: Tensor, generator: torch.Generator | None = None) -> Tensor:
        r"""Equation 7, :math:`\alpha L_{wpw} + \beta L_{pwp}`, with every matrix written out."""
        parts, targets = self._draw(features, generator)
        slots = self.attention(parts, self.initial(len(parts), generator))
        pair = self.project_parts(parts), self.project_slots(slots), self.settings.temperature
        identity = torch.eye(self.settings.slots, device=parts.device)
        goal = torch.stack([walks.target(*source) for source in targets]).mean(dim=0).detach()
        wpw = walks.cross_entropy(walks.whole_parts_whole(*pair), identity)
        pwp = walks.cross_entropy(walks.parts_whole_parts(*pair), goal)
        return self._weigh(wpw, pwp, parts.shape[1])

    def loss(
        self, features: Tensor, generator: torch.Generator | None = None, derived: Any = None
    ) -> Tensor:
        """The value and gradients of :meth:`plain_loss`, for far less work. Training calls this."""
        return self.loss_and_slots(features, generator, derived)[0]

    def loss_and_slots(
        self, features: Tensor, generator: torch.Generator | None, derived: Any = None
    ) -> tuple[Tensor, Tensor]:
        """:meth:`loss`, and the (B, K, D) slots that it was taken on."""
        parts, targets = self._draw(features, generator)
        wpw, pwp, slots = self.both_walks(parts, generator, targets, derived)
        return self._weigh(wpw, pwp, parts.shape[1]), slots

    def _draw(
        self, features: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, list[Target]]:
        """This step's parts, and the arguments of each target that is to be averaged."""
        settings = self.settings
        batch, height, width, _ = features.shape
        sources = [self.parts(features)]
        if settings.position_target:
            with features.device:
                codes = walks.position_codes(height, width, self.width).to(self.initial.mean.dtype)
            sources.append(codes.expand(batch, -1, -1))
        if 0 < settings.patches < height * width:
            order = uniform((batch, height * width), generator, features).argsort(dim=1)
            chosen = order[:, : settings.patches]
            images = torch.arange(batch, device=features.device)[:, None]
            sources = [source[images, chosen] for source in sources]
        temperature = settings.target_temperature or settings.temperature
        targets = [(sources[0], settings.threshold, temperature)]
        targets += [(codes, -torch.inf, settings.temperature) for codes in sources[1:]]
        return sources[0], targets

    def _weigh(self, wpw: Tensor, pwp: Tensor, patches: int) -> Tensor:
        settings = self.settings
        if settings.average == "entries":
            wpw, pwp = wpw / settings.slots, pwp / patches
        return settings.alpha * wpw + settings.beta * pwp
