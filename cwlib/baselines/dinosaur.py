"""DINOSAUR (Seitzer et al., 2023), which rebuilds the frozen features from the slots."""

from collections.abc import Iterable
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from cwlib.baselines.layers import Positions, TransformerDecoder, shifted
from cwlib.method import Chunk, uniform
from cwlib.slot_method import SlotMethod

HIDDEN = 1024


class Dinosaur(SlotMethod, name="dinosaur", replayable=True):
    """A transformer predicts each patch's feature from the slots and the patches before it."""

    def build(self) -> None:
        width = self.width
        self.build_slots(width)
        self.start = nn.Parameter(torch.zeros(width))
        self.embed = nn.Sequential(nn.Linear(width, width, bias=False), nn.LayerNorm(width))
        self.decoder = TransformerDecoder(width)

    @torch.no_grad()
    def prepare(self, epoch: Iterable[Chunk]) -> None:
        # DINO's features are a fifth as large as a LayerNorm's output, whose gain would otherwise
        # take thousands of steps to shrink.
        first = next(chunks := iter(epoch))
        super().prepare(chain([first], chunks))
        self.decoder.norm.weight.fill_(self.parts(first[0]).std())

    def forward(
        self, parts: Tensor, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """(B, N, D) parts to their reconstruction, and the decoder's (B, K, N) attention."""
        return self.decoder(shifted(self.embed(parts), self.start), self.slots(parts, generator))

    def loss(self, features: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The mean squared error of (B, h, w, D) features."""
        parts = self.parts(features)
        return mse_loss(self(parts, generator)[0], parts)

    @torch.no_grad()
    def masks(self, features: Tensor) -> Tensor:
        """(B, K, h, w)."""
        return self(self.parts(features))[1].unflatten(2, features.shape[1:3])


class DinosaurMlp(SlotMethod, name="dinosaur-mlp", replayable=True):
    """An MLP gives each slot's feature and opacity at each position."""

    def build(self) -> None:
        self.build_slots(self.width)
        self.positions = Positions(28, self.width)
        self.first = nn.Linear(self.width, HIDDEN)
        hidden = [layer for _ in range(2) for layer in (nn.ReLU(), nn.Linear(HIDDEN, HIDDEN))]
        self.rest = nn.Sequential(*hidden, nn.ReLU(), nn.Linear(HIDDEN, self.width + 1))
        # From small noise, a short run learns little more than rows, and its masks are stripes.
        self.positions.start_as_waves()

    def forward(self, slots: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """(B, K, D) slots and (N, D) positions to (B, N, D) features and (B, K, N) opacities."""
        # The first layer is linear, so slots and positions can pass through it apart.
        painted = self.rest(self.first(slots)[:, :, None] + positions @ self.first.weight.T)
        opacity = painted[..., -1:].softmax(dim=1)
        return (opacity * painted[..., :-1]).sum(dim=1), opacity[..., 0]

    def loss(self, features: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The mean squared error of (B, h, w, D) features, at ``patches`` random positions."""
        parts = self.parts(features)
        order = uniform(parts.shape[1:2], generator, parts).argsort()
        chosen = order[: self.settings.patches or None]
        positions = self.positions(*features.shape[1:3])[chosen]
        return mse_loss(self(self.slots(parts, generator), positions)[0], parts[:, chosen])

    @torch.no_grad()
    def masks(self, features: Tensor) -> Tensor:
        """(B, K, h, w)."""
        grid = features.shape[1:3]
        return self(self.slots(self.parts(features)), self.positions(*grid))[1].unflatten(2, grid)
