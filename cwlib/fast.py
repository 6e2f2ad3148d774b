"""The values and gradients of :mod:`cwlib.slots` and :mod:`cwlib.walks`, for less work."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import layer_norm, linear, pad

from cwlib.devices import untested_paths
from cwlib.slots import SlotAttention, compete
from cwlib.walks import EPSILON

# Entries in a temporary: within a CPU's cache, and enough to keep a GPU busy.
TILE_ENTRIES = {"cpu": 2**20, "cuda": 2**25}
TILE_ROWS = 256


def slot_attention(head: SlotAttention, features: Tensor, slots: Tensor) -> Tensor:
    r"""``head(features, slots)`` for frozen features, without a key or value for each patch.

    After the ReLU, which gives :math:`h`, keys and values are linear in :math:`h` but for the
    LayerNorm's scale :math:`r = (\lVert Ch + c \rVert^2 / D + \epsilon)^{-1/2}`. So a patch needs
    only :math:`h` and :math:`r`, and the linear maps move to the K slots:
    :math:`q (z W_k^\top)^\top = (q W_k) z^\top` and :math:`A (z W_v^\top) = (A z) W_v^\top`.
    """
    if features.requires_grad:
        return head(features, slots)
    norm, first, _, second = head.encode
    assert isinstance(norm, nn.LayerNorm)
    assert isinstance(first, nn.Linear) and isinstance(second, nn.Linear)
    width = features.shape[-1]
    weight, bias = second.weight - second.weight.mean(0), second.bias - second.bias.mean()
    hidden, square, tape = _Encode.apply(
        layer_norm(features, (width,), eps=norm.eps),
        first.weight * norm.weight,
        first(norm.bias),
        weight.T @ weight,
        bias @ weight,
        (2 * head.iterations, slots.shape[1]),
    )
    variance = (square + bias.square().sum()).clamp_min(0) / width
    scale = (variance + head.norm_inputs.eps).rsqrt()[:, None]  # (B, 1, N)
    gain, shift = head.norm_inputs.weight, head.norm_inputs.bias
    weight, bias = gain[:, None] * weight, gain * bias

    pages = iter(tape.unbind(1))
    for _ in range(head.iterations):
        query = head.query(slots) @ head.k.weight  # (B, K, D)
        scores = _Product.apply(query @ weight, hidden, next(pages), True) + query @ bias[:, None]
        weights = compete(scores * scale + query @ shift[:, None]) * scale  # (B, K, N)
        pooled = _Product.apply(weights, hidden, next(pages), False)  # (B, K, D)
        mean = pooled @ weight.T + weights.sum(-1, keepdim=True) * bias + shift
        slots = head.update(slots, head.v(mean))
    return slots


class _Encode(torch.autograd.Function):
    """All the work done for each patch: h = relu(x W' + b), and h G h + 2 h g for a symmetric G.

    Each later product with h has a gradient of rank K. Autograd would expand every one to N x D
    and add them up. Here they come back as factors, in the gradient of a blank ``tape`` of shape
    (B, products, K, N + D), and are expanded together, a few images at a time.
    """

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor,
        gram: Tensor,
        offset: Tensor,
        pages: tuple[int, int],
    ) -> tuple[Tensor, Tensor, Tensor]:
        batch, patches, width = inputs.shape
        hidden = linear(inputs, weight, bias).relu_()
        slope = linear(hidden, gram, offset)
        square = inputs.new_empty(batch, patches)
        for part in _images(inputs, patches * width):
            square[part] = (slope[part] + offset).mul_(hidden[part]).sum(-1, dtype=square.dtype)
        ctx.save_for_backward(inputs, hidden, slope)
        ctx.mark_non_differentiable(hidden)
        ctx.set_materialize_grads(False)
        return hidden, square, inputs.new_zeros(batch, *pages, patches + width)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: None, d_square: Tensor, tape: Tensor) -> tuple[Tensor | None, ...]:
        inputs, hidden, slope = ctx.saved_tensors
        _batch, patches, width = hidden.shape
        left, right = tape.flatten(1, 2).to(hidden.dtype).split([patches, width], dim=-1)
        d_square = d_square.to(hidden.dtype)[..., None]
        d_weight, d_gram = inputs.new_zeros(2, width, width)
        d_bias, d_offset = inputs.new_zeros(2, width)
        for part in _images(inputs, patches * width):
            d_hidden = (left[part].mT @ right[part]).addcmul_(d_square[part], slope[part], value=2)
            d_linear = torch.ops.aten.threshold_backward(d_hidden, hidden[part], 0).flatten(0, 1)
            d_weight += d_linear.T @ inputs[part].flatten(0, 1).to(hidden.dtype)
            d_bias += d_linear.sum(0)
            scaled = (d_square[part] * hidden[part]).flatten(0, 1)
            d_gram += scaled.T @ hidden[part].flatten(0, 1)
            d_offset += 2 * scaled.sum(0)
        return None, d_weight, d_bias, d_gram, d_offset, None


class _Product(torch.autograd.Function):
    """``small @ hidden`` or ``small @ hidden.mT``. The gradient of ``hidden`` goes on ``page``."""

    @staticmethod
    def forward(ctx: Any, small: Tensor, hidden: Tensor, page: Tensor, transpose: bool) -> Tensor:
        small = small.to(hidden.dtype)
        ctx.save_for_backward(small, hidden)
        ctx.transpose = transpose
        return small @ (hidden.mT if transpose else hidden)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor, None]:
        small, hidden = ctx.saved_tensors
        if ctx.transpose:
            return grad @ hidden, None, torch.cat([grad, small], dim=-1), None
        return grad @ hidden.mT, None, torch.cat([small, grad], dim=-1), None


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
    # One more slot, which every walk passes through with weight epsilon, adds it for free.
    up, down = pad(up, (0, 0, 0, 1), value=1.0), pad(down, (0, 0, 0, 1), value=EPSILON)
    return _TiledLoss.apply(up, down, unit, threshold, temperature)


def sparse_loss(up: Tensor, down: Tensor, rows: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    """The same loss from a target's non-zero entries, taking the walk only where they are."""
    up, down = (step.transpose(0, 1).flatten(1) for step in (up, down))  # (K, B N)
    steps = up.gather(1, rows.expand(len(up), -1)) * down.gather(1, columns.expand(len(up), -1))
    return -(values * (steps.sum(dim=0) + EPSILON).log()).sum() / up.shape[1]


def _tiles(
    up: Tensor, down: Tensor, unit: Tensor, threshold: float, temperature: float
) -> tuple[Tensor, Tensor, Tensor]:
    r""":math:`\sum S \log M`, and its gradients with respect to ``up`` and ``down``."""
    patches = up.shape[-1]
    height = -(-patches // -(-patches // TILE_ROWS))  # Equal tiles, with no sliver left over.
    d_up, d_down = torch.empty_like(up), torch.zeros_like(down)
    total = up.new_zeros(())
    for part in _images(up, height * patches):
        for top in range(0, patches, height):
            rows = slice(top, top + height)
            logits = ((unit[part, rows] / temperature) @ unit[part].mT).to(up.dtype)
            torch.threshold_(logits, threshold / temperature, -torch.inf)
            logits.diagonal(top, -2, -1).fill_(1 / temperature)
            with torch.autocast(up.device.type, enabled=False):
                goal = logits.softmax(dim=-1)
                walk = up[part, :, rows].mT @ down[part]
                ratio = torch.div(goal, walk, out=logits)
                total += goal.flatten() @ walk.log_().flatten()
                d_up[part, :, rows] = down[part] @ ratio.mT
                d_down[part] += up[part, :, rows] @ ratio
    return total, d_up, d_down


class _TiledLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, up: Tensor, down: Tensor, unit: Tensor, threshold: float, temperature: float
    ) -> Tensor:
        batch, _, patches = up.shape
        if untested_paths(up.device):
            from cwlib.kernels import loss_and_gradients

            unit = unit.to(torch.bfloat16 if torch.is_autocast_enabled("cuda") else unit.dtype)
            total, d_up, d_down = loss_and_gradients(up, down, unit, threshold, temperature)
        else:
            total, d_up, d_down = _tiles(up, down, unit, threshold, temperature)
        ctx.save_for_backward(d_up, d_down)
        return -total / (batch * patches)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        d_up, d_down = ctx.saved_tensors
        grad = -grad / (d_up.shape[0] * d_up.shape[2])
        return grad * d_up, grad * d_down, None, None, None


def _images(batch: Tensor, entries: int) -> Iterator[slice]:
    """Slices of a batch that fill one tile, at ``entries`` for each image."""
    count = max(1, TILE_ENTRIES[batch.device.type] // entries)
    return (slice(start, start + count) for start in range(0, len(batch), count))
