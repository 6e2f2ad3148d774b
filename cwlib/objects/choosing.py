"""Where the slots start: at the best of many seeds' masks."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cwlib.runtime.devices import no_autocast
from cwlib.things.ranking import SAME, overlaps, sharpness

# A mask that lies wholly inside a chosen one keeps this share of its merit.
INSIDE = 0.02


@torch.no_grad()
@no_autocast()
def choose(logits: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Pick ``count`` of (B, S, N) masks in turn, each the best that is not yet covered.

    Returns:
        The (B, count, S) weights with which each averages the masks that are like it, and its
        (B, count) merit. Both are 0 once no mask is left.
    """
    overlap, inside = overlaps(logits)
    left = scores.sigmoid() * sharpness(logits).square()
    rows, votes, merits = torch.arange(len(left), device=left.device), [], []
    for _ in range(count):
        merit, best = left.max(dim=1)
        same = overlap[rows, best] > SAME
        votes.append(normalize(same * left, p=1, dim=1))
        merits.append(merit)
        left = left * ~same * (1 - inside[rows, best]).square().clamp_min(INSIDE)
    return torch.stack(votes, dim=1), torch.stack(merits, dim=1)
