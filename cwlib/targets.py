"""The parts-whole-parts target on disk. It depends on frozen features alone."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_array

from cwlib import walks
from cwlib.cache import CachedFeatures

# With fewer patches the tiled loss is faster than a file, and with more its memory stays linear.
PATCHES = range(300, 1025)
# A view's target is stored whole if more of it is non-zero, which is then smaller and faster.
MAX_DENSITY = 0.25
# For each pair of patches, with DINO and the released threshold. It is never more than 2.
TYPICAL_BYTES = 0.5


class StoredTargets(list[csr_array | np.ndarray]):
    """The (N, N) target of each image in a batch: sparse in float32, or dense in float16."""


class CachedTargets:
    """:func:`cwlib.walks.target` for each view in a feature cache, computed when first read."""

    def __init__(self, cache: CachedFeatures, threshold: float, temperature: float) -> None:
        self.cache, self.arguments = cache, (threshold, temperature)
        sample, view = cache.items[0]
        self.patches = view.pixels(sample.image()).size // (3 * cache.backbone.patch**2)
        angles = torch.arange(40.0).square() / 100
        with torch.autocast("cpu", enabled=False):
            example = walks.target(torch.stack([angles.cos(), angles.sin()], 1), *self.arguments)
        name = f"{cache.editions['features']}-target-{threshold}-{temperature}-{MAX_DENSITY}"
        self.name = cache.edition(name, example)

    def needed(self) -> float:
        """About how many bytes are still to be written."""
        return TYPICAL_BYTES * self.patches**2 * self.cache.lacking(self.name)

    def read(self, indices: Sequence[int]) -> StoredTargets:
        """The targets of these views."""
        return StoredTargets(map(self._matrix, indices))

    def _matrix(self, index: int) -> csr_array | np.ndarray:
        stored = self.cache.derived(index, self.name, self._compute)
        if stored.dtype == np.float16:
            return stored
        places, values = stored
        starts = places.searchsorted(np.arange(self.patches + 1, dtype=np.int32) << 16)
        entries = values.view(np.float32), places & 0xFFFF, starts.astype(np.int32)
        return csr_array(entries, (self.patches, self.patches))

    def _compute(self, index: int) -> np.ndarray:
        """(N, N) float16, or (2, entries) int32: row and column in two halves, and the value."""
        with torch.autocast("cpu", enabled=False):
            target = walks.target(self.cache.read([index]).flatten(0, 2), *self.arguments)
        if target.count_nonzero() > MAX_DENSITY * target.numel():
            return target.half().numpy()
        rows, columns = np.nonzero(values := target.numpy())
        return np.stack(
            [rows << 16 | columns, values[rows, columns].view(np.int32)], dtype=np.int32
        )
