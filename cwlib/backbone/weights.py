"""Pretrained vision transformers, from the hub or from a file."""

import os
from pathlib import Path
from typing import Any, cast

import timm
import torch
from timm.models import VisionTransformer, is_model_in_modules, load_state_dict
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cwlib.errors import CwlibError

# How the name of a backbone starts that was given as a module.
MODULE = "module-"
# The modules of timm whose models are a VisionTransformer.
PLAIN = "vision_transformer", "vision_transformer_hybrid", "deit"
# Checkpoints that timm lacks: the timm model of the same shape, and the file's address.
EXTRA = {
    "vit_small_patch8_224.dino_300ep": (
        "vit_small_patch8_224.dino",
        "https://dl.fbaipublicfiles.com/dino/dino_deitsmall8_300ep_pretrain/"
        "dino_deitsmall8_300ep_pretrain.pth",
    )
}


class _Undrawn(TorchFunctionMode):
    """Layers start at zero. Drawing their weights takes longer than loading others over them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.init.kaiming_uniform_, Tensor.uniform_, Tensor.erfinv_):
            return nn.init.zeros_(args[0] if args else kwargs["tensor"])
        return func(*args, **kwargs or {})


def _published(path: str | Path) -> dict[str, Tensor]:
    """The encoder's tensors in a checkpoint. timm reads it without unpickling any code."""
    state = load_state_dict(str(path))
    state = state.get("target_encoder", state)  # MSN
    names = {k.removeprefix("module.").removeprefix("base_encoder."): v for k, v in state.items()}
    training_only = "head.", "fc.", "momentum_encoder.", "predictor.", "decoder", "mask_token"
    return {name: value for name, value in names.items() if not name.startswith(training_only)}


def pretrained(name: str, weights: str | Path | None) -> VisionTransformer:
    """The ViT of this name, with a file's ``weights`` or its own."""
    if name.startswith(MODULE):
        raise CwlibError(f"This model was trained on your own {name}; give that as backbone.")
    model, url = EXTRA.get(name, (name, ""))
    if not (is_model_in_modules(model, PLAIN) and name.startswith(("vit_", "deit"))):
        raise CwlibError(f"{name!r} is not a plain timm ViT; try 'vit_small_patch16_224.dino'.")
    if not weights and (folder := os.environ.get("CWLIB_WEIGHTS")):
        local = Path(folder, f"{name}.safetensors").expanduser()
        weights = local if local.exists() else None
    if weights and not (weights := Path(weights).expanduser()).is_file():
        raise CwlibError(f"The backbone's weights file {weights} is missing.")
    try:
        overlay: dict[str, Any] | None = {"url": url, "hf_hub_id": None} if url else None
        if weights:
            overlay = {"state_dict": _published(weights), "custom_load": False}
        options: dict[str, Any] = {"num_classes": 0, "dynamic_img_size": True}
        with _Undrawn(), torch.random.fork_rng(devices=[]):  # The tokens are still drawn.
            vit = timm.create_model(model, True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # The hub, the file readers and timm share no narrower type.
        cause = f"{type(error).__name__}: {' '.join(str(error).split()):.400}"
        advice = (
            f"save model.safetensors from https://huggingface.co/timm/{name} "
            f"as {name}.safetensors in a folder, and set CWLIB_WEIGHTS to that folder"
        )
        raise CwlibError(
            f"Cannot load the pretrained weights of {name} from {weights or url or 'the hub'} "
            f"({cause}). To use a local file, {'give it as weights' if url else advice}."
        ) from error
    return cast(VisionTransformer, vit)
