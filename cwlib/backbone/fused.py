"""A frozen ViT's blocks in seven operations each, with nothing for ``torch.compile`` to do."""

from collections.abc import Sequence
from typing import Any

import torch
from timm.layers import Attention, LayerScale, Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from cwlib.fast import kernels, tiles
from cwlib.runtime.devices import speed_ups

# With fewer, a GPU should be waiting for Python anyway, so no kernel is compiled. An estimate.
KERNEL_TOKENS = 4096


class FusedViT:
    """Runs a timm ViT that :meth:`fits`, with its matrices cast once to the products' ``dtype``.

    Call it under that format's autocast. The residual stream stays in float32.

    Attributes:
        tanh: Whether GELU rides on a matrix product, as it does on a GPU in bfloat16. It then has
            its tanh form, which is within 0.0005 of the exact.
    """

    def __init__(self, vit: Any, dtype: torch.dtype) -> None:
        self.vit, self.dtype = vit, dtype
        self.tanh = dtype == torch.bfloat16 and "gelu" in speed_ups(next(vit.parameters()).device)
        self.layers = [
            [
                _cast(b.attn.qkv, dtype),
                _cast(b.attn.proj, dtype, b.ls1),
                _cast(b.mlp.fc1, dtype),
                _cast(b.mlp.fc2, dtype, b.ls2),
            ]
            for b in vit.blocks
        ]

    @staticmethod
    def fits(vit: Any) -> bool:
        """Whether every block is the classic one, as in DINO, DINOv2, MAE, MSN and MoCo v3."""
        return all(
            [type(block), type(block.attn), type(block.mlp)] == [Block, Attention, Mlp]
            and isinstance(block.mlp.act, nn.GELU)
            and block.mlp.act.approximate == "none"
            and all(isinstance(norm, nn.LayerNorm) for norm in (block.norm1, block.norm2))
            # Any other norm or gate inside the block would add to these.
            and sum(isinstance(m, nn.Linear) or "Norm" in type(m).__name__ for m in block.modules())
            == 6
            and all(m.bias is not None for m in block.modules() if hasattr(m, "bias"))
            for block in vit.blocks
        )

    def __call__(
        self, images: Tensor, blocks: Sequence[int], features: bool = True
    ) -> tuple[Tensor, list[Tensor]]:
        """(B, 3, H, W) images to (B, tokens, D) features, and the ``qkv`` of these ``blocks``.

        Without ``features``, it stops at the last of those, and the tokens are unfinished.
        """
        vit, kept = self.vit, []
        stream = vit.norm_pre(vit._pos_embed(vit.patch_embed(images))).float().contiguous()
        branch = torch.zeros_like(stream, dtype=self.dtype)
        add_and_norm: Any = _add_and_norm
        widen = _widen_at_once if self.tanh else _widen
        if stream[..., 0].numel() >= KERNEL_TOKENS and kernels.usable(stream):
            from cwlib.fast.kernels.norms import add_and_norm
        for index, (block, (qkv, out, wide, narrow)) in enumerate(
            zip(vit.blocks, self.layers, strict=True)
        ):
            projected = linear(add_and_norm(stream, branch, block.norm1), *qkv)
            if index in blocks:
                kept.append(projected)
            if not features and len(kept) == len(blocks):
                return stream, kept
            branch = linear(_attend(projected, block.attn.num_heads), *out)
            del projected  # So that it is gone before the widest tensor is made.
            normed = add_and_norm(stream, branch, block.norm2).flatten(0, 1)
            branch = linear(widen(normed, *wide), *narrow).view_as(stream)
        return vit.norm(stream.add_(branch)), kept


def _add_and_norm(stream: Tensor, branch: Tensor, norm: nn.LayerNorm) -> Tensor:
    return norm(stream.add_(branch))


def _attend(projected: Tensor, heads: int) -> Tensor:
    queries, keys, values = projected.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    attend: Any = scaled_dot_product_attention
    # Without AMX, PyTorch's own is no faster in bfloat16 than in float32. Plain products are.
    if projected.is_cpu and projected.dtype == torch.bfloat16:
        attend = attend if torch.cpu.get_capabilities().get("amx_bf16") else tiled_attention
    return attend(queries, keys, values).transpose(1, 2).flatten(2)


def tiled_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    r""":math:`\mathrm{softmax}(q k^\top / \sqrt d)\,v` for (B, heads, N, d), in a CPU's cache."""
    batch, heads, tokens, width = queries.shape
    queries, keys, values = (
        x.contiguous().flatten(0, 1) for x in (queries * width**-0.5, centred(keys).mT, values)
    )
    result = torch.empty_like(values)
    for part in tiles.images(batch * heads, tokens * tokens, "cpu"):
        for rows in tiles.images(tokens, tokens, "cpu"):
            result[part, rows] = (queries[part, rows] @ keys[part]).softmax(dim=-1) @ values[part]
    return result.unflatten(0, (batch, heads))


def centred(keys: Tensor) -> Tensor:
    """(..., N, d) keys less their mean: the same softmax, from scores that round less."""
    return keys - keys.mean(dim=-2, keepdim=True)


def _widen(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.ops.aten.gelu_(linear(inputs, weight, bias))


def _widen_at_once(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    # CUDA's autocast leaves this operation alone.
    return torch._addmm_activation(bias, inputs.to(weight.dtype), weight.T, use_gelu=True)


def _cast(
    layer: nn.Linear, dtype: torch.dtype, scale: nn.Module | None = None
) -> tuple[Tensor, Tensor]:
    weight, bias = layer.weight.detach(), layer.bias.detach()
    if isinstance(scale, LayerScale):
        weight, bias = scale.gamma[:, None] * weight, scale.gamma * bias
    return weight.to(dtype), bias.to(dtype)
