"""A thing is a group of patches that a walk along the attention does not leave."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import max_pool2d, normalize

from cwlib import grouping
from cwlib.masks import refine, to_labels
from cwlib.salient import SalientHead

# So many groups of the tree are scored, and at most so many that do not overlap are kept.
CANDIDATES, KEPT = 60, 10
# A group that scores this much is taken for a thing without doubt.
CERTAIN = 0.25
# Edges are drawn at this many pixels along a patch.
DETAIL = 8


@torch.no_grad()
def teach(image: Image.Image, seen: Mapping[str, Tensor], salient: SalientHead) -> np.ndarray:
    """The teacher's things in one image, from its features, keys and attention.

    Returns:
        (8 h, 8 w, 2) uint8: each pixel's thing, from 1 with the best first, or 0, and that
        thing's :func:`score` times 255.
    """
    attention, logits = seen["attention"][0, 1:], salient(seen["features"], seen["keys"])[0].cpu()
    masks, lives = candidates(grouping.linked(grouping.walk_overlap(attention)), *logits.shape)
    scores = score(masks, lives, normalize(attention, p=1, dim=1).cpu(), logits)
    order = scores.argsort(descending=True, stable=True).tolist()
    kept = fitting(masks.numpy() > 0, order, KEPT, 5)
    masks, soft = masks[kept], logits.sigmoid()
    # Groups spill half a patch over an object's edge. The foreground head has learned not to.
    inside = (masks * soft).sum((1, 2), keepdim=True) > 0.6 * masks.sum((1, 2), keepdim=True)
    size = DETAIL * logits.shape[1], DETAIL * logits.shape[0]
    masks = refine(masks * soft.where(inside, 0.85), image.resize(size), near=True)
    labels = to_labels(torch.cat([torch.full_like(masks[:1], 0.5), masks]), size)
    return packed(labels, scores[kept].numpy())


def fitting(masks: np.ndarray, order: Iterable[int], most: int, parts: int) -> list[int]:
    """In ``order``, up to ``most`` bool masks of which earlier ones cover under 1 / ``parts``."""
    taken, kept = np.zeros(masks.shape[1:], bool), list[int]()
    for index in order:
        if len(kept) < most and parts * (masks[index] & taken).sum() < masks[index].sum():
            kept.append(index)
            taken |= masks[index]
    return kept


def packed(labels: np.ndarray, worth: np.ndarray) -> np.ndarray:
    """(H, W, 2) uint8: each pixel's label, and 255 times that thing's ``worth``, or 0 for none."""
    levels = np.array([0, *(255 * worth)]).round().astype(np.uint8)
    return np.dstack([labels, levels[labels]])


def candidates(tree: np.ndarray, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The tree's longest-lived groups and their connected pieces, as (M, h, w) zeros and ones.

    Also gives each one's life: the logarithm of the ratio between the distances at which it is
    absorbed and formed.
    """
    count = height * width
    members = np.eye(2 * count - 1, count, dtype=bool)
    born = np.concatenate([np.zeros(count), tree[:, 2]])
    died = born.copy()
    for node, children in enumerate(tree[:, :2].astype(int), count):
        members[node], died[children] = members[children].any(axis=0), born[node]
    lives = np.log((died + 0.005) / (born + 0.005))
    lives *= members.sum(axis=1) >= grouping.PIECE_PATCHES
    found: dict[bytes, tuple[np.ndarray, float]] = {}
    for node in np.argsort(-lives, kind="stable")[:CANDIDATES]:
        mask = members[node].reshape(height, width)
        pieces, _ = ndimage.label(mask, np.ones((3, 3)))
        sizes = np.bincount(pieces[mask])
        apart = np.flatnonzero((sizes >= grouping.PIECE_PATCHES) & (sizes < 0.9 * mask.sum()))
        for each in (mask, *(pieces == piece for piece in apart)):
            found.setdefault(each.tobytes(), (each, lives[node]))
    masks, lengths = (torch.tensor(np.array(x)).float() for x in zip(*found.values(), strict=True))
    return masks, lengths


def score(masks: Tensor, lives: Tensor, step: Tensor, logits: Tensor) -> Tensor:
    r"""How much each of (M, h, w) masks is like a thing, from 0 to 1.

    .. math:: \text{stay}^2 \cdot \text{inland} \cdot \text{compact} \cdot
        \sigma(\bar z / 4) \cdot \text{apart}^{1/2} \cdot \text{life}^{1/4}

    *Stay* is the chance that an (N, N) ``step`` from inside ends inside, *inland* the share of
    the outline that is not the image's border, *compact* a square's perimeter over the mask's,
    :math:`\bar z` the mean of the foreground's (h, w) ``logits``, and *apart* the share of the
    patches round the mask that are background, which is low for a head on its body.
    """
    flat, area = masks.flatten(1), masks.sum((1, 2))
    stay = (flat @ step * flat).sum(dim=1) / area
    inner = sum(masks.diff(dim=axis).abs().sum((1, 2)) for axis in (1, 2))
    # Subjects often run off the bottom of a photograph.
    outer = masks[:, 0].sum(1) + masks[:, -1].sum(1) / 2 + masks[:, :, [0, -1]].sum((1, 2))
    outline = inner + outer
    shape = inner / outline * (4 * area.sqrt() / outline).clamp(max=1)
    salient = (flat @ logits.flatten() / area / 4).sigmoid()
    ring = max_pool2d(masks, 3, 1, 1).flatten(1) - flat
    apart = 1 - ring @ logits.sigmoid().flatten() / ring.sum(dim=1).clamp_min(1)
    return (
        stay.square() * shape * salient * apart.clamp_min(0).sqrt() * lives**0.25 / CERTAIN
    ).clamp(max=1)
