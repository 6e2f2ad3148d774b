"""Cyclic Walks: slot attention on frozen features, with a loss and masks."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cwlib import fast, kernels, walks
from cwlib.cache import CachedFeatures
from cwlib.method import Chunk, uniform
from cwlib.slot_method import SlotMethod
from cwlib.targets import PATCHES, CachedTargets, StoredTargets

# Features, and the threshold and temperature that make a target of them.
Target = tuple[Tensor, float, float]


class CyclicWalks(SlotMethod):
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

    def steps(
        self, parts: Tensor, slots: Tensor, unit: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        r""":math:`M_{x,\hat s}^\top` (up) and :math:`M_{\hat s,x}` (down), both (B, K, N).

        ``unit`` is the parts at unit length, if that is already known.
        """
        parts, slots = self.project_parts(parts), self.project_slots(slots)
        lengths: Tensor | float
        if unit is None or self.settings.project:
            # Dividing K x N products by the patches' lengths is cheaper than normalising N x D.
            lengths = parts.norm(dim=-1).clamp_min(1e-12)[:, None]
        else:
            parts, lengths = unit, 1.0
        logits = (normalize(slots, dim=-1) @ parts.mT).to(self.position_mean.dtype)
        logits = logits / (lengths * self.settings.temperature)
        return logits.softmax(dim=-2), logits.softmax(dim=-1)

    @torch.no_grad()
    def masks(self, features: Tensor) -> Tensor:
        """(B, K, h, w): the chance of a step from each patch to each slot."""
        parts = self.parts(features)
        up, _ = self.steps(parts, self.slots(parts))
        return up.unflatten(2, features.shape[1:3])

    def loss(
        self,
        features: Tensor,
        generator: torch.Generator | None = None,
        known: StoredTargets | None = None,
    ) -> Tensor:
        r"""Equation 7, :math:`\alpha L_{wpw} + \beta L_{pwp}`, with any ``known`` targets."""
        return self.loss_and_slots(features, generator, known)[0]

    def cached_targets(self, cache: CachedFeatures) -> CachedTargets | None:
        s = self.settings
        if s.method != "walks" or not s.beta or s.patches or s.centre or s.position_target:
            return None
        targets = CachedTargets(cache, s.threshold, s.target_temperature or s.temperature)
        return targets if targets.patches in PATCHES else None

    def input_dtype(self) -> torch.dtype:
        read = self.settings.method == "walks" and kernels.usable(
            self.position_mean, self.settings.slots
        )
        return torch.float16 if read else torch.float32

    def chunk_loss(self, chunk: Chunk, generator: torch.Generator) -> Tensor:
        if isinstance(chunk[-1], StoredTargets):
            return self.loss(chunk[0], generator, chunk[-1])
        return super().chunk_loss(chunk, generator)

    def loss_and_slots(
        self,
        features: Tensor,
        generator: torch.Generator | None,
        known: StoredTargets | None = None,
    ) -> tuple[Tensor, Tensor]:
        """:meth:`loss`, and the (B, K, D) slots that it was taken on."""
        parts, targets = self._draw(features, generator)
        walk = CyclicWalks._walk
        if self.compiled and kernels.usable(parts, self.settings.slots):
            walk = _compiled_walk()
        return walk(self, parts, self.initial(len(parts), generator), targets, known)

    def _walk(
        self, parts: Tensor, start: Tensor, targets: list[Target], known: StoredTargets | None
    ) -> tuple[Tensor, Tensor]:
        settings, standard, unit = self.settings, None, None
        if kernels.usable(parts, settings.slots):
            from cwlib.kernels.norms import standardise

            standard, unit = standardise(parts, self.attention.norm_inputs.eps)
        slots = fast.slot_attention(self.attention, parts, start, standard)
        up, down = self.steps(parts, slots, unit)
        wpw = pwp = up.new_zeros(())
        if settings.alpha:
            wpw = -((down * up).sum(dim=-1) + walks.EPSILON).log().mean()
        if known:
            pwp = fast.sparse_loss(up, down, known)
        elif settings.beta:
            for source, threshold, temperature in targets:
                if unit is None or source is not parts:
                    unit = normalize(source.detach(), dim=-1)
                pwp = pwp + fast.parts_whole_parts_loss(up, down, unit, threshold, temperature)
        return self._weigh(wpw, pwp / len(targets), parts.shape[1]), slots

    def plain_loss(self, features: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """:meth:`loss`, with every matrix written out as the paper states it."""
        parts, targets = self._draw(features, generator)
        slots = self.attention(parts, self.initial(len(parts), generator))
        pair = self.project_parts(parts), self.project_slots(slots), self.settings.temperature
        identity = torch.eye(self.settings.slots, device=parts.device)
        goal = torch.stack([walks.target(*source) for source in targets]).mean(dim=0).detach()
        wpw = walks.cross_entropy(walks.whole_parts_whole(*pair), identity)
        pwp = walks.cross_entropy(walks.parts_whole_parts(*pair), goal)
        return self._weigh(wpw, pwp, parts.shape[1])

    def _draw(
        self, features: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, list[Target]]:
        """This step's parts, and the arguments of each target that is to be averaged."""
        settings = self.settings
        batch, height, width, _ = features.shape
        sources = [self.parts(features)]
        if settings.position_target:
            with features.device:
                codes = walks.position_codes(height, width, self.width).to(self.position_mean.dtype)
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


@cache
def _compiled_walk() -> Any:
    # Timing kernels to choose among them would let a resumed run round differently.
    return torch.compile(CyclicWalks._walk, dynamic=False, options={"deterministic": True})
