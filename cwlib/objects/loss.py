"""The paper's parts-whole-parts loss, with a teacher's groups as its target."""

import torch
from torch import Tensor
from torch.nn.functional import pad

# A group is drawn by its worth times this power of its size. The background has this worth.
SIZE, BACKGROUND = 0.25, 0.5
# Bounds the loss of a walk between pixels that the teacher was wrong to join.
FLOOR = 0.01


def parts_whole_parts(up: Tensor, labels: Tensor, worth: Tensor, draws: Tensor) -> Tensor:
    r"""The P-W-P loss whose target spreads evenly over a pixel's own group, by sampling.

    For pixels :math:`i` and :math:`j` of a group :math:`g`, it is the mean of
    :math:`-\log (\epsilon + |g| \sum_k M_{ik} M_{jk} / \sum_n M_{nk})`, which is least when the
    slots are the groups.

    Args:
        up: (B, K, P), the step :math:`M` from pixels to slots, transposed.
        labels: (B, P), each pixel's group, where 0 is the background.
        worth: (B, T), of each other group.
        draws: (B, 2, W) from [0, 1), for W walks.
    """
    worth, walks = pad(worth, [1, 0], value=BACKGROUND), draws.shape[2]
    sizes = torch.zeros_like(worth).scatter_add(1, labels, torch.ones_like(up[:, 0]))
    chances = (worth * sizes**SIZE).cumsum(dim=1)
    groups = torch.searchsorted(
        chances, (torch.arange(walks).to(up) + 0.5) / walks * chances[:, -1:]
    )
    size, first = sizes.gather(1, groups), (sizes.cumsum(dim=1) - sizes).gather(1, groups)
    places = first.long()[:, None] + (draws * size[:, None]).long()
    pixels = labels.argsort(dim=1, stable=True).gather(1, places.flatten(1))
    start, end = up.take_along_dim(pixels[:, None], dim=2).chunk(2, dim=2)
    chance = (start * end / (up.sum(dim=2, keepdim=True) + 1e-3)).sum(dim=1)
    return -(size * chance + FLOOR).log().mean()
