""":class:`cwlib.fast.attention._Encode`, with its passes over the patches fused."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from cwlib.fast.kernels.launch import launch
from cwlib.fast.kernels.norms import squared_lengths

TILE = {"block": 64, "span": 128, "num_warps": 4}


@torch.library.custom_op("cwlib::encode", mutates_args=())
def _encode(
    inputs: Tensor, weight: Tensor, bias: Tensor, gram: Tensor, offset: Tensor, pages: list[int]
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    (batch, patches, width), dtype = inputs.shape, inputs.dtype
    hidden = torch._addmm_activation(bias.to(dtype), inputs.flatten(0, 1), weight.to(dtype).T)
    slope = torch.addmm(offset.to(dtype), hidden, gram.to(dtype))
    square = squared_lengths(hidden, slope, offset).view(batch, patches)
    tape = inputs.new_empty(batch, *pages, patches + width)  # Only its gradient is ever read.
    return hidden.view_as(inputs), square, tape, slope.view_as(inputs)


@_encode.register_fake
def _(inputs: Tensor, *others: Any) -> tuple[Tensor, ...]:
    batch, patches, width = inputs.shape
    square = inputs.new_empty(batch, patches, dtype=torch.float32)
    tape = inputs.new_empty(batch, *others[-1], patches + width)
    return torch.empty_like(inputs), square, tape, torch.empty_like(inputs)


def encode(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    """:class:`cwlib.fast.attention._Encode`, for inputs that have had their LayerNorm."""
    return _encode(*arguments)[:3]


@torch.library.custom_op("cwlib::expand", mutates_args=())
def _expanded(
    tape: Tensor, d_square: Tensor, hidden: Tensor, slope: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    outputs, (batch, patches, width) = _outputs(tape, d_square, hidden), hidden.shape
    grid = triton.cdiv(width, TILE["span"]), triton.cdiv(patches, TILE["block"]), batch
    tensors = tape.contiguous(), d_square.contiguous(), hidden, slope, *outputs
    launch(_expand, grid, *tensors, patches, width, tape.shape[1] * tape.shape[2], **TILE)
    return outputs


@_expanded.register_fake
def _outputs(
    tape: Tensor, d_square: Tensor, hidden: Tensor, *_: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    batch, patches, width = hidden.shape
    sums = d_square.new_empty(batch, triton.cdiv(patches, TILE["block"]), 2, width)
    return torch.empty_like(hidden), torch.empty_like(hidden), sums


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    hidden, _, _, slope = output
    ctx.save_for_backward(inputs[0], hidden, slope)
    ctx.mark_non_differentiable(hidden, slope)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, _: None, d_square: Tensor, tape: Tensor, __: None) -> tuple[Any, ...]:
    inputs, hidden, slope = ctx.saved_tensors
    d_linear, scaled, sums = _expanded(tape, d_square, hidden, slope)
    d_bias, d_offset = sums.sum(dim=(0, 1))
    d_weight = d_linear.flatten(0, 1).T @ inputs.flatten(0, 1)
    d_gram = scaled.flatten(0, 1).T @ hidden.flatten(0, 1)
    return None, d_weight, d_bias, d_gram, d_offset, None


_encode.register_autograd(_backward, setup_context=_save)


@triton.jit
def _expand(
    tape, d_square, hidden, slope, d_linear, scaled, sums,
    patches: tl.constexpr, width: tl.constexpr, rank: tl.constexpr,
    block: tl.constexpr, span: tl.constexpr,
):  # fmt: skip
    image = tl.program_id(2).to(tl.int64)
    depth = tl.program_id(0) * span + tl.arange(0, span)[None, :]
    patch = tl.program_id(1) * block + tl.arange(0, block)[:, None]
    places, real = (image * patches + patch) * width + depth, (patch < patches) & (depth < width)
    units = tl.load(hidden + places, real, 0.0)
    pull = tl.load(d_square + image * patches + patch, patch < patches, 0.0)
    d_units = 2 * pull * tl.load(slope + places, real, 0.0)
    tape += image * rank * (patches + width)
    for first in range(0, rank, 32):
        factor = first + tl.arange(0, 32)
        across, down = factor[None, :], factor[:, None]
        left = tl.load(
            tape + across * (patches + width) + patch, (across < rank) & (patch < patches), 0.0
        )
        right = tl.load(
            tape + down * (patches + width) + patches + depth, (down < rank) & (depth < width), 0.0
        )
        d_units = tl.dot(left, right, d_units)
    d_units = tl.where(units > 0, d_units, 0.0)
    tl.store(d_linear + places, d_units, real)
    tl.store(scaled + places, pull * units, real)
    sums += (image * tl.num_programs(1) + tl.program_id(1)) * 2 * width + depth
    tl.store(sums, tl.sum(d_units, 0)[None, :], depth < width)
    tl.store(sums + width, 2 * tl.sum(pull * units, 0)[None, :], depth < width)
