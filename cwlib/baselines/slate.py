"""SLATE (Singh et al., 2022) and BO-QSA (Jia et al., 2023), which rebuild discrete tokens."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from cwlib.baselines import layers
from cwlib.errors import CwlibError
from cwlib.method import uniform
from cwlib.slot_method import SlotMethod

PATCH = 4
# As released: dropout in the decoder, BO-QSA's DropPath, and the VAE's share of the learning rate.
DROPOUT, DROP_PATH, VAE_RATE = 0.1, 0.2, 3.0


class Slate(SlotMethod, name="slate", replayable=True):
    """A discrete VAE makes tokens, and a transformer predicts each from the slots and the past.

    With C ``channels``, slots are 3 C wide and there are C squared tokens. Methods take
    (B, H, W, 3) pixels.
    """

    reads = "pixels"
    fading: Tensor

    def build(self) -> None:
        channels = self.settings.channels
        if self.settings.size % PATCH or self.settings.train_size % PATCH or channels % 4:
            raise CwlibError("This method needs image sides and channels that are multiples of 4.")
        width, vocabulary = 3 * channels, channels**2

        def stack(*shapes: tuple[int, int, int]) -> list[nn.Module]:
            convolutions = (nn.Conv2d(a, b, side, padding=side // 2) for a, b, side in shapes)
            return [
                x for c in convolutions for x in (c, nn.GroupNorm(1, c.out_channels), nn.ReLU())
            ]

        same, enlarge = (channels, channels, 1), (channels, 4 * channels, 1)
        level = (channels, channels, 3), same, same, enlarge
        self.tokenise = nn.Sequential(
            nn.PixelUnshuffle(PATCH),
            *stack((3 * PATCH**2, channels, 1), *[same] * 6),
            nn.Conv2d(channels, vocabulary, 1),
        )
        self.paint = nn.Sequential(
            *stack((vocabulary, channels, 1), *level),
            nn.PixelShuffle(2),
            *stack(*level),
            nn.PixelShuffle(2),
            nn.Conv2d(channels, 3, 1),
        )
        self.dictionary = nn.Embedding(vocabulary, width)
        self.positions = layers.Positions(self.settings.train_size // PATCH, width)
        self.start = nn.Parameter(torch.zeros(width))
        self.build_slots(width)
        self.decoder = layers.TransformerDecoder(width)
        self.predict = nn.Linear(width, vocabulary, bias=False)
        self.register_buffer("fading", torch.ones(()), persistent=False)

    def before_step(self, step: int) -> None:
        """``fading`` follows a cosine from 1 to 0, and the tokens' temperature from 1 to 0.1."""
        super().before_step(step)
        done = min(1, step / max(self.settings.anneal, 1))
        self.fading.fill_((1 + math.cos(math.pi * done)) / 2)

    def rate(self, name: str) -> float:
        return VAE_RATE if name.startswith(("tokenise.", "paint.")) else 1.0

    def embed(self, tokens: Tensor) -> Tensor:
        """(B, h, w) tokens to (B, N, D), with their positions."""
        return self.dictionary(tokens.flatten(1)) + self.positions(*tokens.shape[1:])

    def bind(
        self, images: Tensor, embedded: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """The (B, K, D) slots and their (B, K, N) attention."""
        return self.attention.bind(embedded, self.initial(len(images), generator))

    def loss(self, pixels: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The VAE's squared error plus the tokens' cross-entropy, each summed over an image."""
        images = layers.channels_first(pixels)
        logits = self.tokenise(images).float()
        noisy = logits - uniform(logits.shape, generator, logits).log_().neg_().log_()
        painted = self.paint((noisy / (0.1 + 0.9 * self.fading)).softmax(dim=1))
        tokens = noisy.argmax(dim=1)
        embedded = self.embed(tokens)
        slots, _ = self.bind(images, embedded, generator)
        drop = layers.dropout(DROPOUT, generator)
        decoded, _ = self.decoder(layers.shifted(embedded, self.start), slots, drop)
        guessed = self.predict(decoded).flatten(0, 1)
        error = mse_loss(painted, images, reduction="sum") / 4  # As if pixels ran from 0 to 1.
        return (error + cross_entropy(guessed, tokens.flatten(), reduction="sum")) / len(images)

    @torch.no_grad()
    def masks(self, pixels: Tensor) -> Tensor:
        """(B, K, H / 4, W / 4): the slots' attention."""
        images = layers.channels_first(pixels)
        tokens = self.tokenise(images).argmax(dim=1)
        return self.bind(images, self.embed(tokens), None)[1].unflatten(2, tokens.shape[1:])


class BoQsa(Slate, name="bo-qsa", replayable=True):
    """SLATE's decoder, with slots that start as learned queries and read convolutional features.

    The rounds of attention before the last are an inner optimisation with no gradient. The last
    round's gradient passes straight through to the queries. In training, the queries get noise in
    proportion to their size, which fades out. A slot's mean has 1 added to its denominator, so one
    that wins nothing reads nothing.
    """

    def build(self) -> None:
        super().build()
        self.encoder = layers.convolutional_encoder(self.settings.channels, len(self.start))

    def bind(
        self, images: Tensor, embedded: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        head, drop = self.attention, layers.dropout(DROP_PATH, generator)
        keys, values = head.read(self.encoder(images).flatten(2).mT)
        slots = start = self.initial(len(images), generator)
        if generator is not None:
            noise = torch.randn(start.shape, generator=generator, device=generator.device)
            slots = start = start + self.fading * noise.to(start) * start.detach()
        for remaining in reversed(range(head.iterations)):
            if not remaining:
                slots = slots.detach() + start - start.detach()
            attention = (head.query(slots) @ keys.mT).softmax(dim=-2)  # (B, K, N)
            gathered = attention / (attention.sum(dim=-1, keepdim=True) + 1) @ values
            slots = head.update(slots, gathered, drop(start.new_ones(len(start), 1, 1)))
        return slots, attention
