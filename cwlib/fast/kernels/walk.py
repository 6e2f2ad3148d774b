"""A tile of the parts-whole-parts loss, with both of its gradients."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from cwlib.fast.kernels import padded
from cwlib.fast.kernels.launch import launch
from cwlib.walks import EPSILON

TILE = {"height": 64, "block": 64, "num_warps": 4, "num_stages": 3}
# Steps are multiplied in float16, which is finer than bfloat16. This lifts them into its range.
LIFT = 1024


def tile(
    unit: Tensor, up: Tensor, down: Tensor, top: int, threshold: float, temperature: float
) -> tuple[Tensor, Tensor, Tensor]:
    r""":func:`cwlib.fast.loss._tile`, as one matrix product and one kernel.

    A cosine is at most 1, so :math:`\exp((F - 1) / \tau_S)` needs no running maximum. One sweep
    along the rows gives their sums, and a second, which finds them in the cache, the rest.
    """
    cosines = unit[:, top : top + up.shape[-1]] @ unit.mT
    dtype = torch.float16 if cosines.dtype == torch.bfloat16 else cosines.dtype
    steps = up.to(dtype), (LIFT * down).to(dtype)
    total, d_up, d_down = _strips(cosines, *steps, top, threshold, temperature)
    return total.sum(), d_up, d_down.sum(dim=0)


@torch.library.custom_op("cwlib::walk_strips", mutates_args=())
def _strips(
    cosines: Tensor, up: Tensor, down: Tensor, top: int, threshold: float, temperature: float
) -> tuple[Tensor, Tensor, Tensor]:
    total, d_up, d_down = _outputs(cosines, up, down)
    (batch, rows, patches), slots = cosines.shape, up.shape[1]
    tensors = cosines.contiguous(), up.contiguous(), down.contiguous(), total, d_up, d_down
    # Padding is -2, which must never count as alike.
    numbers = top, max(threshold, -1.5), math.log2(math.e) / temperature, EPSILON, LIFT
    sizes = rows, patches, slots, padded(slots), cosines.dtype == torch.bfloat16
    launch(_strip, (len(total), batch), *tensors, *numbers, *sizes, **TILE)
    return total, d_up, d_down


@_strips.register_fake
def _outputs(cosines: Tensor, up: Tensor, down: Tensor, *_: float) -> tuple[Tensor, Tensor, Tensor]:
    strips = triton.cdiv(cosines.shape[1], TILE["height"])
    shapes = (strips, len(up)), up.shape, (strips, *down.shape)
    total, d_up, d_down = (up.new_empty(shape, dtype=torch.float32) for shape in shapes)
    return total, d_up, d_down


@triton.jit
def _likeness(cosines, real, itself, threshold, sharpness):
    cosine = tl.load(cosines, real, -2.0).to(tl.float32)
    alike = tl.where(cosine > threshold, tl.exp2(cosine * sharpness - sharpness), 0.0)
    return tl.where(itself, 1.0, alike)


@triton.jit
def _strip(
    cosines, up, down, total, d_up, d_down, top, threshold, sharpness,
    epsilon: tl.constexpr, lift: tl.constexpr,
    rows: tl.constexpr, patches: tl.constexpr, slots: tl.constexpr, many: tl.constexpr,
    gpu: tl.constexpr, height: tl.constexpr, block: tl.constexpr,
):  # fmt: skip
    strip, image = tl.program_id(0), tl.program_id(1).to(tl.int64)
    output = strip * tl.num_programs(1) + image
    row, span, slot = strip * height + tl.arange(0, height), tl.arange(0, block), tl.arange(0, many)
    real_rows, real_slots = row[:, None] < rows, slot < slots
    cosines += (image * rows + row[:, None]) * patches + span[None, :]
    diagonal = top + row[:, None] - span[None, :]

    sums = tl.zeros([height, block], tl.float32)
    for first in range(0, patches, block):
        real = real_rows & (span[None, :] < patches - first)
        sums += _likeness(cosines + first, real, diagonal == first, threshold, sharpness)
    share = tl.where(real_rows, 1 / tl.maximum(tl.sum(sums, 1), 1.0)[:, None], 0.0)

    own = (image * slots + slot[None, :]) * rows + row[:, None]
    mine = tl.load(up + own, real_rows & real_slots[None, :], 0.0)
    logs, slope = tl.zeros([height, block], tl.float32), tl.zeros([height, many], tl.float32)
    for first in range(0, patches, block):
        inside = span[None, :] < patches - first
        real, columns = real_slots[:, None] & inside, first + span[None, :]
        theirs = tl.load(down + (image * slots + slot[:, None]) * patches + columns, real, 0.0)
        goal = _likeness(
            cosines + first, real_rows & inside, diagonal == first, threshold, sharpness
        )
        goal *= share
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
