"""Normalisation of each patch, fused with the steps on either side of it."""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from cwlib.fast.kernels import padded, product_dtype
from cwlib.fast.kernels.launch import launch

ROWS = 4


def _like(parts: Tensor) -> Tensor:
    return parts.new_empty(parts.shape, dtype=product_dtype(parts))


@torch.library.custom_op("cwlib::standardise", mutates_args=())
def standardise(parts: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """(B, N, D) parts after a LayerNorm without weights, and the same parts at unit length."""
    standard, unit, width = _like(parts), _like(parts), parts.shape[-1]
    count = parts.numel() // width
    sizes = count, eps, width, padded(width), ROWS
    launch(_standardise, (triton.cdiv(count, ROWS),), parts.contiguous(), standard, unit, *sizes)
    return standard, unit


standardise.register_fake(lambda parts, _: (_like(parts), _like(parts)))


def add_and_norm(stream: Tensor, branch: Tensor, norm: nn.LayerNorm) -> Tensor:
    """``norm(stream.add_(branch))``, for contiguous (..., D) tensors and a float32 ``stream``."""
    normed, width = _like(stream), stream.shape[-1]
    count = stream.numel() // width
    tensors = stream, branch, norm.weight, norm.bias, normed
    sizes = count, norm.eps, width, padded(width), ROWS
    launch(_add_and_norm, (triton.cdiv(count, ROWS),), *tensors, *sizes)
    return normed


def squared_lengths(hidden: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
    """``(hidden * (slope + offset)).sum(1)`` in float32, for contiguous (M, D) tensors."""
    count, width = hidden.shape
    square = hidden.new_empty(count, dtype=torch.float32)
    sizes = count, width, padded(width), ROWS
    launch(_square, (triton.cdiv(count, ROWS),), hidden, slope, offset, square, *sizes)
    return square


@triton.jit
def _places(count, width: tl.constexpr, wide: tl.constexpr, block: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)[:, None]
    depth = tl.arange(0, wide)[None, :]
    return rows * width + depth, (rows < count) & (depth < width)


@triton.jit
def _standard(values, real, eps, width: tl.constexpr):
    centred = tl.where(real, values - tl.sum(values, 1)[:, None] / width, 0.0)
    return centred * tl.rsqrt(tl.sum(centred * centred, 1) / width + eps)[:, None]


@triton.jit
def _standardise(
    parts, standard, unit, count, eps, width: tl.constexpr, wide: tl.constexpr, block: tl.constexpr
):
    places, real = _places(count, width, wide, block)
    values = tl.load(parts + places, real, 0.0).to(tl.float32)
    tl.store(standard + places, _standard(values, real, eps, width), real)
    inverse = tl.rsqrt(tl.maximum(tl.sum(values * values, 1), 1e-24))
    tl.store(unit + places, values * inverse[:, None], real)


@triton.jit(do_not_specialize=["count"])
def _add_and_norm(
    stream, branch, gain, shift, normed, count, eps,
    width: tl.constexpr, wide: tl.constexpr, block: tl.constexpr,
):  # fmt: skip
    places, real = _places(count, width, wide, block)
    values = tl.load(stream + places, real, 0.0) + tl.load(branch + places, real, 0.0)
    tl.store(stream + places, values, real)
    depth = tl.arange(0, wide)[None, :]
    scaled = _standard(values, real, eps, width) * tl.load(gain + depth, depth < width)
    tl.store(normed + places, scaled + tl.load(shift + depth, depth < width), real)


@triton.jit(do_not_specialize=["count"])
def _square(
    hidden, slope, offset, square, count,
    width: tl.constexpr, wide: tl.constexpr, block: tl.constexpr,
):  # fmt: skip
    places, real = _places(count, width, wide, block)
    rows, depth = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block), tl.arange(0, wide)
    factor = tl.load(slope + places, real, 0.0).to(tl.float32)
    factor += tl.load(offset + depth, depth < width, 0.0)[None, :]
    tl.store(square + rows, tl.sum(factor * tl.load(hidden + places, real, 0.0), 1), rows < count)
