"""Three ways to find objects in the graph of patch likeness, with no training."""

import numpy as np
import torch
from scipy import linalg, ndimage
from scipy.sparse.linalg import eigsh
from torch import Tensor

from cwlib.walks import cosine


def lost(keys: Tensor, expansion: int = 100) -> Tensor:
    """LOST (Siméoni et al., 2021): (h, w, D) keys to an (h, w) mask of zeros and ones.

    The seed is the patch that correlates positively with the fewest others. Of the ``expansion``
    patches with the fewest, those that correlate with the seed join it, and the object is the
    piece round the seed whose summed correlation with them is positive.
    """
    flat = keys.flatten(0, 1)
    products = flat @ flat.T
    rarest = (products > 0).sum(dim=1).argsort(stable=True)[:expansion]
    seeds = rarest[products[rarest[0], rarest] > 0]
    return _piece((products[seeds].sum(dim=0) > 0).cpu().numpy(), int(rarest[0]), keys)


def tokencut(keys: Tensor, threshold: float = 0.2) -> Tensor:
    r"""TokenCut (Wang et al., 2022): (h, w, D) keys to an (h, w) mask of zeros and ones.

    Patches are linked where their cosine is above ``threshold``. The second eigenvector of
    :math:`(D - W) y = \lambda D y` is cut at its mean, and the object is the piece round the
    entry of largest magnitude.
    """
    flat = keys.flatten(0, 1)
    links = np.where((cosine(flat, flat) > threshold).cpu().numpy(), 1, 1e-5).astype(np.float32)
    scale = links.sum(axis=1) ** -0.5
    second = len(links) - 2
    _, vectors = linalg.eigh(scale[:, None] * links * scale, subset_by_index=[second, second])
    vector = scale * vectors[:, 0]
    seed = int(np.abs(vector).argmax())
    vector *= np.sign(vector[seed])
    return _piece(vector > vector.mean(), seed, keys)


def maskcut(keys: Tensor, threshold: float = 0.15, most: int = 3) -> Tensor:
    """MaskCut (Wang et al., 2023): (h, w, D) keys to at most (``most``, h, w) zeros and ones.

    It repeats TokenCut's cut, each time with the keys of the objects so far set to zero. A side
    that holds three of the corners is the background, and a later mask of 1% or less is dropped.
    """
    flat, masks = keys.flatten(0, 1), list[Tensor]()
    for _ in range(most):
        links = np.where((cosine(flat, flat) > threshold).cpu().numpy(), 1, np.float32(1e-5))
        scale = links.sum(axis=1) ** -0.5
        start = np.cos(np.arange(len(links), dtype=np.float32))
        # Lanczos finds the two vectors in a small part of the time of a dense solver.
        vector = scale * eigsh(scale[:, None] * links * scale, 2, which="LA", v0=start)[1][:, 0]
        vector *= np.sign(vector[np.abs(vector).argmax()])
        corners = (vector > vector.mean()).reshape(keys.shape[:2])[[0, -1]][:, [0, -1]]
        vector *= -1 if corners.sum() >= 3 else 1
        mask = _piece(vector > vector.mean(), int(vector.argmax()), keys) * (1 - sum(masks))
        if masks and mask.mean() <= 0.01:
            break
        masks.append(mask)
        flat = flat * (1 - mask.view(-1, 1))
    return torch.stack(masks)


def _piece(mask: np.ndarray, seed: int, keys: Tensor) -> Tensor:
    pieces, _ = ndimage.label(mask.reshape(keys.shape[:2]))
    return torch.from_numpy((pieces == pieces.flat[seed]) & (pieces > 0)).to(keys)
