"""The encoders and decoders that the reconstructing methods share."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, scaled_dot_product_attention

from cwlib.method import uniform

Drop = Callable[..., Tensor]


class Positions(nn.Module):
    """One learned vector for each cell of a square grid, interpolated to any other grid."""

    def __init__(self, side: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.02 * torch.randn(1, width, side, side))

    @torch.no_grad()
    def start_as_waves(self) -> None:
        """Make each channel a random plane wave, of about one cycle across the grid."""
        _, width, side, _ = self.table.shape
        along = (torch.arange(side) + 0.5) / side
        cycles = torch.cartesian_prod(along, along) @ torch.randn(2, width) + torch.rand(width)
        self.table.copy_((2 * math.pi * cycles).cos().T.reshape_as(self.table))

    def forward(self, height: int, width: int) -> Tensor:
        """(height * width, D)."""
        return interpolate(self.table, (height, width), mode="bilinear")[0].flatten(1).T


class Ramps(nn.Module):
    """Adds a linear map of each cell's distances to the four borders, to (B, C, h, w) maps."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(4, channels, 1)

    def forward(self, maps: Tensor) -> Tensor:
        sides = (torch.linspace(0, 1, side, device=maps.device) for side in maps.shape[2:])
        ramps = torch.stack(torch.meshgrid(*sides, indexing="ij"))
        return maps + self.project(torch.cat([ramps, 1 - ramps])[None])


def convolutional_encoder(channels: int, width: int) -> nn.Sequential:
    """(B, 3, H, W) images to (B, width, H / 4, W / 4) features that know their position."""
    layers: list[nn.Module] = []
    for before, stride in ((3, 2), (channels, 2), (channels, 1)):
        layers += [nn.Conv2d(before, channels, 5, stride, padding=2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(channels, width, 5, padding=2), Ramps(width))


def dropout(chance: float, generator: torch.Generator | None) -> Drop:
    """Dropout that draws from ``generator``, so that a run resumes exactly. None drops nothing.

    The result takes a tensor, and the number of its last axes that share one draw.
    """

    def drop(values: Tensor, shared: int = 0) -> Tensor:
        if generator is None or not chance:
            return values
        shape = values.shape[: values.ndim - shared] + (1,) * shared
        return values * (uniform(shape, generator, values) >= chance) / (1 - chance)

    return drop


class TransformerDecoder(nn.Module):
    """Blocks in which tokens attend to those before them, and then to the slots."""

    def __init__(self, width: int, depth: int = 4, heads: int = 4) -> None:
        super().__init__()
        self.slots = nn.Sequential(nn.Linear(width, width, bias=False), nn.LayerNorm(width))
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(
        self, tokens: Tensor, slots: Tensor, drop: Drop | None = None
    ) -> tuple[Tensor, Tensor]:
        """(B, N, D) tokens to the same, with the last block's (B, K, N) attention to the slots."""
        slots, drop = self.slots(slots), drop or dropout(0, None)
        tokens = drop(tokens)
        for block in self.blocks:
            tokens, attention = block(tokens, slots, drop)
        return self.norm(tokens), attention


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norms = heads, nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.qkv, self.out = (nn.Linear(width, n * width, bias=False) for n in (3, 1))
        self.cross = nn.MultiheadAttention(width, heads, bias=False)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens: Tensor, slots: Tensor, drop: Drop) -> tuple[Tensor, Tensor]:
        projected = self.qkv(self.norms[0](tokens)).unflatten(-1, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        # All queries lose the same keys, so that no N x N matrix need be stored.
        mixed = scaled_dot_product_attention(query, key, drop(value, 1), is_causal=True)
        tokens = tokens + drop(self.out(mixed.transpose(1, 2).flatten(2)))
        read, attention = self._read(self.norms[1](tokens), slots, drop)
        tokens = tokens + drop(read)
        return tokens + drop(self.mlp(self.norms[2](tokens))), attention

    def _read(self, tokens: Tensor, slots: Tensor, drop: Drop) -> tuple[Tensor, Tensor]:
        """``cross(tokens, slots, slots)``, with the query and output maps moved to the K slots."""
        asks, keys, values = self.cross.in_proj_weight.unflatten(0, (3, self.heads, -1))
        tells = self.cross.out_proj.weight.T.unflatten(0, (self.heads, -1))
        flat, shape = slots.flatten(0, 1), slots.shape[:2]
        keys, values = (
            (flat @ first.mT @ second).unflatten(1, shape).transpose(0, 1).flatten(1, 2)
            for first, second in ((keys, asks), (values, tells))
        )  # (B, heads K, D)
        scores = (tokens @ keys.mT).float().unflatten(-1, (self.heads, -1))
        attention = (scores / math.sqrt(asks.shape[1])).softmax(dim=-1)  # (B, N, heads, K)
        return drop(attention).flatten(2) @ values, attention.mean(dim=2).mT


def shifted(tokens: Tensor, start: Tensor) -> Tensor:
    """(B, N, D) tokens moved on by one behind a (D,) start, so that none sees itself."""
    return torch.cat([start.expand(len(tokens), 1, -1), tokens[:, :-1]], dim=1)


def channels_first(pixels: Tensor) -> Tensor:
    """(B, H, W, 3) from 0 to 255, to (B, 3, H, W) from -1 to 1."""
    return pixels.permute(0, 3, 1, 2) / 127.5 - 1
