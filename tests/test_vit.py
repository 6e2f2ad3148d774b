import numpy as np
import pytest
import timm
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

from cwlib.backbone import Backbone
from cwlib.backbone.fused import FusedViT, _widen_at_once, tiled_attention
from cwlib.fast import tiles
from cwlib.runtime.devices import autocast
from cwlib.settings import GROUPING


@pytest.mark.parametrize("entries", [1, 100, 1500, 10**6])  # Of rows, then of heads, then one tile.
def test_tiled_attention_equals_pytorchs(entries, monkeypatch):
    monkeypatch.setitem(tiles.ENTRIES, "cpu", entries)
    inputs = torch.randn(2, 19, 3, 3, 12, dtype=torch.float64).permute(2, 0, 3, 1, 4)
    assert_close(tiled_attention(*inputs), scaled_dot_product_attention(*inputs))


def test_large_scores_survive_bfloat16():
    """DINOv2's keys share an offset that takes scores into the hundreds."""
    queries, keys, values = torch.randn(3, 1, 2, 50, 64)
    inputs = [x.bfloat16() for x in (queries, keys + 30 * torch.randn(64), values)]
    exact = scaled_dot_product_attention(*(x.double() for x in inputs))
    assert (tiled_attention(*inputs) - exact).norm() < 0.01 * exact.norm()


@pytest.mark.parametrize(
    ("dtype", "amx", "limit"),
    [(torch.float32, False, 1e-5), (torch.bfloat16, False, 0.01), (torch.bfloat16, True, 0.01)],
)
@pytest.mark.parametrize("options", [{}, {"init_values": 0.5, "reg_tokens": 4, "pre_norm": True}])
def test_the_fused_vit_equals_timms(options, dtype, amx, limit, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": amx})
    vit = timm.models.VisionTransformer(40, 8, embed_dim=48, depth=3, num_heads=3, **options)
    for parameter in vit.requires_grad_(False).eval().parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    assert FusedViT.fits(vit)
    images, caught = torch.randn(2, 3, 40, 40), []
    with autocast(images.device, dtype):
        tokens, (projected,) = FusedViT(vit, dtype)(images, [1])
    vit.blocks[1].attn.qkv.register_forward_hook(lambda *io: caught.append(io[2]))
    for ours, exact in zip(
        (tokens, projected), (vit.forward_features(images), *caught), strict=True
    ):
        assert (ours - exact).norm() < limit * exact.norm()


@pytest.mark.parametrize(
    "options",
    [
        {"qk_norm": True},
        {"qkv_bias": False},
        {"act_layer": "quick_gelu"},
        {"act_layer": "gelu_tanh"},
        {"norm_layer": "rmsnorm"},
        {"mlp_layer": timm.layers.SwiGLUPacked},
    ],
)
def test_other_blocks_are_left_to_timm(options):
    vit = timm.models.VisionTransformer(16, 8, embed_dim=16, depth=1, num_heads=2, **options)
    assert not FusedViT.fits(vit)


def test_every_output_is_the_same_through_timm(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 42, 70, 3), dtype=np.uint8)
    fused, plain = (Backbone.of(GROUPING, device="cpu", precision="float32") for _ in range(2))
    outputs = "features", "keys", "heads", "attention"
    ours = fused.look(pixels, outputs)
    for name in outputs[1:]:  # Without the features, the pass stops early.
        assert torch.equal(fused.look(pixels, [name])[name], ours[name])
    monkeypatch.setattr(FusedViT, "fits", lambda _: False)
    monkeypatch.setattr(FusedViT, "__call__", None)
    assert_close(plain.look(pixels, outputs), ours, atol=1e-3, rtol=1e-3)
    assert_close(plain(pixels), ours["features"], atol=1e-3, rtol=1e-3)


def test_the_joined_gelu_takes_a_norms_float32_without_autocast():
    inputs, weight, bias = (
        torch.randn(3, 5),
        torch.randn(7, 5).bfloat16(),
        torch.randn(7).bfloat16(),
    )
    exact = torch.nn.functional.gelu(inputs @ weight.float().T + bias)
    assert (_widen_at_once(inputs, weight, bias) - exact).norm() < 0.02 * exact.norm()
