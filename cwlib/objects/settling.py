"""From a fixed number of slots to as many objects as the picture has, without the host."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from cwlib.things.head import DETAIL

# Two slots share an object if the W-P-W walk goes between them this often, both ways.
SHARED = 0.25
# A slot that wins fewer of the masks' pixels is no object.
SMALLEST = 4
# A dropped slot's logits count for the background, less this. Without them, its pixels would become
# stray pieces of some thing, and with all of them a dropped part would leave a hole in its whole.
HANDED = 3.0


class Slots(NamedTuple):
    """K slots for each of B images. The first is the background.

    Attributes:
        masks: (B, K, 4 h, 4 w), the step from each pixel to the slots.
        vectors: (B, K, C).
        scores: (B, K) from 0 to 1, how much each is like a thing. The background has 0.
        used: (B, K) bool. The other slots have empty masks, and vectors and scores of 0.
    """

    masks: Tensor
    vectors: Tensor
    scores: Tensor
    used: Tensor


def down(masks: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
    """The (B, K, N) step from slots to patches, and the class token's attention to each slot."""
    step = normalize(avg_pool2d(masks, DETAIL).flatten(2), p=1, dim=2)
    return step, (step * attention[:, :1]).sum(dim=2)


def settle(logits: Tensor, vectors: Tensor, scores: Tensor, most: int) -> Slots:
    """Merge the slots that share an object, and empty those that score 0. The best come first.

    Args:
        logits: (B, K, H, W), whose softmax is the step to the slots, of which 0 is the background.
        vectors: (B, K, C).
        scores: (B, K) from 0 to 1. The background's is not read.
        most: The largest number of objects, with the background.
    """
    count = scores.shape[1]
    places = torch.arange(count, device=scores.device)
    scores, order = scores.where(places > 0, 1).sort(dim=1, descending=True, stable=True)
    bids = logits.flatten(2).take_along_dim(order[..., None], dim=1)
    with torch.no_grad():
        up = bids.softmax(dim=1)
        walk = normalize(up, p=1, dim=2) @ up.mT
        shares = (walk.minimum(walk.mT) > SHARED) & (places > 0) & (places[:, None] > 0)
        leader = places.where(shares | (places == places[:, None]), count).amin(dim=2)
        for _ in range(count.bit_length()):  # A slot's leader may have one of its own.
            leader = leader.gather(1, leader)
        members = (leader[:, None] == places[:, None]).to(up)
        winners = (members @ up).max(dim=1).indices
        won = torch.zeros_like(leader).scatter_add(1, winners, torch.ones_like(winners))
        kept = (places == 0) | ((scores > 0) & (won >= SMALLEST))
        kept &= kept.cumsum(dim=1) <= most
        members *= kept[..., None]
    dropped = ~kept.gather(1, leader)[..., None]
    handed = (bids - HANDED).where(dropped, -torch.inf)[:, 1:]
    background = torch.cat([bids[:, :1], handed], dim=1).logsumexp(dim=1, keepdim=True)
    up = torch.cat([background, bids.masked_fill(dropped, -torch.inf)[:, 1:]], dim=1).softmax(dim=1)
    weights = normalize(members * up.sum(dim=2)[:, None], p=1, dim=2)
    vectors = weights @ vectors.take_along_dim(order[..., None], dim=1)
    return Slots((members @ up).view_as(logits), vectors, scores * kept * (places > 0), kept)
