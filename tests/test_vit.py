import numpy as np
import pytest
import timm
import torch
from torch.testing import assert_close

from cwlib.backbone import Backbone
from cwlib.devices import autocast
from cwlib.fast.vit import FusedViT
from cwlib.settings import DEFAULT


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-5), (torch.bfloat16, 0.01)])
@pytest.mark.parametrize("options", [{}, {"init_values": 0.5, "reg_tokens": 4, "pre_norm": True}])
def test_the_fused_vit_equals_timms(options, dtype, limit):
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
    fused, plain = (Backbone.of(DEFAULT, device="cpu", precision="float32") for _ in range(2))
    outputs = "features", "keys", "heads", "attention"
    ours = fused.look(pixels, outputs)
    monkeypatch.setattr(FusedViT, "fits", lambda _: False)
    monkeypatch.setattr(FusedViT, "__call__", None)
    assert_close(plain.look(pixels, outputs), ours, atol=1e-3, rtol=1e-3)
    assert_close(plain(pixels), ours["features"], atol=1e-3, rtol=1e-3)
