"""A frozen vision transformer: pixels to patch features."""

import copy
import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from timm.models import VisionTransformer, load_state_dict
from torch import Tensor, nn

from cwlib.devices import Precision, autocast, choose_device, choose_dtype
from cwlib.errors import CwlibError
from cwlib.fast.vit import FusedViT, centred
from cwlib.settings import Settings

# Counted from the end, and chosen for DINOv2 on the tuning splits.
ATTENTION_BLOCKS = (-2, -1)
# Patches in one pass. A CPU is fastest while they fit its cache; on a GPU this bounds memory.
PASS_PATCHES = {"cpu": 1600, "cuda": 51_200}
# Checkpoints that timm lacks: the timm model of the same shape, and the file's address.
EXTRA = {
    "vit_small_patch8_224.dino_300ep": (
        "vit_small_patch8_224.dino",
        "https://dl.fbaipublicfiles.com/dino/dino_deitsmall8_300ep_pretrain/"
        "dino_deitsmall8_300ep_pretrain.pth",
    )
}

Pixels = np.ndarray | Tensor


class Backbone:
    """A pretrained timm ViT that accepts any multiple of its patch size.

    Args:
        name: A timm model name, such as ``"vit_small_patch16_224.dino"``, or
            ``"vit_small_patch8_224.dino_300ep"`` for the checkpoint that PEEKABOO loads.
        final_norm: Take the features after the final LayerNorm and not before it.
        colours: ``"signed"`` scales them to run from -1 to 1, whatever the ViT was trained on.
        weights: A local weights file, in timm's layout or as MoCo v3, MSN and MAE publish theirs.
            Without one, ``$CWLIB_WEIGHTS/<name>.safetensors`` is
            used if it exists, and otherwise timm downloads the weights.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        precision: ``"auto"``, ``"float32"`` or ``"bfloat16"``.
    """

    def __init__(
        self,
        name: str,
        *,
        final_norm: bool = False,
        colours: str = "backbone",
        weights: str | Path | None = None,
        device: str | torch.device = "auto",
        precision: Precision = "auto",
    ) -> None:
        self.name, self.final_norm, self.colours = name, final_norm, colours
        self.device = choose_device(device)
        self.dtype = choose_dtype(self.device, precision)
        self.vit = _pretrained(name, weights).eval().requires_grad_(False).to(self.device)
        if not final_norm:
            self.vit.norm = nn.Identity()
        self.patch: int = self.vit.patch_embed.patch_size[0]
        self.width: int = self.vit.embed_dim
        config = timm.data.resolve_model_data_config(self.vit)
        if colours == "signed":
            config = dict.fromkeys(("mean", "std"), (0.5, 0.5, 0.5))
        self.mean, self.std = 255 * torch.tensor([config["mean"], config["std"]]).to(self.device)

    @classmethod
    def of(cls, settings: Settings, given: "Backbone | None" = None, **options: Any) -> "Backbone":
        """The backbone that a recipe names. One that is ``given`` is checked against it."""
        wanted: dict[str, Any] = {"final_norm": settings.final_norm, "colours": settings.colours}
        if given is None:
            given = cls(settings.backbone, **wanted, **{"weights": settings.weights, **options})
        for name, value in {"name": settings.backbone, **wanted}.items():
            if getattr(given, name) != value:
                raise CwlibError(
                    f"The settings need a backbone with {name}={value!r}, "
                    f"not {getattr(given, name)!r}."
                )
        given.check(settings.train_size)
        return given

    def fit(self, side: int) -> int:
        """The nearest side that divides into patches."""
        return self.patch * max(1, round(side / self.patch))

    def check(self, *sides: int) -> None:
        """Refuse image sides that do not divide into patches."""
        if odd := [side for side in sides if side % self.patch]:
            raise CwlibError(f"{self.name} needs multiples of {self.patch} pixels, not {odd[0]}.")

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that decides the features: name, weights, layer and precision."""
        digest = hashlib.sha256(f"{self.name} {self.final_norm} {self.dtype}".encode())
        digest.update(b"signed" * (self.colours == "signed"))
        for tensor in self.vit.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:16]

    @cached_property
    def reference(self) -> "Backbone":
        """This backbone in float32 on a CPU, where every machine computes nearly the same."""
        twin, cpu = copy.copy(self), torch.device("cpu")
        twin.vit = self.vit if self.device == cpu else copy.deepcopy(self.vit).cpu()
        twin.mean, twin.std = self.mean.cpu(), self.std.cpu()
        twin.device, twin.dtype = cpu, torch.float32
        for name in ("fingerprint", "_fused"):
            vars(twin).pop(name, None)
        return twin

    @property
    def label(self) -> str:
        """The name and fingerprint, and the form of GELU if it is not the exact one."""
        tanh = self.device.type == "cuda" and self._fused and self._fused.tanh
        return f"{self.name}-{self.fingerprint}{'-tanh' if tanh else ''}"

    @torch.no_grad()
    def __call__(self, pixels: Pixels) -> Tensor:
        """(B, H, W, 3) uint8 pixels to (B, H / patch, W / patch, D) float32 features."""
        with autocast(self.device, self.dtype):
            parts = [self._grid(self._tokens(part)[0], pixels) for part in self._images(pixels)]
        return torch.cat(parts)

    def attend(self, pixels: np.ndarray) -> tuple[Tensor, Tensor]:
        """The ``features`` and ``attention`` of :meth:`look`."""
        seen = self.look(pixels, ("features", "attention"))
        return seen["features"], seen["attention"]

    @torch.no_grad()
    def look(self, pixels: Pixels, outputs: Sequence[str]) -> dict[str, Tensor]:
        """Any of these float32 ``outputs``, from one pass over (B, H, W, 3) uint8 pixels.

        - ``features``: (B, h, w, D), as from a call.
        - ``keys``: (B, h, w, D), the last block's attention keys, with its heads side by side.
        - ``heads``: (B, h, w, heads), the class token's attention in the last block, as a share
          of its attention to all tokens.
        - ``attention``: (B, 1 + N, N), among the N patches, averaged over heads, and scaled so
          that each row has a mean of 1. Row 0 is the class token's in the last block. The others
          are the patches', averaged over ``ATTENTION_BLOCKS``.
        - ``pixels``, on its own: the input, for which the ViT is not run.
        """
        if list(outputs) == ["pixels"]:
            return {"pixels": self._on_device(pixels).float()}
        if list(outputs) == ["features"]:
            return {"features": self(pixels)}
        parts = [self._look(part, "attention" in outputs) for part in self._images(pixels)]
        seen = {name: torch.cat([part[name] for part in parts]) for name in outputs}
        return {k: v if k == "attention" else self._grid(v, pixels) for k, v in seen.items()}

    def _look(self, images: Tensor, attention: bool) -> dict[str, Tensor]:
        blocks = ATTENTION_BLOCKS if attention else ATTENTION_BLOCKS[-1:]
        maps, skip = [], self.vit.num_prefix_tokens
        with autocast(self.device, self.dtype):
            tokens, projections = self._tokens(images, [len(self.vit.blocks) + n for n in blocks])
            for index, projected in zip(blocks, projections, strict=True):
                queries, keys = _heads(self.vit.blocks[index].attn, projected)
                if attention:
                    asking = torch.cat([queries[:, :, :1], queries[:, :, skip:]], 2)
                    maps.append(_mean_attention(asking, centred(keys[:, :, skip:])))
            heads = (keys @ queries[:, :, 0, :, None]).float().softmax(dim=2)
        seen = {"features": tokens, "keys": keys.permute(1, 2, 0, 3).flatten(2)}
        seen["heads"] = heads[..., 0].permute(1, 2, 0)
        if attention:
            mean = sum(maps[:-1], maps[-1]) / len(maps)
            seen["attention"] = torch.cat([maps[-1][:, :1], mean[:, 1:]], 1) * mean.shape[-1]
        return seen

    def _tokens(self, images: Tensor, blocks: Sequence[int] = ()) -> tuple[Tensor, list[Tensor]]:
        """(B, 3, H, W) images to (B, tokens, D) features, and the ``qkv`` of these ``blocks``."""
        if self._fused:
            return self._fused(images, blocks)
        if not blocks:
            return self.vit.forward_features(images), []
        # timm's annotation leaves out the prefix tokens.
        seen: Any = self.vit.forward_intermediates(
            images, [n - 1 for n in blocks], return_prefix_tokens=True, output_fmt="NLC"
        )
        layers: list[Any] = [self.vit.blocks[n] for n in blocks]
        inputs = (torch.cat([prefix, patches], 1) for patches, prefix in seen[1])
        return seen[0], [b.attn.qkv(b.norm1(x)) for b, x in zip(layers, inputs, strict=True)]

    @cached_property
    def _fused(self) -> FusedViT | None:
        return FusedViT(self.vit, self.dtype) if FusedViT.fits(self.vit) else None

    def _on_device(self, pixels: Pixels) -> Tensor:
        if isinstance(pixels, Tensor):
            return pixels.to(self.device, non_blocking=self.device.type == "cuda")
        return torch.tensor(pixels, device=self.device)

    def _images(self, pixels: Pixels) -> Iterator[Tensor]:
        _, height, width, _ = pixels.shape
        self.check(height, width)
        count = PASS_PATCHES[self.device.type] * self.patch**2 // (height * width)
        for part in self._on_device(pixels).split(max(count, 1)):
            yield ((part - self.mean) / self.std).permute(0, 3, 1, 2)

    def _grid(self, tokens: Tensor, pixels: Pixels) -> Tensor:
        patches = tokens[:, self.vit.num_prefix_tokens :].float()
        return patches.unflatten(1, (pixels.shape[1] // self.patch, -1))


def _heads(layer: Any, projected: Tensor) -> tuple[Tensor, Tensor]:
    """A block's scaled queries and its keys, both (heads, B, tokens, D / heads)."""
    queries, keys, _ = projected.unflatten(-1, (3, layer.num_heads, -1)).permute(2, 3, 0, 1, 4)
    return layer.q_norm(queries) * layer.scale, layer.k_norm(keys)


