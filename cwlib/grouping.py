"""From a fixed number of slots to as many objects and regions as the picture has."""

import numpy as np
import torch
from scipy import ndimage
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import normalize, one_hot

# In a plain picture attention is diffuse and all walks are alike, so the cut is never above this
# share of the largest distance in the tree, nor below the distances of a blank image.
RELATIVE_CUT, LOWEST_CUT = 0.4, 0.008
# A piece stands alone from this many patches, and this share of its object's largest piece.
PIECE_PATCHES, PIECE_SHARE = 3, 0.15
# For the salient object: the cut, its relative ceiling, and the share of the best group's mean
# logit below which another group is dropped.
COARSE_CUT, COARSE_RELATIVE_CUT, RIVAL = 0.13, 0.6, 0.7


def walk_overlap(attention: Tensor, up: Tensor | None = None) -> Tensor:
    r"""How alike the two-step walks from each pair of patches are, from 0 to 1.

    A step follows the backbone's attention :math:`A`, as far as both ends share a slot:
    :math:`T_{ij} \propto A_{ij} \sum_k \sqrt{M_{ik} M_{jk}}`. The overlap of two walks is
    :math:`\sum_n \sqrt{(TT)_{in} (TT)_{jn}}`.

    Args:
        attention: (N, N), from each patch to each patch.
        up: (K, N), the step :math:`M` from patches to slots, transposed. Without it, all
            patches share one slot.
    """
    shared = 1 if up is None else up.sqrt().T @ up.sqrt()
    step = normalize(attention * shared, p=1, dim=1)
    roots = (step @ step).sqrt()
    return roots @ roots.T


def objects(overlap: Tensor, salience: Tensor, split: float, most: int) -> Tensor:
    """Group patches whose walks overlap, then part the separate pieces of salient groups.

    Args:
        overlap: (N, N), from :func:`walk_overlap`.
        salience: (h, w), the class token's attention, with a mean of 1.
        split: Groups are joined by average linkage while 1 - overlap is at most this.
        most: The largest number of objects.

    Returns:
        The patches of each object, as (M, N) zeros and ones.
    """
    tree = linked(overlap)
    labels = _relative_cut(tree, split, RELATIVE_CUT)
    if labels.max() >= most:
        labels = fcluster(tree, most, "maxclust") - 1
    grid, attended = labels.reshape(salience.shape), salience.cpu().numpy()
    for group in range(grid.max() + 1):
        inside = grid == group
        if attended[inside].mean() > 1:
            piece = _pieces(inside, most - grid.max())
            grid = np.where(inside & (piece > 0), grid.max() + piece, grid)
    return _members(grid.ravel(), salience)


def regions(masks: Tensor, up: Tensor, parts: Tensor, merge: float) -> Tensor:
    """The slot of each object: the one its patches walk to, after like slots are merged.

    Slots that win no object drop out. Merged slots take the number of the largest.

    Args:
        masks: (M, N), from :func:`objects`.
        up: (K, N), the step from patches to slots, transposed.
        parts: (N, D) features of unit length.
        merge: The cosine distance within which slots' mean features count as one.
    """
    used, index = (masks @ up.T).argmax(dim=1).unique(return_inverse=True)
    patches = _members(index, up) @ masks
    means = normalize(patches @ parts, dim=-1)
    groups = _members(alike(means, merge), up)
    largest = (groups * patches.sum(dim=1)).argmax(dim=1)
    return used[largest[groups.argmax(dim=0)[index]]]


def alike(vectors: Tensor, merge: float) -> np.ndarray:
    """(M,) labels that join (M, D) unit vectors within a cosine distance, by average linkage."""
    return _cut(linked(vectors @ vectors.T), merge)


def coarse_groups(overlap: Tensor) -> np.ndarray:
    """(N,) labels from :func:`walk_overlap`, coarse enough to keep most objects whole."""
    return _relative_cut(linked(overlap), COARSE_CUT, COARSE_RELATIVE_CUT)


def main_object(logits: Tensor, groups: np.ndarray) -> tuple[Tensor, Tensor]:
    """Drop a foreground's weak groups, and pick out its main object.

    Args:
        logits: (h, w), of the foreground.
        groups: (h, w), from :func:`coarse_groups`.

    Returns:
        The new logits, and a mask of the piece of one group that has the most foreground.
    """
    values = logits.cpu().numpy().copy()
    inside = values > 0
    areas = np.bincount(groups[inside], minlength=groups.max() + 1)
    means = np.bincount(groups[inside], values[inside], len(areas)) / np.maximum(areas, 1)
    # A sliver is usually the rim of an object, where logits are low anyway.
    large = areas >= max(PIECE_PATCHES, 0.1 * areas.sum())
    weak = large & (means < RIVAL * means.max(initial=0, where=large))
    np.minimum(values, -1, out=values, where=weak[groups])

    pieces = np.zeros_like(groups)
    for group in np.flatnonzero(areas * ~weak):
        piece, _ = ndimage.label(inside & (groups == group), np.ones((3, 3)))
        pieces = np.where(piece > 0, pieces.max() + piece, pieces)
    mass = np.bincount(pieces.ravel(), (expit(values) * (pieces > 0)).ravel())
    main = (pieces == mass.argmax()) & inside
    return torch.from_numpy(values).to(logits), torch.from_numpy(main).to(logits)


def _relative_cut(tree: np.ndarray, distance: float, share: float) -> np.ndarray:
    return _cut(tree, min(distance, max(LOWEST_CUT, share * tree[:, 2].max(initial=0))))


def linked(likeness: Tensor) -> np.ndarray:
    """SciPy's average-linkage tree of items whose (N, N) distances are 1 - ``likeness``."""
    distances = squareform((1 - likeness).clamp_min(0).cpu().numpy(), checks=False)
    return linkage(distances, "average") if len(distances) else np.empty((0, 4))


def _cut(tree: np.ndarray, distance: float) -> np.ndarray:
    return fcluster(tree, distance, "distance") - 1 if len(tree) else np.zeros(1, int)


def _members(labels: np.ndarray | Tensor, like: Tensor) -> Tensor:
    return one_hot(torch.as_tensor(labels).long()).T.to(like)


def _pieces(mask: np.ndarray, most: int) -> np.ndarray:
    """Number a mask's largest connected pieces from 0. All else takes the nearest one's number."""
    piece, _ = ndimage.label(mask)
    sizes = np.bincount(piece[mask])
    large = np.count_nonzero(sizes >= max(PIECE_PATCHES, PIECE_SHARE * sizes.max()))
    rank = np.argsort(-sizes, kind="stable").argsort()[piece]
    loose = rank >= np.clip(large, 1, most)
    nearest = ndimage.distance_transform_edt(loose, return_distances=False, return_indices=True)
    return rank[tuple(nearest)]
