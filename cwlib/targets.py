"""The parts-whole-parts target on disk. It depends on frozen features alone, and is mostly zero."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_array

from cwlib import walks
from cwlib.cache import CachedFeatures

# Beyond either limit the tiled loss is the better one: faster, or linear in memory.
MAX_DENSITY, MAX_PATCHES = 0.15, 1024


class SparseTarget(list[csr_array]):
    """The (N, N) target of each image in a batch."""


class CachedTargets:
    """:func:`cwlib.walks.target` for each view in a feature cache, computed when first read."""

    def __init__(self, cache: CachedFeatures, threshold: float, temperature: float) -> None:
        self.cache, self.arguments = cache, (threshold, temperature)
        self.name = f"target-{threshold}-{temperature}"
        self.patches = cache.read([0])[..., 0].numel()

    def worthwhile(self) -> bool:
        """Whether the first views are small and sparse enough."""
        first = range(min(8, len(self.cache.keys)))
        if self.patches > MAX_PATCHES:
            return False
        return np.mean([self._compute(i).shape[1] for i in first]) <= MAX_DENSITY * self.patches**2

    def read(self, indices: Sequence[int]) -> SparseTarget:
        """The targets of these views."""
        return SparseTarget(map(self._matrix, indices))

    def _matrix(self, index: int) -> csr_array:
        places, values = self.cache.derived(index, self.name, self._compute)
        starts = places.searchsorted(np.arange(self.patches + 1, dtype=np.int32) << 16)
        entries = values.view(np.float32), places & 0xFFFF, starts.astype(np.int32)
        return csr_array(entries, (self.patches, self.patches))

    def _compute(self, index: int) -> np.ndarray:
        """(2, entries) int32: the row and column in two halves, and the bits of the value."""
        with torch.autocast("cpu", enabled=False):
            target = walks.target(self.cache.read([index]).flatten(0, 2), *self.arguments).numpy()
        rows, columns = np.nonzero(target)
        return np.stack(
            [rows << 16 | columns, target[rows, columns].view(np.int32)], dtype=np.int32
        )
