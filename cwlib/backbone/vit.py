"""A frozen network: pixels to patch features, and a ViT's keys and attention."""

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
from torch import Tensor, nn

from cwlib.backbone.fused import FusedViT, centred
from cwlib.backbone.weights import MODULE, pretrained
from cwlib.errors import CwlibError, expect
from cwlib.runtime.devices import Precision, autocast, choose_device, choose_dtype, no_autocast
from cwlib.settings import Settings

# Counted from the end, and chosen for DINOv2 on the tuning splits.
ATTENTION_BLOCKS = (-2, -1)
# Patches in one pass. A CPU is fastest while they fit its cache; on a GPU this bounds memory.
PASS_PATCHES = {"cpu": 1600, "cuda": 51_200}

Pixels = np.ndarray | Tensor


class Backbone:
    """A pretrained timm ViT, or a module of your own, for any multiple of its patch size.

    Args:
        name: A timm model name, such as ``"vit_small_patch16_224.dino"``, or
            ``"vit_small_patch8_224.dino_300ep"`` for the checkpoint that PEEKABOO loads. Or any
            module that maps (B, 3, H, W) standardised images to a (B, D, h, w) grid, or to a list
            that ends in one. It is copied, and gives only ``features``.
        final_norm: Take the features after the final LayerNorm and not before it.
        colours: ``"signed"`` scales them to run from -1 to 1, whatever the ViT was trained on.
        weights: A local weights file, in timm's layout or as MoCo v3, MSN and MAE publish theirs.
            Without one, ``$CWLIB_WEIGHTS/<name>.safetensors`` is
            used if it exists, and otherwise timm downloads the weights.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        precision: ``"auto"``, ``"float32"`` or ``"bfloat16"``.
    """

    vit: Any
    patch: int
    width: int

    def __init__(
        self,
        name: str | nn.Module,
        *,
        final_norm: bool = False,
        colours: str = "backbone",
        weights: str | Path | None = None,
        device: str | torch.device = "auto",
        precision: Precision = "auto",
    ) -> None:
        expect("backbone", name, str | nn.Module, "a timm model's name or a module")
        expect("weights", weights or "", str | os.PathLike, "a path")
        self.final_norm, self.colours = final_norm, colours
        self.device = choose_device(device)
        self.dtype = choose_dtype(self.device, precision)
        vit: Any = (
            pretrained(name, weights) if isinstance(name, str) else copy.deepcopy(name).float()
        )
        self.vit = vit.eval().requires_grad_(False).to(self.device)
        config = timm.data.resolve_model_data_config(self.vit)
        if colours == "signed":
            config = dict.fromkeys(("mean", "std"), (0.5, 0.5, 0.5))
        self.mean, self.std = 255 * torch.tensor([config["mean"], config["std"]]).to(self.device)
        self.attends = isinstance(name, str)
        if isinstance(name, str):
            self.name, self.width = name, self.vit.embed_dim
            self.patch = self.vit.patch_embed.patch_size[0]
            self.vit.norm = self.vit.norm if final_norm else nn.Identity()
        else:
            self.name = f"{MODULE}{type(name).__name__}-{self._digest('')[:8]}"
            self.patch, self.width = self._measure()

    @classmethod
    def of(
        cls, settings: Settings, given: "Backbone | nn.Module | None" = None, **options: Any
    ) -> "Backbone":
        """The backbone that a recipe names. One that is ``given`` is checked against it."""
        expect("settings", settings, Settings, "Settings, as from cwlib.preset")
        expect("backbone", given, Backbone | nn.Module | None, "a Backbone or a module")
        wanted: dict[str, Any] = {"final_norm": settings.final_norm, "colours": settings.colours}
        if not isinstance(given, Backbone):
            name = settings.backbone if given is None else given
            given = cls(name, **wanted, **{"weights": settings.weights, **options})
        for key, value in {"name": settings.backbone, **wanted}.items():
            if getattr(given, key) != value:
                raise CwlibError(
                    f"The settings need a backbone with {key}={value!r}, "
                    f"not {getattr(given, key)!r}."
                )
        given.check(settings.train_size)
        return given

    def holding(self, vit: nn.Module, device: torch.device, dtype: torch.dtype) -> "Backbone":
        """This backbone with another network of the same shape, which is on ``device``."""
        twin = copy.copy(self)
        twin.vit, twin.device, twin.dtype = vit, device, dtype
        twin.mean, twin.std = self.mean.to(device), self.std.to(device)
        for name in ("fingerprint", "reference", "_fused"):
            vars(twin).pop(name, None)
        return twin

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
        signed = "signed" * (self.colours == "signed")
        return self._digest(f"{self.name} {self.final_norm} {self.dtype}{signed}")

    @cached_property
    def reference(self) -> "Backbone":
        """This backbone in float32 on a CPU, where every machine computes nearly the same."""
        vit = self.vit if self.device.type == "cpu" else copy.deepcopy(self.vit).cpu()
        return self.holding(vit, torch.device("cpu"), torch.float32)

    @property
    def label(self) -> str:
        """The name and fingerprint, and the form of GELU if it is not the exact one."""
        tanh = self.device.type == "cuda" and self._fused and self._fused.tanh
        return f"{self.name}-{self.fingerprint}{'-tanh' if tanh else ''}"

    @torch.no_grad()
    def __call__(self, pixels: Pixels) -> Tensor:
        """(B, H, W, 3) uint8 pixels to (B, H / patch, W / patch, D) float32 features."""
        with autocast(self.device, self.dtype):
            return torch.cat([self._features(part) for part in self._images(pixels)])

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
        if not self.attends:
            raise CwlibError(f"This needs a ViT's keys or attention, which {self.name} lacks.")
        parts = [self._look(part, outputs) for part in self._images(pixels)]
        seen = {name: torch.cat([part[name] for part in parts]) for name in outputs}
        rows = pixels.shape[1] // self.patch
        return {k: v if k == "attention" else grid(self.vit, v, rows) for k, v in seen.items()}

    def _digest(self, text: str) -> str:
        digest = hashlib.sha256(text.encode())
        for tensor in self.vit.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:16]

    @torch.no_grad()
    def _measure(self) -> tuple[int, int]:
        """A module's pixels along a patch, and its width."""
        side = 448  # The usual strides all divide it.
        try:
            with no_autocast():
                _, rows, columns, width = self._features(
                    self.mean.new_zeros(1, 3, side, side)
                ).shape
        except Exception as error:  # It is the caller's code.
            raise CwlibError(
                f"The backbone must map (B, 3, H, W) to (B, D, h, w): {error}"
            ) from error
        if rows != columns or side % rows:
            raise CwlibError(
                f"The backbone must map (B, 3, H, W) to (B, D, h, w) with a whole stride, but "
                f"{side} pixels gave h = {rows} and w = {columns}."
            )
        return side // rows, width

    def _features(self, images: Tensor) -> Tensor:
        if self.attends:
            return grid(self.vit, self._tokens(images)[0], images.shape[2] // self.patch)
        found = self.vit(images)
        return (found[-1] if isinstance(found, list | tuple) else found).permute(0, 2, 3, 1).float()

    def _look(self, images: Tensor, outputs: Sequence[str]) -> dict[str, Tensor]:
        attention = "attention" in outputs
        blocks = ATTENTION_BLOCKS if attention else ATTENTION_BLOCKS[-1:]
        maps, skip = [], self.vit.num_prefix_tokens
        with autocast(self.device, self.dtype):
            numbers = [len(self.vit.blocks) + n for n in blocks]
            tokens, projections = self._tokens(images, numbers, "features" in outputs)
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

    def _tokens(
        self, images: Tensor, blocks: Sequence[int] = (), features: bool = True
    ) -> tuple[Tensor, list[Tensor]]:
        """(B, tokens, D) features of images, if wanted, and the ``qkv`` of these ``blocks``."""
        if self._fused:
            return self._fused(images, blocks, features)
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
        return FusedViT(self.vit, self.dtype) if self.attends and FusedViT.fits(self.vit) else None

    def _on_device(self, pixels: Pixels) -> Tensor:
        check_pixels(pixels)
        if isinstance(pixels, Tensor):
            return pixels.to(self.device, non_blocking=self.device.type == "cuda")
        return torch.tensor(pixels, device=self.device)

    def _images(self, pixels: Pixels) -> Iterator[Tensor]:
        pixels = self._on_device(pixels)
        _, height, width, _ = pixels.shape
        self.check(height, width)
        count = PASS_PATCHES[self.device.type] * self.patch**2 // (height * width)
        return (standardised(part, self.mean, self.std) for part in pixels.split(max(count, 1)))


def check_pixels(pixels: Pixels) -> None:
    """Refuse all but (B, H, W, 3) uint8. Floats could run to 1 or to 255."""
    expect("pixels", pixels, Pixels, "an array or a tensor")
    shape, kind = tuple(pixels.shape), str(pixels.dtype).removeprefix("torch.")
    if kind != "uint8" or shape[3:] != (3,) or 0 in shape:
        raise CwlibError(f"pixels must be (B, H, W, 3) uint8, not {shape} {kind}.")


def standardised(pixels: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """(B, H, W, 3) pixels from 0 to 255, to the (B, 3, H, W) images that a network takes."""
    return ((pixels - mean) / std).permute(0, 3, 1, 2)


def grid(vit: Any, tokens: Tensor, rows: int) -> Tensor:
    """A ViT's (B, tokens, D) output to (B, rows, w, D) in float32, without its other tokens."""
    return tokens[:, vit.num_prefix_tokens :].float().unflatten(1, (rows, -1))


def _heads(layer: Any, projected: Tensor) -> tuple[Tensor, Tensor]:
    """A block's scaled queries and its keys, both (heads, B, tokens, D / heads)."""
    queries, keys, _ = projected.unflatten(-1, (3, layer.num_heads, -1)).permute(2, 3, 0, 1, 4)
    return layer.q_norm(queries) * layer.scale, layer.k_norm(keys)


def _mean_attention(queries: Tensor, keys: Tensor) -> Tensor:
    total = torch.zeros(*queries.shape[1:3], keys.shape[2], device=keys.device)
    for query, key in zip(queries, keys, strict=True):
        total += (query @ key.mT).float().softmax(dim=-1)
    return total / len(keys)
