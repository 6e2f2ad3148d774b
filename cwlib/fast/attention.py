"""Slot attention on frozen features."""

import math
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear, pad

from cwlib.fast import kernels, tiles
from cwlib.slots import SlotAttention, compete

# Columns of a symmetric product that are computed at once.
BAND = 96


def slot_attention(
    head: SlotAttention, features: Tensor, slots: Tensor, standard: Tensor | None = None
) -> Tensor:
    r"""``head(features, slots)`` for frozen features, without a key or value for each patch.

    After the ReLU, which gives :math:`h`, keys and values are linear in :math:`h` but for the
    LayerNorm's scale :math:`r = (\lVert Ch + c \rVert^2 / D + \epsilon)^{-1/2}`: they are linear
    maps of :math:`z = (r h, r, 1)`. So a patch needs only :math:`h` and :math:`r`, and the maps
    move to the K slots: :math:`q (z W_k^\top)^\top = (q W_k) z^\top` and
    :math:`A (z W_v^\top) = (A z) W_v^\top`.

    ``standard`` is the features after a LayerNorm without weights, if that is already known.
    Any other ``head``, and features that need a gradient, take the plain path.
    """
    if features.requires_grad or type(head) is not SlotAttention:
        return head(features, slots)
    norm, first, _, second = head.encode
    assert isinstance(norm, nn.LayerNorm)
    assert isinstance(first, nn.Linear) and isinstance(second, nn.Linear)
    (batch, count, width), gru = slots.shape, head.gru
    encode: Any = lambda *maps: _Encode.apply(features, *maps, norm.eps)  # noqa: E731
    attend: Any = _attend
    if kernels.usable(features, count):
        from cwlib.fast.kernels import encoder
        from cwlib.fast.kernels.attention import attend
        from cwlib.fast.kernels.norms import standardise

        standard = standardise(features, norm.eps)[0] if standard is None else standard
        encode = partial(encoder.encode, standard)
    weight, bias = second.weight - second.weight.mean(0), second.bias - second.bias.mean()
    hidden, square, tape = encode(
        first.weight * norm.weight,
        (first.weight * norm.bias).sum(1) + first.bias,
        weight.T @ weight,
        (bias[:, None] * weight).sum(0),
        [head.iterations, 2 * count],
    )
    variance = (square + bias.square().sum()).clamp_min(0) / width
    scale = (variance + head.norm_inputs.eps).rsqrt()  # (B, N)
    gain, shift = head.norm_inputs.weight[:, None], head.norm_inputs.bias[:, None]
    # From z to the normalised input. Six more columns keep rows aligned for matrix products.
    lift = pad(torch.cat([gain * weight, gain * bias[:, None], shift], dim=1), (0, 6))
    asks = [head.q.weight.T, head.k.weight, lift / math.sqrt(width)]
    tells = [gru.weight_ih, head.v.weight, lift]
    if batch * count * head.iterations > width:  # Multiplying the maps first is then less work.
        asks, tells = [reduce(torch.matmul, asks)], [tells[0] @ (tells[1] @ tells[2])]

    slots = slots.flatten(0, 1)
    for page in tape.unbind(1):
        query = reduce(torch.matmul, asks, head.norm_slots(slots)).unflatten(0, (batch, count))
        pooled = attend(query, hidden, scale, page)[0].flatten(0, 1)
        slots = _gru(gru, reduce(linear, tells[:0:-1], pooled), slots, tells[0])
        slots = slots + head.mlp(slots)
    return slots.unflatten(0, (batch, count))


def _gru(cell: nn.GRUCell, inputs: Tensor, state: Tensor, weight: Tensor) -> Tensor:
    """``cell(inputs, state)``, with ``weight`` in place of the cell's own for the inputs."""
    if not torch.compiler.is_compiling():
        return torch.gru_cell(inputs, state, weight, cell.weight_hh, cell.bias_ih, cell.bias_hh)
    # The compiler cannot trace CUDA's fused cell.
    given = linear(inputs, weight, cell.bias_ih).unflatten(1, (3, -1))
    held = linear(state, cell.weight_hh, cell.bias_hh).unflatten(1, (3, -1))
    reset, keep = (given[:, :2] + held[:, :2]).sigmoid().unbind(1)
    new = (given[:, 2] + reset * held[:, 2]).tanh()
    return new + keep * (state - new)


def _attend(query: Tensor, hidden: Tensor, scale: Tensor, page: Tensor) -> tuple[Tensor]:
    """One round: (B, K, D + 8) queries on z to each slot's mean of z, which is as wide.

    ``hidden`` is (B, N, D), ``scale`` is (B, N), and ``page`` is (B, 2 K, N + D), from the tape.
    """
    ask, offset, constant, _ = query.split([hidden.shape[-1], 1, 1, 6], dim=-1)
    asked, told = page.chunk(2, dim=1)
    scores = (_Product.apply(ask, hidden, asked, True) + offset) * scale[:, None] + constant
    weights = compete(scores) * scale[:, None]  # (B, K, N)
    pooled, mean_scale = _Product.apply(weights, hidden, told, False), weights.sum(-1, keepdim=True)
    return (pad(torch.cat([pooled, mean_scale, torch.ones_like(mean_scale)], dim=-1), (0, 6)),)


