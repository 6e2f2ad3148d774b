"""The two changes to Cyclic Walks that the paper tries: a pixel decoder, and fine-tuning."""

import copy
import dataclasses

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, pixel_unshuffle
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from cwlib.backbone import Backbone
from cwlib.backbone.vit import grid, standardised
from cwlib.baselines.layers import Positions, TransformerDecoder, channels_first
from cwlib.cyclic_walks import CyclicWalks
from cwlib.method import Source

# The decoder paints this many pixels along a patch, as for ViT-S/8, whatever the backbone.
PAINTED = 8


class Reconstructing(CyclicWalks, name="walks+pixels", replayable=True):
    """Section 5.4: the walks' loss, plus the squared error of a transformer's pixels.

    The paper gives neither the decoder's shape nor the weight. This one has two blocks, reads
    only the slots and the positions, and has a weight of 1.
    """

    def build(self) -> None:
        super().build()
        width = 2 * self.settings.channels
        self.narrow, self.positions = nn.Linear(self.width, width), Positions(28, width)
        self.decoder = TransformerDecoder(width, depth=2)
        self.paint = nn.Linear(width, 3 * PAINTED**2)

    def sources(self, rng: np.random.Generator, patch: int) -> list[Source]:
        view = self.view(rng)
        small = dataclasses.replace(view, size=view.size // patch * PAINTED)
        return [(view, ("features",)), (small, ("pixels",))]

    def loss(self, *inputs: Tensor, generator: torch.Generator | None = None) -> Tensor:  # type: ignore[override]
        features, pixels = inputs
        walked, slots = self.loss_and_slots(features, generator)
        queries = self.positions(*features.shape[1:3]).expand(len(slots), -1, -1)
        painted = self.paint(self.decoder(queries, self.narrow(slots))[0])
        patches = pixel_unshuffle(channels_first(pixels), PAINTED).flatten(2).mT
        return walked + mse_loss(painted, patches)


class FineTuned(CyclicWalks, name="walks+backbone", replayable=True):
    """Table A1: the backbone learns too. ``loss`` and ``masks`` take (B, H, W, 3) pixels."""

    reads = "pixels"
    tolerance = 1e-3  # Its losses differ by 2e-4 between instruction sets, and others' by 2e-6.
    averaged: Tensor
    colours: Tensor

    def build(self) -> None:
        super().build()
        backbone = Backbone.of(self.settings, device="cpu")
        self.vit = backbone.vit.requires_grad_(True)
        self.register_buffer("colours", torch.stack([backbone.mean, backbone.std]))
        start = parameters_to_vector(self.parameters()).detach()
        self.register_buffer("averaged", start if self.settings.ema else torch.zeros(0))

    def features(self, pixels: Tensor) -> Tensor:
        """(B, h, w, D), with gradients."""
        tokens = self.vit.forward_features(standardised(pixels, *self.colours))
        return grid(self.vit, tokens, pixels.shape[1] // self.vit.patch_embed.patch_size[0])

    def frozen(self, backbone: Backbone) -> tuple[CyclicWalks, Backbone]:
        head = CyclicWalks(self.settings, self.width)
        head.restore({name: self.state_dict()[name] for name in head.state_dict()})
        vit = copy.deepcopy(self.vit).requires_grad_(False).to(backbone.device)
        return head, backbone.holding(vit, backbone.device, backbone.dtype)

    def loss(self, features: Tensor, generator: torch.Generator | None = None) -> Tensor:  # type: ignore[override]
        return super().loss(self.features(features), generator)

    @torch.no_grad()
    def masks(self, features: Tensor) -> Tensor:
        return super().masks(self.features(features))

    def rate(self, name: str) -> float:
        return self.settings.backbone_rate if name.startswith("vit.") else 1.0

    @torch.no_grad()
    def after_step(self) -> None:
        if self.settings.ema:
            self.averaged.lerp_(parameters_to_vector(self.parameters()), 1 - self.settings.ema)

    def after_training(self) -> None:
        if self.settings.ema:
            vector_to_parameters(self.averaged.clone(), self.parameters())
