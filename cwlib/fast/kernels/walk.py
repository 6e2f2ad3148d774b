"""The parts-whole-parts target, and the loss against it with both of its gradients."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from cwlib.fast.kernels import padded
from cwlib.fast.kernels.launch import launch
from cwlib.walks import EPSILON

ROWS = {"height": 4, "block": 1024, "num_warps": 4}
TILE = {"height": 64, "block": 64, "num_warps": 4, "num_stages": 3}
# Steps are multiplied in float16, which is finer than bfloat16. This lifts them into its range.
LIFT = 1024


def tile(
    unit: Tensor, up: Tensor, down: Tensor, top: int, threshold: float, temperature: float
) -> tuple[Tensor, Tensor, Tensor]:
    """:func:`cwlib.fast.loss._tile`, as one matrix product and two kernels."""
    goal = target(unit, slice(top, top + up.shape[-1]), threshold, temperature)
    return against(goal, torch.arange(len(goal), device=goal.device), up, down)


def target(unit: Tensor, rows: slice, threshold: float, temperature: float) -> Tensor:
    """(B, R, N): these ``rows`` of the target of (B, N, D) features of unit length."""
    return _target(unit[:, rows] @ unit.mT, rows.start, threshold, temperature)


def against(
    goals: Tensor, chosen: Tensor, up: Tensor, down: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """:func:`cwlib.fast.loss._dense` for ``goals[chosen]``, which is read where it lies."""
    total, d_up, d_down = _strips(goals, chosen, up.to(goals.dtype), (LIFT * down).to(goals.dtype))
    return total.sum(), d_up, d_down.sum(dim=0)


@torch.library.custom_op("cwlib::walk_target", mutates_args=())
def _target(cosines: Tensor, top: int, threshold: float, temperature: float) -> Tensor:
    goal, (batch, rows, patches) = _like(cosines), cosines.shape
    # Padding is -2, which must never count as alike.
    numbers = top, max(threshold, -1.5), math.log2(math.e) / temperature, rows, patches
    sizes = ROWS | {"block": min(ROWS["block"], padded(patches))}
    grid = triton.cdiv(rows, ROWS["height"]), batch
    launch(_softmax, grid, cosines.contiguous(), goal, *numbers, **sizes)
    return goal


@_target.register_fake
def _like(cosines: Tensor, *_: float) -> Tensor:
    dtype = torch.float16 if cosines.dtype == torch.bfloat16 else cosines.dtype
    return cosines.new_empty(cosines.shape, dtype=dtype)


@torch.library.custom_op("cwlib::walk_strips", mutates_args=())
def _strips(
    goals: Tensor, chosen: Tensor, up: Tensor, down: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    total, d_up, d_down = _outputs(goals, chosen, up, down)
    tensors = goals, chosen, up.contiguous(), down.contiguous(), total, d_up, d_down
    sizes = *goals.shape[1:], up.shape[1], padded(up.shape[1]), goals.dtype == torch.float16
    launch(_strip, (len(total), len(up)), *tensors, EPSILON, LIFT, *sizes, **TILE)
    return total, d_up, d_down


@_strips.register_fake
def _outputs(goals: Tensor, _: Tensor, up: Tensor, down: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    strips = triton.cdiv(goals.shape[1], TILE["height"])
    shapes = (strips, len(up)), up.shape, (strips, *down.shape)
    total, d_up, d_down = (up.new_empty(shape, dtype=torch.float32) for shape in shapes)
    return total, d_up, d_down


@triton.jit
def _likeness(cosines, real, itself, threshold, sharpness):
    # A cosine is at most 1, so the exponent needs no running maximum.
    cosine = tl.load(cosines, real, -2.0).to(tl.float32)
    alike = tl.where(cosine > threshold, tl.exp2(cosine * sharpness - sharpness), 0.0)
    return tl.where(itself, 1.0, alike)


@triton.jit
def _softmax(
    cosines, goal, top, threshold, sharpness,
    rows: tl.constexpr, patches: tl.constexpr, height: tl.constexpr, block: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0) * height + tl.arange(0, height)[:, None]
    span = tl.arange(0, block)[None, :]
    places = (tl.program_id(1).to(tl.int64) * rows + row) * patches + span
    sums, diagonal = tl.zeros([height, block], tl.float32), top + row - span
    for first in range(0, patches, block):
        real = (row < rows) & (span < patches - first)
        sums += _likeness(cosines + places + first, real, diagonal == first, threshold, sharpness)
    share = 1 / tl.maximum(tl.sum(sums, 1), 1.0)[:, None]
    for first in range(0, patches, block):
        real = (row < rows) & (span < patches - first)
        alike = _likeness(cosines + places + first, real, diagonal == first, threshold, sharpness)
        tl.store(goal + places + first, alike * share, real)


@triton.jit
def _strip(
    goals, chosen, up, down, total, d_up, d_down, epsilon: tl.constexpr, lift: tl.constexpr,
    rows: tl.constexpr, patches: tl.constexpr, slots: tl.constexpr, many: tl.constexpr,
    gpu: tl.constexpr, height: tl.constexpr, block: tl.constexpr,
):  # fmt: skip
    strip, image = tl.program_id(0), tl.program_id(1).to(tl.int64)
    output = strip * tl.num_programs(1) + image
    row, span, slot = strip * height + tl.arange(0, height), tl.arange(0, block), tl.arange(0, many)
    real_rows, real_slots = row[:, None] < rows, slot < slots
    goals += (tl.load(chosen + image) * rows + row[:, None]) * patches + span[None, :]

    own = (image * slots + slot[None, :]) * rows + row[:, None]
    mine = tl.load(up + own, real_rows & real_slots[None, :], 0.0)
    logs, slope = tl.zeros([height, block], tl.float32), tl.zeros([height, many], tl.float32)
    for first in range(0, patches, block):
        inside = span[None, :] < patches - first
        real, columns = real_slots[:, None] & inside, first + span[None, :]
        theirs = tl.load(down + (image * slots + slot[:, None]) * patches + columns, real, 0.0)
        goal = tl.load(goals + first, real_rows & inside, 0.0).to(tl.float32)
        walk = tl.dot(mine, theirs) + epsilon * lift
        # The hardware's approximations save many instructions, but the interpreter lacks them.
        logs += goal * (libdevice.fast_log2f(walk) if gpu else tl.log2(walk))
        ratio = (libdevice.fast_dividef(goal, walk) if gpu else goal / walk).to(theirs.dtype)
        slope = tl.dot(ratio, tl.trans(theirs), slope)
        places = (output * slots + slot[:, None]) * patches + columns
        tl.store(d_down + places, tl.dot(tl.trans(mine), ratio) * lift, real)
    tl.store(d_up + own, slope, real_rows & real_slots[None, :])
    lifted = tl.sum(real_rows.to(tl.float32)) * tl.log(lift * 1.0)
    tl.store(total + output, tl.sum(logs) * 0.6931471805599453 - lifted)