class _Encode(torch.autograd.Function):
    """All the work done for each patch: h = relu(LN(x) W' + b), and h G h + 2 h g for G = G'.

    Each later product with h has a gradient of rank K. Autograd would expand every one to N x D
    and add them up. Here they come back as factors, in the gradient of a blank ``tape`` of shape
    (B, rounds, 2 K, N + D), and are expanded together, a few images at a time.
    """

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor,
        gram: Tensor,
        offset: Tensor,
        pages: list[int],
        eps: float,
    ) -> tuple[Tensor, Tensor, Tensor]:
        (batch, patches, width), kind = inputs.shape, inputs.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else inputs.dtype
        hidden, slope = (inputs.new_empty(inputs.shape, dtype=dtype) for _ in range(2))
        square, moments = inputs.new_empty(batch, patches), inputs.new_empty(2, batch, patches, 1)
        ones, zeros = inputs.new_ones(width), inputs.new_zeros(width)  # Weights make it faster.
        weight = weight.T.contiguous()  # So does this.
        bias, offset = bias.to(dtype), offset.to(dtype)  # Sums of two formats are made in copies.
        for part in tiles.images(batch, patches * width, kind):
            normed = torch.native_layer_norm(inputs[part], (width,), ones, zeros, eps)
            standard, moments[0, part], moments[1, part] = normed
            units = (standard @ weight).add_(bias).relu_()
            # A product is slow to write outside the cache, so it is copied there.
            hidden[part], slope[part] = units, (product := (units @ gram).add_(offset))
            square[part] = product.add_(offset).mul_(units).sum(-1, dtype=square.dtype)
        ctx.save_for_backward(inputs, hidden, slope, *moments)
        ctx.mark_non_differentiable(hidden)
        ctx.set_materialize_grads(False)
        return hidden, square, inputs.new_zeros(()).expand(batch, *pages, patches + width)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: None, d_square: Tensor, tape: Tensor) -> tuple[Tensor | None, ...]:
        inputs, hidden, slope, mean, scale = ctx.saved_tensors
        batch, patches, width = hidden.shape
        left, right = tape.flatten(1, 2).to(hidden.dtype).split([patches, width], dim=-1)
        d_square = d_square.to(hidden.dtype)[..., None]
        d_weight, d_gram = inputs.new_zeros(2, width, width)
        d_bias, d_offset = inputs.new_zeros(2, width)
        for part in tiles.images(batch, patches * width, inputs.device.type):
            d_hidden = (left[part].mT @ right[part]).addcmul_(d_square[part], slope[part], value=2)
            units, d_linear = hidden[part].flatten(0, 1), d_hidden.flatten(0, 1)
            torch.ops.aten.threshold_backward(d_linear, units, 0, grad_input=d_linear)
            standard = (inputs[part] - mean[part]).mul_(scale[part]).to(hidden.dtype)
            d_weight += _outer_sum(d_linear, standard.flatten(0, 1))
            d_bias += d_linear.sum(0)
            scaled = torch.mul(d_square[part].flatten(0, 1), units, out=d_linear)
            for top in range(0, width, BAND):  # It is symmetric, so the lower half is enough.
                band = slice(top, top + BAND)
                d_gram[top:, band] += _outer_sum(units[:, top:], scaled[:, band])
            d_offset += 2 * scaled.sum(0)
        return None, d_weight, d_bias, d_gram.tril() + d_gram.tril(-1).T, d_offset, None, None


def _outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """``left.T @ right`` for many rows, which a CPU's cores share better in two halves."""
    if not left.is_cpu or len(left) % 2:
        return left.T @ right
    return (left.unflatten(0, (2, -1)).mT @ right.unflatten(0, (2, -1))).sum(0)


def _scores(small: Tensor, hidden: Tensor) -> Tensor:
    return (hidden @ small.mT).mT.contiguous()  # Twice as fast as small @ hidden.mT.


class _Product(torch.autograd.Function):
    """``small @ hidden`` or ``small @ hidden.mT``. The gradient of ``hidden`` goes on ``page``."""

    @staticmethod
    def forward(ctx: Any, small: Tensor, hidden: Tensor, page: Tensor, transpose: bool) -> Tensor:
        small = small.to(hidden.dtype)
        ctx.save_for_backward(small, hidden)
        ctx.transpose = transpose
        return _scores(small, hidden) if transpose else small @ hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor, None]:
        small, hidden = ctx.saved_tensors
        if ctx.transpose:
            return grad @ hidden, None, torch.cat([grad, small], dim=-1), None
        return _scores(grad, hidden), None, torch.cat([small, grad], dim=-1), None
