import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from cwlib.backbone import Backbone
from cwlib.errors import CwlibError
from cwlib.runtime.devices import choose_device, choose_dtype
from cwlib.settings import preset

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 48, 80, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def reference(backbone):
    return timm.create_model(backbone.name, pretrained=True, dynamic_img_size=True).eval()


@pytest.mark.parametrize("final_norm", [False, True])
def test_features_match_timm_at_any_size(backbone, reference, final_norm):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    images = ((torch.tensor(PIXELS) / 255 - mean) / std).permute(0, 3, 1, 2)
    (expected,) = reference.forward_intermediates(
        images, indices=1, norm=final_norm, intermediates_only=True
    )
    ours = Backbone(backbone.name, final_norm=final_norm, device="cpu", precision="float32")
    assert_close(ours(PIXELS), expected.permute(0, 2, 3, 1), atol=1e-3, rtol=1e-3)
    assert (ours.fingerprint == backbone.fingerprint) != final_norm


def test_local_weights_are_used_and_change_the_fingerprint(
    backbone, reference, tmp_path, monkeypatch
):
    state = reference.state_dict() | {"cls_token": torch.ones(1, 1, 384)}
    save_file(state, tmp_path / f"{backbone.name}.safetensors")
    monkeypatch.setenv("CWLIB_WEIGHTS", str(tmp_path))
    local = Backbone(backbone.name, device="cpu", precision="float32")
    assert local.vit.cls_token.eq(1).all()
    assert local.fingerprint != backbone.fingerprint


def test_incomplete_weights_stop_the_run(backbone, reference, tmp_path):
    state = reference.state_dict()
    del state["blocks.3.mlp.fc1.weight"]
    save_file(state, path := tmp_path / "partial.safetensors")
    with pytest.raises(CwlibError, match="CWLIB_WEIGHTS"):
        Backbone(backbone.name, weights=path)


def test_no_network_and_no_weights_says_how_to_supply_them(backbone, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "CWLIB_WEIGHTS": ""}
    code = f"from cwlib.backbone import Backbone; Backbone({backbone.name!r})"
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | offline, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "set CWLIB_WEIGHTS" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", ["resnet18", "vit_tiny_typo", "vit_small_patch16_224.typo"])
def test_unknown_backbones_are_refused(name):
    with pytest.raises(CwlibError, match=name):
        Backbone(name)


@pytest.mark.parametrize("name", ["vit_small_patch16_dinov3", "vit_relpos_small_patch16_224"])
def test_another_kind_of_vit_is_refused_as_that(name):
    with pytest.raises(CwlibError, match="not a plain timm ViT"):
        Backbone(name)


def test_peekaboos_checkpoint_is_dinos_300_epoch_file(tmp_path, monkeypatch):
    state = timm.create_model("vit_small_patch8_224", num_classes=0).state_dict()
    (folder := tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(state, folder / "dino_deitsmall8_300ep_pretrain.pth")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    loaded = Backbone.of(preset("peekaboo"), device="cpu").vit
    assert torch.equal(loaded.blocks[3].mlp.fc1.weight, state["blocks.3.mlp.fc1.weight"])


def test_signed_colours_run_from_minus_one_to_one(backbone, reference):
    signed = Backbone(backbone.name, colours="signed", device="cpu", precision="float32")
    images = (torch.tensor(PIXELS) / 127.5 - 1).permute(0, 3, 1, 2)
    (expected,) = reference.forward_intermediates(images, indices=1, intermediates_only=True)
    assert_close(signed(PIXELS), expected.permute(0, 2, 3, 1), atol=1e-4, rtol=1e-4)
    assert signed.fingerprint != backbone.fingerprint


def test_a_backbone_must_fit_the_settings(backbone, tiny):
    with pytest.raises(CwlibError, match="multiples of 16"):
        Backbone.of(tiny.replace(train_size=50), backbone)
    with pytest.raises(CwlibError, match="final_norm=True"):
        Backbone.of(tiny.replace(final_norm=True), backbone)


@pytest.mark.parametrize("name", ["cuda:99", "gpu", "cuda:x"])
def test_absent_devices_are_refused(name):
    with pytest.raises(CwlibError, match=name):
        choose_device(name)


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_bfloat16_is_chosen_only_where_it_is_native(native, dtype, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8 if native else 7, 5))
    assert choose_dtype(torch.device("cpu")) == choose_dtype(torch.device("cuda")) == dtype


@pytest.mark.parametrize(
    ("key", "prefix", "extra"),
    [
        ("state_dict", "module.base_encoder.", "module.momentum_encoder.cls_token"),
        ("target_encoder", "module.", "module.fc.fc1.weight"),
        ("model", "", "decoder_embed.weight"),
    ],
    ids=["MoCo v3", "MSN", "MAE"],
)
def test_published_checkpoints_load(backbone, tmp_path, key, prefix, extra):
    state = backbone.vit.state_dict() | {
        "norm.weight": torch.ones(384),
        "norm.bias": torch.ones(384),
    }
    state = {prefix + name: 2 * value for name, value in state.items()} | {extra: torch.ones(1)}
    torch.save({key: state, "epoch": 3}, file := tmp_path / "checkpoint.pth.tar")
    loaded = Backbone.of(preset("paper", backbone=backbone.name, weights=str(file)), device="cpu")
    assert torch.equal(loaded.vit.cls_token, 2 * backbone.vit.cls_token)


def test_keys_and_heads_are_those_of_the_last_block(backbone):
    pixels = np.random.default_rng(0).integers(0, 255, (1, 32, 48, 3), np.uint8)
    caught = []
    hook = backbone.vit.blocks[-1].attn.qkv.register_forward_hook(lambda *io: caught.append(io[2]))
    images = (torch.tensor(pixels) - backbone.mean) / backbone.std
    backbone.vit.forward_features(images.permute(0, 3, 1, 2))
    hook.remove()
    queries, keys, _ = caught[0][0].split(384, dim=-1)
    seen = backbone.look(pixels, ["keys", "heads"])
    torch.testing.assert_close(seen["keys"].flatten(0, 2), keys[1:])
    attention = ((queries[0] * keys).view(7, 6, 64).sum(dim=-1) / 8).softmax(dim=0)
    torch.testing.assert_close(seen["heads"].flatten(0, 2), attention[1:])
