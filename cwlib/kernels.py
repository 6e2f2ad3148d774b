"""The parts-whole-parts loss and its gradients as a Triton kernel.

It has run only in Triton's interpreter, so it is used only when ``CWLIB_UNTESTED_GPU=1``.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 64


def loss_and_gradients(
    up: Tensor, down: Tensor, unit: Tensor, threshold: float, temperature: float
) -> tuple[Tensor, Tensor, Tensor]:
    r"""What the tiles of :func:`cwlib.fast.parts_whole_parts_loss` add up, in two launches.

    A cosine is at most 1, so :math:`E = \exp((F - 1) / \tau_S)` needs no running maximum, and it
    is symmetric. One sweep along its rows gives their sums, the loss and the gradient of ``up``.
    The same sweep with ``up`` and ``down`` exchanged, weighted by those sums, gives that of
    ``down``. No program writes where another does, so there are no atomics and results repeat.
    """
    up, down, unit = up.contiguous(), down.contiguous(), unit.contiguous()
    batch, slots, patches = up.shape

    def sweep(own: Tensor, other: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sums, logs, grad = (
            torch.empty_like(weights),
            torch.empty_like(weights),
            torch.empty_like(own),
        )
        _sweep[triton.cdiv(patches, BLOCK), batch](
            *(unit, own, other, weights, sums, logs, grad, threshold, 1 / temperature),
            *(patches, slots, unit.shape[-1], max(16, triton.next_power_of_2(slots)), BLOCK),
        )
        return sums, logs, grad

    with torch.accelerator.device_index(up.device.index):
        sums, logs, d_up = sweep(up, down, up.new_ones(batch, patches))
        _, _, d_down = sweep(down, up, 1 / sums)
    return (logs / sums).sum(), d_up / sums[:, None], d_down


@triton.jit
def _sweep(  # type: ignore[no-untyped-def]
    unit,
    own,
    other,
    weights,
    sums,
    logs,
    grad,
    threshold,
    sharpness,
    patches: tl.constexpr,
    slots: tl.constexpr,
    width: tl.constexpr,
    padded: tl.constexpr,
    block: tl.constexpr,
):
    image = tl.program_id(1).to(tl.int64)
    span, slot = tl.arange(0, block), tl.arange(0, padded)[None, :]
    rows = tl.program_id(0) * block + span
    real_rows = rows[:, None] < patches
    unit += image * patches * width
    by_slot = (image * slots + slot) * patches
    mine = tl.load(own + by_slot + rows[:, None], real_rows & (slot < slots), 0.0)
    total, logged = tl.zeros([block], tl.float32), tl.zeros([block], tl.float32)
    slope = tl.zeros([block, padded], tl.float32)
    for first in range(0, patches, block):
        columns = first + span
        real_columns = columns[:, None] < patches
        cosine = tl.zeros([block, block], tl.float32)
        for start in range(0, width, block):
            depth = start + span[None, :]
            left = tl.load(unit + rows[:, None] * width + depth, real_rows & (depth < width), 0.0)
            right = tl.load(
                unit + columns[:, None] * width + depth, real_columns & (depth < width), 0.0
            )
            cosine = tl.dot(left, tl.trans(right), cosine, input_precision="tf32x3")
        real = real_rows & (columns[None, :] < patches)
        likeness = tl.where(cosine > threshold, tl.exp((cosine - 1) * sharpness), 0.0)
        likeness = tl.where(rows[:, None] == columns[None, :], 1.0, likeness)
        likeness *= tl.load(weights + image * patches + columns, columns < patches, 0.0)[None, :]
        theirs = tl.load(other + by_slot + columns[:, None], real_columns & (slot < slots), 0.0)
        walk = tl.where(real, tl.dot(mine, tl.trans(theirs), input_precision="tf32x3"), 1.0)
        total += tl.sum(likeness, 1)
        logged += tl.sum(likeness * tl.log(walk), 1)
        slope = tl.dot(likeness / walk, theirs, slope, input_precision="tf32x3")
    tl.store(sums + image * patches + rows, total, rows < patches)
    tl.store(logs + image * patches + rows, logged, rows < patches)
    tl.store(grad + by_slot + rows[:, None], slope, real_rows & (slot < slots))
