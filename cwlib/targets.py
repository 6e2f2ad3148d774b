"""The parts-whole-parts target on disk. It depends on frozen features alone, and is mostly zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cwlib import walks
from cwlib.cache import CachedFeatures

# Beyond either limit the tiled loss is the better one: faster, or linear in memory.
MAX_DENSITY, MAX_PATCHES = 0.15, 1024


class SparseTarget(NamedTuple):
    """The non-zero entries of a batch's targets. Patches are numbered through the batch."""

    rows: Tensor
    columns: Tensor
    values: Tensor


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
        stored = [self.cache.derived(index, self.name, self._compute) for index in indices]
        places = np.concatenate([entry[0] for entry in stored])
        firsts = np.repeat(np.arange(len(stored)) * self.patches, [e.shape[1] for e in stored])
        values = np.concatenate([entry[1] for entry in stored]).view(np.float32)
        entries = firsts + (places >> 16), firsts + (places & 0xFFFF), values
        return SparseTarget(*map(torch.from_numpy, entries))

    def _compute(self, index: int) -> np.ndarray:
        """(2, entries) int32: the row and column in two halves, and the bits of the value."""
        with torch.autocast("cpu", enabled=False):
            target = walks.target(self.cache.read([index]).flatten(0, 2), *self.arguments).numpy()
        rows, columns = np.nonzero(target)
        return np.stack(
            [rows << 16 | columns, target[rows, columns].view(np.int32)], dtype=np.int32
        )
