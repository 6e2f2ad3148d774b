"""Slot attention, as the equations state it (Locatello et al., 2020)."""

import math

import torch
from torch import Tensor, nn

# Keeps the weighted mean finite for a slot that wins no patch.
EPSILON = 1e-8


def compete(scores: Tensor) -> Tensor:
    r"""Equations 1 and 2: slots compete for each patch, then each averages what it won.

    :math:`W_{kn} = a_{kn} / \sum_{n'} a_{kn'}`, where :math:`a` is the softmax of the scores over
    slots. (B, K, N) to (B, K, N).
    """
    attention = scores.softmax(dim=-2) + EPSILON
    return attention / attention.sum(dim=-1, keepdim=True)


def _mlp(width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
    )


class SlotAttention(nn.Module):
    """An MLP on the patch features, then rounds of one-head attention from slots to patches."""

    def __init__(self, width: int, iterations: int = 3) -> None:
        super().__init__()
        self.iterations = iterations
        self.encode = _mlp(width)
        self.norm_inputs = nn.LayerNorm(width)
        self.norm_slots = nn.LayerNorm(width)
        self.q, self.k, self.v = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.gru = nn.GRUCell(width, width)
        self.mlp = _mlp(width)

    def start_as_released(self) -> None:
        """Xavier weights, Kaiming before the slots' ReLU, zero biases, an orthogonal recurrence."""
        for name, value in self.named_parameters():
            if "bias" in name:
                nn.init.zeros_(value)
            elif name == "mlp.1.weight":
                nn.init.kaiming_uniform_(value, nonlinearity="relu")
            elif name == "gru.weight_hh":
                nn.init.orthogonal_(value)
            elif value.ndim == 2:
                nn.init.xavier_uniform_(value)

    def forward(self, features: Tensor, slots: Tensor) -> Tensor:
        """(B, N, D) features and (B, K, D) initial slots to (B, K, D) slots."""
        keys, values = self.read(features)
        for _ in range(self.iterations):
            scores = self.query(slots) @ keys.mT  # (B, K, N)
            slots = self.update(slots, compete(scores) @ values)
        return slots

    def bind(self, features: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        """:meth:`forward`, and the last round's (B, K, N) softmax over the slots."""
        keys, values = self.read(features)
        for _ in range(self.iterations):
            scores = self.query(slots) @ keys.mT
            slots = self.update(slots, compete(scores) @ values)
        return slots, scores.softmax(dim=-2)

    def read(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(B, N, D) features to their keys and values."""
        inputs = self.norm_inputs(self.encode(features))
        return self.k(inputs), self.v(inputs)

    def query(self, slots: Tensor) -> Tensor:
        r""":math:`q(s) / \sqrt{D}`. (B, K, D) to (B, K, D)."""
        return self.q(self.norm_slots(slots)) / math.sqrt(slots.shape[-1])

    def update(self, slots: Tensor, gathered: Tensor, kept: Tensor | float = 1.0) -> Tensor:
        """Equation 3, and a residual MLP that ``kept`` scales. Every shape is (B, K, D)."""
        slots = self.gru(gathered.flatten(0, 1), slots.flatten(0, 1)).view_as(slots)
        return slots + kept * self.mlp(slots)


class InitialSlots(nn.Module):
    """Where slots start: draws from one learned Gaussian, or one learned vector for each slot."""

    fixed: Tensor

    def __init__(self, count: int, width: int, learned: bool) -> None:
        super().__init__()
        rows = count if learned else 1
        self.mean = nn.Parameter(torch.randn(rows, width))
        self.log_spread = None if learned else nn.Parameter(torch.empty(1, width))
        if self.log_spread is not None:
            nn.init.xavier_uniform_(self.mean)
            nn.init.xavier_uniform_(self.log_spread)
        fixed = torch.randn(1, count, width, generator=torch.Generator().manual_seed(0))
        self.register_buffer("fixed", fixed, persistent=False)

    def start_as_released(self) -> None:
        """Xavier weights. The Gaussian's have the bound of a square matrix."""
        for value in self.parameters():
            nn.init.xavier_uniform_(value if self.log_spread is None else value[None])

    def forward(self, batch: int, generator: torch.Generator | None = None) -> Tensor:
        """(B, K, D). Without a generator every image gets the same draw, so masks repeat."""
        if self.log_spread is None:
            return self.mean.expand(batch, -1, -1)
        noise = self.fixed
        if generator is not None:
            noise = torch.randn(
                batch, *noise.shape[1:], generator=generator, device=generator.device
            )
        return (self.mean + self.log_spread.exp() * noise.to(self.mean)).expand(batch, -1, -1)
