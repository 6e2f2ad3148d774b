"""The values and gradients of :mod:`cwlib.slots` and :mod:`cwlib.walks`, for less work."""

from cwlib.fast.attention import slot_attention
from cwlib.fast.loss import parts_whole_parts_loss, sparse_loss

__all__ = ["parts_whole_parts_loss", "slot_attention", "sparse_loss"]
