"""The work that :func:`cwlib.fast.slot_attention` does for each patch, forwards and backwards."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from cwlib.fast.kernels import padded, streams
from cwlib.fast.kernels.launch import launch
from cwlib.slots import EPSILON

# An image's patches are shared out until there are about this many programs, one for each core.
PROGRAMS = 132


def _options(hidden: Tensor, slots: int) -> tuple[tuple[int, int], dict[str, int]]:
    """The grid and sizes of programs that each stream a ``span`` of one image's patches."""
    batch, patches, width = hidden.shape
    block, warps, stages = streams(hidden.device, width, slots)[0]
    span = block * triton.cdiv(triton.cdiv(patches, block), max(1, PROGRAMS // batch))
    sizes = {"patches": patches, "width": width, "slots": slots, "block": block, "span": span}
    sizes |= {"wide": padded(width), "many": padded(slots)}
    return (batch, triton.cdiv(patches, span)), sizes | {"num_warps": warps, "num_stages": stages}


def _total(shares: Tensor) -> Tensor:
    """The sum of the programs' (spans, B, K, D + 8) shares, in an order that repeats."""
    return shares.sum(dim=0) if len(shares) > 1 else shares[0]


@torch.library.custom_op("cwlib::attend", mutates_args=())
def attend(query: Tensor, hidden: Tensor, scale: Tensor, page: Tensor) -> tuple[Tensor, Tensor]:
    """:func:`cwlib.fast.attention._attend` in one pass, with the sums that it is the mean of."""
    grid, options = _options(hidden, query.shape[1])
    sums = query.new_empty(grid[1], *query.shape, dtype=torch.float32)
    tensors = query.contiguous(), hidden, scale.contiguous(), sums
    launch(_attend, grid, *tensors, EPSILON, query.shape[2], **options)
    sums, column = _total(sums), hidden.shape[2] + 1  # The sum of z's 1 is the total attention.
    return torch.div(sums, sums[..., column, None], out=query.new_empty(query.shape)), sums


@attend.register_fake
def _attend_outputs(query: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return query.new_empty(query.shape), query.new_empty(query.shape, dtype=torch.float32)


@torch.library.custom_op("cwlib::attend_back", mutates_args=())
def _attend_gradients(
    grad: Tensor, query: Tensor, hidden: Tensor, scale: Tensor, sums: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    grid, options = _options(hidden, query.shape[1])
    _, d_scale, page = _gradient_outputs(grad, query, hidden, scale)
    d_query = query.new_empty(grid[1], *query.shape)
    tensors = grad.contiguous(), query.contiguous(), hidden, scale.contiguous(), sums
    launch(_attend_back, grid, *tensors, d_query, d_scale, page, EPSILON, query.shape[2], **options)
    return _total(d_query), d_scale, page


@_attend_gradients.register_fake
def _gradient_outputs(
    grad: Tensor, query: Tensor, hidden: Tensor, scale: Tensor, *_: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    page = hidden.new_empty(len(hidden), 2 * query.shape[1], sum(hidden.shape[1:]))
    return query.new_empty(query.shape), scale.new_empty(scale.shape), page


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor, _: None) -> tuple[Tensor, None, Tensor, Tensor]:
    d_query, d_scale, page = _attend_gradients(grad, *ctx.saved_tensors)
    return d_query, None, d_scale, page


attend.register_autograd(_backward, setup_context=_save)


@triton.jit
def _vectors(packed, row: tl.constexpr, width: tl.constexpr, slots: tl.constexpr, depth, slot):
    """An image's K rows: (D, K) for the hidden units, (1, K) for the scale and (1, K) for 1."""
    packed += (tl.program_id(0) * slots + slot) * row
    return (
        tl.load(packed + depth[:, None], (depth[:, None] < width) & (slot < slots), 0.0),
        tl.load(packed + width, slot < slots, 0.0).to(tl.float32),
        tl.load(packed + width + 1, slot < slots, 0.0).to(tl.float32),
    )


@triton.jit
def _pack(packed, matrix, second, third, row, width, slots, depth, slot):
    """The inverse of ``_vectors``, for this program's share, with zeros to the end of each row."""
    packed += ((tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * slots + slot) * row
    tl.store(packed + depth[:, None], matrix, (depth[:, None] < width) & (slot < slots))
    spare = tl.arange(0, 16)[:, None]
    tail = tl.where(spare == 0, second, tl.where(spare == 1, third, 0.0))
    tl.store(packed + width + spare, tail, (spare < row - width) & (slot < slots))


@triton.jit
def _compete(hidden, scale, patch, patches, width, depth, real_slots, ask, offset, constant):
    """A block of patches: their (N, D) units and (N, 1) scales, and (N, K) products and softmax."""
    real, patch = patch < patches, tl.program_id(0).to(tl.int64) * patches + patch
    units = tl.load(hidden + patch * width + depth[None, :], real & (depth[None, :] < width), 0.0)
    scales = tl.load(scale + patch, real, 0.0)
    products = tl.dot(units, ask) + offset
    scores = tl.where(real_slots, products * scales + constant, -float("inf"))
    odds = tl.exp(scores - tl.max(scores, 1)[:, None])
    return units, scales, products, tl.where(real, odds / tl.sum(odds, 1)[:, None], 0.0)


@triton.jit(do_not_specialize=["patches", "span"])
def _attend(
    query, hidden, scale, sums, epsilon: tl.constexpr, row: tl.constexpr, patches, span,
    width: tl.constexpr, slots: tl.constexpr,
    wide: tl.constexpr, many: tl.constexpr, block: tl.constexpr,
):  # fmt: skip
    depth, slot = tl.arange(0, wide), tl.arange(0, many)[None, :]
    ask, offset, constant = _vectors(query, row, width, slots, depth, slot)
    gathered = tl.zeros([wide, many], tl.float32)
    won, scaled = tl.zeros([block, many], tl.float32), tl.zeros([block, many], tl.float32)
    start = tl.program_id(1) * span
    stop = tl.minimum(start + span, patches)
    for first in range(start, stop, block):
        patch = first + tl.arange(0, block)[:, None]
        units, scales, _, shares = _compete(
            hidden, scale, patch, patches, width, depth, slot < slots, ask, offset, constant
        )
        weights = ((shares + epsilon) * scales).to(units.dtype)
        gathered = tl.dot(tl.trans(units), weights, gathered)
        won += shares
        scaled += weights
    mass = tl.sum(won, 0)[None, :] + epsilon * (stop - start)
    _pack(sums, gathered, tl.sum(scaled, 0)[None, :], mass, row, width, slots, depth, slot)


@triton.jit(do_not_specialize=["span"])
def _attend_back(
    grad, query, hidden, scale, sums, d_query, d_scale, page,
    epsilon: tl.constexpr, row: tl.constexpr, patches: tl.constexpr, span,
    width: tl.constexpr, slots: tl.constexpr,
    wide: tl.constexpr, many: tl.constexpr, block: tl.constexpr,
):  # fmt: skip
    image, depth, slot = tl.program_id(0), tl.arange(0, wide), tl.arange(0, many)[None, :]
    ask, offset, constant = _vectors(query, row, width, slots, depth, slot)
    pull, pull_scale, _ = _vectors(grad, row, width, slots, depth, slot)
    gathered, scaled, mass = _vectors(sums, row, width, slots, depth, slot)
    inverse = 1 / tl.where(slot < slots, mass, 1.0)
    level = (tl.sum(pull.to(tl.float32) * gathered, 0)[None, :] + pull_scale * scaled) * inverse
    # The page's first K rows are the factors of the scores, and the others those of the mean.
    page += (image * 2 * slots + slot) * (patches + width)
    other = page + slots * (patches + width)
    inside = (depth[:, None] < tl.where(tl.program_id(1) == 0, width, 0)) & (slot < slots)
    tl.store(page + patches + depth[:, None], ask, inside)
    tl.store(other + patches + depth[:, None], pull, inside)

    d_ask = tl.zeros([wide, many], tl.float32)
    d_offset, d_constant = tl.zeros([block, many], tl.float32), tl.zeros([block, many], tl.float32)
    start = tl.program_id(1) * span
    for first in range(start, tl.minimum(start + span, patches), block):
        patch = first + tl.arange(0, block)[:, None]
        units, scales, products, shares = _compete(
            hidden, scale, patch, patches, width, depth, slot < slots, ask, offset, constant
        )
        d_weights = (tl.dot(units, pull) + pull_scale) * inverse
        d_shares = d_weights * scales - level * inverse
        d_scores = shares * (d_shares - tl.sum(shares * d_shares, 1)[:, None])
        d_scales = tl.sum(d_weights * (shares + epsilon) + d_scores * products, 1)[:, None]
        tl.store(d_scale + image * patches + patch, d_scales, patch < patches)
        d_products = (d_scores * scales).to(units.dtype)
        d_ask = tl.dot(tl.trans(units), d_products, d_ask)
        d_offset += d_products
        d_constant += d_scores
        real = (patch < patches) & (slot < slots)
        tl.store(page + patch, d_products, real)
        tl.store(other + patch, (shares + epsilon) * scales * inverse, real)
    tail = tl.sum(d_offset, 0)[None, :], tl.sum(d_constant, 0)[None, :]
    _pack(d_query, d_ask, tail[0], tail[1], row, width, slots, depth, slot)
