"""The bilateral solver for one image in NumPy and SciPy, as the paper lays it out.

It shares only its constants with :mod:`cwlib.bilateral`, which is tested and timed against it.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg, spsolve

from cwlib import bilateral as constants


def bilateral_solve(guide: np.ndarray, target: np.ndarray, direct: bool = False) -> np.ndarray:
    """Smooth an (H, W) target along an (H, W, 3) guide, by conjugate gradients or ``direct``."""
    red, green, blue = guide.reshape(-1, 3).T.astype(float)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    colour = [luma, 128 + (blue - luma) / 1.772, 128 + (red - luma) / 1.402]
    sides = [constants.SPACE] * 2 + [constants.LUMA] + [constants.CHROMA] * 2
    axes = [*np.indices(target.shape).reshape(2, -1), *colour]
    strides = 1024 ** np.arange(5)
    code = sum((a / s + 1e-4).astype(int) * k for a, s, k in zip(axes, sides, strides, strict=True))
    codes, vertex = np.unique(code, return_inverse=True)
    count = len(codes)

    steps = codes + strides[:, None]
    found = np.searchsorted(codes, steps).clip(max=count - 1)
    axis, row = np.nonzero(codes[found] == steps)
    forward = sparse.csr_array((np.ones(len(row)), (row, found[axis, row])), (count, count))
    blur = forward + forward.T + 10 * sparse.eye_array(count)

    mass, scale = np.bincount(vertex), np.ones(count)
    for _ in range(constants.BALANCING_STEPS):
        scale = np.sqrt(scale * mass / (blur @ scale))
    balanced = sparse.diags_array(scale) @ blur @ sparse.diags_array(scale)
    laplacian = sparse.diags_array(balanced.sum(axis=1)) - balanced
    weight = constants.CONFIDENCE * mass
    matrix = (constants.SMOOTHNESS * laplacian + sparse.diags_array(weight)).tocsr()
    right = constants.CONFIDENCE * np.bincount(vertex, target.ravel())
    if direct:
        return spsolve(matrix, right)[vertex].reshape(target.shape)
    options = {"rtol": constants.TOLERANCE, "maxiter": constants.SOLVER_STEPS}
    solution, _ = cg(
        matrix, right, right / weight, M=sparse.diags_array(1 / matrix.diagonal()), **options
    )
    return solution[vertex].reshape(target.shape)
