"""The encoders and decoders that the reconstructing methods share."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate


class Positions(nn.Module):
    """One learned vector for each cell of a square grid, interpolated to any other grid."""

    def __init__(self, side: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.02 * torch.randn(1, width, side, side))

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


class TransformerDecoder(nn.Module):
    """Blocks in which tokens attend to those before them, and then to the slots."""

    def __init__(self, width: int, depth: int = 4, heads: int = 4) -> None:
        super().__init__()
        self.slots = nn.Sequential(nn.Linear(width, width, bias=False), nn.LayerNorm(width))
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        """(B, N, D) tokens to the same, with the last block's (B, K, N) attention to the slots."""
        slots = self.slots(slots)
        for block in self.blocks:
            tokens, attention = block(tokens, slots)
        return self.norm(tokens), attention.mT


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norms = heads, nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.qkv, self.out = (nn.Linear(width, n * width, bias=False) for n in (3, 1))
        self.cross = nn.MultiheadAttention(width, heads, bias=False)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        projected = self.qkv(self.norms[0](tokens)).unflatten(-1, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        tokens = tokens + self.out(mixed.transpose(1, 2).flatten(2))
        # Given a transposed view, autocast without gradients copies the weights for each token.
        asking, slots = (x.transpose(0, 1).contiguous() for x in (self.norms[1](tokens), slots))
        read, attention = self.cross(asking, slots, slots)
        tokens = tokens + read.transpose(0, 1)
        return tokens + self.mlp(self.norms[2](tokens)), attention


def shifted(tokens: Tensor, start: Tensor) -> Tensor:
    """(B, N, D) tokens moved on by one behind a (D,) start, so that none sees itself."""
    return torch.cat([start.expand(len(tokens), 1, -1), tokens[:, :-1]], dim=1)


def channels_first(pixels: Tensor) -> Tensor:
    """(B, H, W, 3) from 0 to 255, to (B, 3, H, W) from -1 to 1."""
    return pixels.permute(0, 3, 1, 2) / 127.5 - 1
