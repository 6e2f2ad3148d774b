"""A frozen ViT's blocks in seven launches each, with nothing for ``torch.compile`` to do."""

from collections.abc import Sequence
from typing import Any

import torch
from timm.layers import Attention, LayerScale, Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from cwlib.kernels import product_dtype
from cwlib.kernels.norms import add_and_norm


class FusedViT:
    """Runs a timm ViT that :meth:`fits`, from copies of its matrices in the products' format.

    The residual stream stays in float32. GELU rides on a matrix product, in its tanh form, which
    is within 0.0005 of the exact one.
    """

    def __init__(self, vit: Any) -> None:
        self.vit = vit
        self.layers = [
            [
                _copy(b.attn.qkv),
                _copy(b.attn.proj, b.ls1),
                _copy(b.mlp.fc1),
                _copy(b.mlp.fc2, b.ls2),
            ]
            for b in vit.blocks
        ]

    @staticmethod
    def fits(vit: Any) -> bool:
        """Whether every block is the classic one, as in DINO, DINOv2, MAE, MSN and MoCo v3."""
        return all(
            [type(block), type(block.attn), type(block.mlp)] == [Block, Attention, Mlp]
            and isinstance(block.mlp.act, nn.GELU)
            and all(isinstance(norm, nn.LayerNorm) for norm in (block.norm1, block.norm2))
            # Any other norm or gate inside the block would add to these.
            and sum(isinstance(m, nn.Linear) or "Norm" in type(m).__name__ for m in block.modules())
            == 6
            and all(m.bias is not None for m in block.modules() if hasattr(m, "bias"))
            for block in vit.blocks
        )

    def __call__(self, images: Tensor, blocks: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
        """(B, 3, H, W) images to (B, tokens, D) features, and the inputs of these ``blocks``."""
        vit, inputs = self.vit, []
        stream = vit.norm_pre(vit._pos_embed(vit.patch_embed(images))).float().contiguous()
        branch = torch.zeros_like(stream, dtype=product_dtype(stream))
        for index, (block, (qkv, out, widen, narrow)) in enumerate(
            zip(vit.blocks, self.layers, strict=True)
        ):
            normed = add_and_norm(stream, branch, block.norm1)
            if index in blocks:
                inputs.append(stream.clone())
            branch = linear(_attend(linear(normed, *qkv), block.attn.num_heads), *out)
            normed = add_and_norm(stream, branch, block.norm2).flatten(0, 1)
            branch = linear(_linear_gelu(normed, *widen), *narrow).view_as(stream)
        return vit.norm(stream.add_(branch)), inputs


def _attend(projected: Tensor, heads: int) -> Tensor:
    queries, keys, values = projected.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)


def _linear_gelu(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch._addmm_activation(bias, inputs, weight.T, use_gelu=True)


def _copy(layer: nn.Linear, scale: nn.Module | None = None) -> tuple[Tensor, Tensor]:
    gain = scale.gamma if isinstance(scale, LayerScale) else torch.ones_like(layer.bias)
    dtype = product_dtype(layer.weight)
    return (gain[:, None] * layer.weight).to(dtype), (gain * layer.bias).to(dtype)
