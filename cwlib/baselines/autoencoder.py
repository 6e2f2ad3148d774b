"""Slot Attention (Locatello et al., 2020), which rebuilds the pixels with a broadcast decoder."""

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from cwlib.baselines.layers import Ramps, channels_first, convolutional_encoder
from cwlib.errors import CwlibError
from cwlib.slot_method import SlotMethod


class SlotAutoencoder(SlotMethod, name="slot-attention", replayable=True):
    """Each slot paints a whole image and its opacity. Methods take (B, H, W, 3) pixels."""

    reads = "pixels"

    def build(self) -> None:
        if self.settings.size % 8 or self.settings.train_size % 8:
            raise CwlibError("Slot Attention needs images whose sides are multiples of 8.")
        channels = self.settings.channels
        self.encoder = convolutional_encoder(channels, channels)
        self.build_slots(channels)
        layers: list[nn.Module] = [Ramps(channels)]
        for _ in range(3):
            layers += [nn.ConvTranspose2d(channels, channels, 5, 2, 2, 1), nn.ReLU()]
        self.decoder = nn.Sequential(*layers, nn.Conv2d(channels, 4, 3, padding=1))

    def forward(
        self, pixels: Tensor, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """The (B, 3, H, W) reconstruction and the (B, K, H, W) opacities."""
        slots = self.slots(self.encoder(channels_first(pixels)).flatten(2).mT, generator)
        height, width = pixels.shape[1] // 8, pixels.shape[2] // 8
        canvas = slots.flatten(0, 1)[..., None, None].expand(-1, -1, height, width)
        painted = self.decoder(canvas).unflatten(0, slots.shape[:2])
        opacity = painted[:, :, 3:].softmax(dim=1)
        return (opacity * painted[:, :, :3]).sum(dim=1), opacity[:, :, 0]

    def loss(self, pixels: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The mean squared error of the pixels."""
        return mse_loss(self(pixels, generator)[0], channels_first(pixels))

    @torch.no_grad()
    def masks(self, pixels: Tensor) -> Tensor:
        """(B, K, H, W)."""
        return self(pixels)[1]
