"""The two cyclic walks, as the equations state them. :mod:`cwlib.fast` is what training runs."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

# The released code adds this inside the logarithm.
EPSILON = 1e-4


def cosine(a: Tensor, b: Tensor) -> Tensor:
    r""":math:`f(a) f(b)^\top`. (..., M, D) and (..., N, D) to (..., M, N)."""
    return normalize(a, dim=-1) @ normalize(b, dim=-1).mT


def transition(a: Tensor, b: Tensor, temperature: float) -> Tensor:
    r"""Equation 4: the chance of a step from each row of ``a`` to each row of ``b``.

    :math:`M_{a,b} = \operatorname{softmax}(f(a) f(b)^\top / \tau)`, of shape (..., M, N).
    """
    return (cosine(a, b) / temperature).softmax(dim=-1)


def whole_parts_whole(parts: Tensor, slots: Tensor, temperature: float) -> Tensor:
    r"""Equation 5: :math:`M_{\hat s,x} M_{x,\hat s}`, of shape (..., K, K)."""
    return transition(slots, parts, temperature) @ transition(parts, slots, temperature)


def parts_whole_parts(parts: Tensor, slots: Tensor, temperature: float) -> Tensor:
    r""":math:`M_{x,\hat s} M_{\hat s,x}`, of shape (..., N, N)."""
    return transition(parts, slots, temperature) @ transition(slots, parts, temperature)


def target(parts: Tensor, threshold: float, temperature: float) -> Tensor:
    r"""Equation 6: where a walk from each patch should land, of shape (..., N, N).

    :math:`S = \operatorname{softmax}(F / \tau_S)` over the entries with :math:`F \ge \gamma`.
    A patch always counts as like itself, so a threshold of 1 or more gives the identity.
    """
    similarity = cosine(parts, parts)
    itself = torch.eye(parts.shape[-2], dtype=torch.bool, device=parts.device)
    alike = (similarity >= threshold) | itself
    return (similarity / temperature).masked_fill(~alike, -torch.inf).softmax(dim=-1)


def cross_entropy(walk: Tensor, goal: Tensor) -> Tensor:
    r""":math:`-\sum_j G_{ij} \log(M_{ij} + \epsilon)`, averaged over starts and images."""
    return -(goal * (walk + EPSILON).log()).sum(dim=-1).mean()


def position_codes(height: int, width: int, size: int) -> Tensor:
    """Sines and cosines of each patch's row and column, of shape (height * width, size)."""
    frequencies = 1e-4 ** (torch.arange(size // 4) / (size // 4))
    places = torch.cartesian_prod(torch.arange(height), torch.arange(width))
    angles = (places[:, :, None] * frequencies).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], dim=1)
