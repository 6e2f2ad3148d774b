"""Both walks of Cyclic Walks, on whichever path is fastest for the device."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cwlib import walks
from cwlib.fast import kernels, targets
from cwlib.fast.attention import slot_attention
from cwlib.fast.loss import held_loss, parts_whole_parts_loss, sparse_loss
from cwlib.settings import Settings

# Features, and the threshold and temperature that make a target of them.
Target = tuple[Tensor, float, float]
# The walks on all patches keep little for each patch, and their random draws do not depend on the
# chunks, so a CPU takes many at once for the sake of the work on the slots.
CHUNK_ENTRIES = 40_000_000


def steps(
    parts: Tensor, slots: Tensor, temperature: float, unit: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The transposed step from parts to slots, and the step back, both (B, K, N).

    ``unit`` is the parts at unit length, if that is already known.
    """
    # Dividing K x N products by the patches' lengths is cheaper than normalising N x D.
    lengths = parts.norm(dim=-1).clamp_min(1e-12)[:, None] if unit is None else 1.0
    logits = normalize(slots, dim=-1) @ (parts if unit is None else unit).mT
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32)) / (lengths * temperature)
    return logits.softmax(dim=-2), logits.softmax(dim=-1)


class FastWalks:
    """What :class:`~cwlib.CyclicWalks` mixes in: its walks, and its wishes for their inputs.

    A subclass may have another loss, and so gets plain inputs, and its own ``slots`` and ``steps``.
    """

    def both_walks(
        self: Any, parts: Tensor, generator: torch.Generator | None, goals: list[Target], known: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The W-P-W and P-W-P losses, each 0 if it has no weight, and the (B, K, D) slots.

        ``known`` is the batch's stored targets, which then take the place of ``goals``.
        """
        if self.settings.own is not None:
            slots = self.slots(parts, generator)
            up, down = self.steps(parts, slots)
            return *_losses(self.settings, up, down, goals, known), slots
        compiled = self.compiled and kernels.usable(parts, self.settings.slots)
        walk = _compiled() if compiled else _both_walks
        return walk(self, parts, self.initial(len(parts), generator), goals, known)

    def derived(self: Any, patches: int) -> Any:
        s = self.settings
        plain = s.method == "walks" and s.beta and not (s.patches or s.centre or s.position_target)
        if plain and patches in targets.PATCHES:
            return targets.StoredTargets(
                patches, s.threshold, s.target_temperature or s.temperature
            )
        return None

    def held(self: Any, features: Tensor) -> Tensor | None:
        parts = self.parts(features)
        if not ((stored := self.derived(parts.shape[1])) and self.input_dtype() == torch.float16):
            return None
        from cwlib.fast.kernels import norms, walk

        # By the kernels of a step that has none, so that both give the same bits.
        _, unit = norms.standardise(parts, self.attention.norm_inputs.eps)
        return walk.target(unit, slice(0, None), *stored.arguments)

    def input_dtype(self: Any) -> torch.dtype:
        usable = kernels.usable(self.attention.q.weight.detach(), self.settings.slots)
        return torch.float16 if self.settings.method == "walks" and usable else torch.float32

    def chunk_entries(self: Any) -> int:
        whole = self.settings.method == "walks" and not self.settings.patches
        return CHUNK_ENTRIES if whole else super().chunk_entries()  # type: ignore[misc]


def _both_walks(
    head: Any, parts: Tensor, start: Tensor, goals: list[Target], known: Any
) -> tuple[Tensor, Tensor, Tensor]:
    settings, standard, unit = head.settings, None, None
    if kernels.usable(parts, settings.slots):
        from cwlib.fast.kernels.norms import standardise

        standard, unit = standardise(parts, head.attention.norm_inputs.eps)
    slots = slot_attention(head.attention, parts, start, standard)
    pair = head.project_parts(parts), head.project_slots(slots)
    up, down = steps(*pair, settings.temperature, None if settings.project else unit)
    return *_losses(settings, up, down, goals, known, unit), slots


def _losses(
    settings: Settings,
    up: Tensor,
    down: Tensor,
    goals: list[Target],
    known: Any,
    unit: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """``unit`` is the first goal's features at unit length, if that is already known."""
    wpw = pwp = up.new_zeros(())
    if settings.alpha:
        wpw = -((down * up).sum(dim=-1) + walks.EPSILON).log().mean()
    if isinstance(known, tuple):
        return wpw, held_loss(up, down, *known)
    if known:
        return wpw, sparse_loss(up, down, known)
    for number, (source, threshold, temperature) in enumerate(goals if settings.beta else []):
        if unit is None or number:
            unit = normalize(source.detach(), dim=-1)
        pwp = pwp + parts_whole_parts_loss(up, down, unit, threshold, temperature)
    return wpw, pwp / len(goals)


@cache
def _compiled() -> Any:
    # Timing kernels to choose among them would let a resumed run round differently.
    return torch.compile(_both_walks, dynamic=False, options={"deterministic": True})
