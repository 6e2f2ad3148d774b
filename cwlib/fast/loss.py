"""The parts-whole-parts loss, in memory that is linear in the number of patches."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from cwlib.fast import kernels, tiles
from cwlib.walks import EPSILON

TILE_ROWS, KERNEL_ROWS = 256, 1024


def parts_whole_parts_loss(
    up: Tensor, down: Tensor, unit: Tensor, threshold: float, temperature: float
) -> Tensor:
    r"""``cross_entropy(up.mT @ down, target(unit, threshold, temperature))``, a tile at a time.

    With :math:`R = S / (M + \epsilon)`, the gradients are :math:`-R\,\text{down}^\top` and
    :math:`-\text{up}\,R`. They have K rows, so they are gathered while each tile exists and
    neither N x N matrix is stored.

    Args:
        up: (B, K, N), the transpose of the step from patches to slots.
        down: (B, K, N), the step from slots to patches.
        unit: (B, N, D), frozen features of unit length.
        threshold: The target's :math:`\gamma`.
        temperature: The target's :math:`\tau_S`.
    """
    return _mean(up, down, *_tiles(up.detach(), down.detach(), unit, threshold, temperature))


def sparse_loss(up: Tensor, down: Tensor, targets: Sequence[csr_array | np.ndarray]) -> Tensor:
    """The same loss from each image's (N, N) target, on a CPU.

    Walks go only to the non-zero entries of a sparse target. Any of them may be dense instead.
    """
    ups, downs = up.detach(), down.detach()
    sparse = [n for n, goal in enumerate(targets) if not isinstance(goal, np.ndarray)]
    steps = (step[sparse].mT.contiguous().numpy() for step in (ups, downs))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        done = pool.map(_sparse, *steps, [targets[n] for n in sparse])
        found = dict(zip(sparse, done, strict=True))
    rows = [
        found.get(n) or _dense(torch.from_numpy(goal).to(up.dtype), ups[n], downs[n])
        for n, goal in enumerate(targets)
    ]
    totals, d_up, d_down = map(torch.stack, zip(*rows, strict=True))
    return _mean(up, down, totals.sum(), d_up, d_down)


def held_loss(up: Tensor, down: Tensor, targets: Tensor, chosen: Tensor) -> Tensor:
    """The same loss from the (B,) ``chosen`` of a GPU's (views, N, N) float16 ``targets``."""
    from cwlib.fast.kernels.walk import against

    return _mean(up, down, *against(targets, chosen, up.detach(), down.detach()))


def _sparse(up: np.ndarray, down: np.ndarray, goal: csr_array) -> tuple[Tensor, ...]:
    """:func:`_dense` for one image, whose steps come as (N, K)."""
    steps = up.repeat(np.diff(goal.indptr), axis=0) * down.take(goal.indices, axis=0)
    walk = np.einsum("ek->e", steps) + EPSILON
    ratio = csr_array((goal.data / walk, goal.indices, goal.indptr), goal.shape)
    found = (goal.data * np.log(walk)).sum(), (ratio @ down).T, (ratio.T @ up).T
    return tuple(map(torch.as_tensor, found))


def _dense(goal: Tensor, up: Tensor, down: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    r""":math:`\sum S \log M` over (..., R, N) rows of the target, and its gradients.

    ``up`` is (..., K, R), for those rows alone, and ``down`` is (..., K, N).
    """
    with torch.autocast(up.device.type, enabled=False):
        # One more slot, which every walk passes through with weight epsilon, adds it for free.
        walk = pad(up, (0, 0, 0, 1), value=1.0).mT @ pad(down, (0, 0, 0, 1), value=EPSILON)
        ratio = goal / walk
        return goal.flatten() @ walk.log_().flatten(), (ratio @ down.mT).mT, up @ ratio


def _tile(
    unit: Tensor, up: Tensor, down: Tensor, top: int, threshold: float, temperature: float
) -> tuple[Tensor, Tensor, Tensor]:
    """:func:`_dense` for the rows from ``top``, with a target made of (B, N, D) ``unit``."""
    logits = ((unit[:, top : top + up.shape[-1]] / temperature) @ unit.mT).to(up.dtype)
    torch.threshold_(logits, threshold / temperature, -torch.inf)
    logits.diagonal(top, -2, -1).fill_(1 / temperature)
    goal = logits.softmax(dim=-1)
    del logits  # So that its memory serves the walk.
    return _dense(goal, up, down)


def _tiles(
    up: Tensor, down: Tensor, unit: Tensor, threshold: float, temperature: float
) -> tuple[Tensor, Tensor, Tensor]:
    batch, slots, patches = up.shape
    tile, most, kind = _tile, TILE_ROWS, up.device.type
    if kernels.usable(unit, slots):
        from cwlib.fast.kernels.walk import tile

        most, kind = KERNEL_ROWS, "kernel"
    height = -(-patches // -(-patches // most))  # Equal tiles, with no sliver left over.
    d_up, d_down, total = torch.empty_like(up), torch.zeros_like(down), up.new_zeros(())
    for part in tiles.images(batch, height * patches, kind):
        for top in range(0, patches, height):
            rows = slice(top, top + height)
            value, d_up[part, :, rows], slope = tile(
                unit[part], up[part, :, rows], down[part], top, threshold, temperature
            )
            total += value
            d_down[part] += slope
    return total, d_up, d_down


def _mean(up: Tensor, down: Tensor, total: Tensor, d_up: Tensor, d_down: Tensor) -> Tensor:
    """Minus ``total`` for each patch, with the gradients that were gathered beside it."""
    return _Known.apply(up, down, total, d_up, d_down) / -up[:, 0].numel()


class _Known(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, up: Tensor, down: Tensor, total: Tensor, *gradients: Tensor) -> Tensor:
        ctx.save_for_backward(*gradients)
        return total.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        d_up, d_down = ctx.saved_tensors
        return grad * d_up, grad * d_down, None, None, None