def _mean_attention(queries: Tensor, keys: Tensor) -> Tensor:
    total = torch.zeros(*queries.shape[1:3], keys.shape[2], device=keys.device)
    for query, key in zip(queries, keys, strict=True):
        total += (query @ key.mT).float().softmax(dim=-1)
    return total / len(keys)


def _published(path: str | Path) -> dict[str, Tensor]:
    """The encoder's tensors in a checkpoint. timm reads it without unpickling any code."""
    state = load_state_dict(str(path))
    state = state.get("target_encoder", state)  # MSN
    names = {k.removeprefix("module.").removeprefix("base_encoder."): v for k, v in state.items()}
    training_only = "head.", "fc.", "momentum_encoder.", "predictor.", "decoder", "mask_token"
    return {name: value for name, value in names.items() if not name.startswith(training_only)}


def _pretrained(name: str, weights: str | Path | None) -> VisionTransformer:
    model, url = EXTRA.get(name, (name, ""))
    if not (timm.is_model(model) and name.startswith(("vit_", "deit"))):
        raise CwlibError(f"{name!r} is not a timm ViT; try 'vit_small_patch16_224.dino'.")
    if not weights and (folder := os.environ.get("CWLIB_WEIGHTS")):
        local = Path(folder, f"{name}.safetensors")
        weights = local if local.exists() else None
    if weights and not Path(weights).is_file():
        raise CwlibError(f"The backbone's weights file {weights} is missing.")
    try:
        overlay: dict[str, Any] | None = {"url": url, "hf_hub_id": None} if url else None
        if weights:
            overlay = {"state_dict": _published(weights), "custom_load": False}
        vit = timm.create_model(
            model,
            pretrained=True,
            pretrained_cfg_overlay=overlay,
            num_classes=0,
            dynamic_img_size=True,
        )
    except Exception as error:  # The hub, the file readers and timm share no narrower type.
        cause = str(error).strip().partition("\n")[0][:200]
        advice = (
            f"save model.safetensors from https://huggingface.co/timm/{name} "
            f"as {name}.safetensors in a folder, and set CWLIB_WEIGHTS to that folder"
        )
        raise CwlibError(
            f"Cannot load the pretrained weights of {name} from {weights or url or 'the hub'} "
            f"({cause}). To use a local file, {'give it as weights' if url else advice}."
        ) from error
    if not isinstance(vit, VisionTransformer):
        raise CwlibError(f"{name!r} is not a plain ViT; try 'vit_small_patch16_224.dino'.")
    return vit
