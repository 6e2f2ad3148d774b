"""The parts-whole-parts target on disk. It depends on frozen features alone."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from cwlib import walks

# With fewer patches the tiled loss is faster than a file, and with more its memory stays linear.
PATCHES = range(300, 1025)
# A view's target is stored whole if more of it is non-zero, which is then smaller and faster.
MAX_DENSITY = 0.25
# For each pair of patches, with DINO and the released threshold. It is never more than 2.
TYPICAL_BYTES = 0.5


class StoredTargets:
    """:func:`cwlib.walks.target` for views of so many ``patches``, as a ``Derived`` array."""

    def __init__(self, patches: int, threshold: float, temperature: float) -> None:
        self.patches, self.arguments = patches, (threshold, temperature)
        self.name = f"target-{threshold}-{temperature}-{MAX_DENSITY}"
        self.size = TYPICAL_BYTES * patches**2

    def example(self) -> Tensor:
        angles = torch.arange(40.0).square() / 100
        return walks.target(torch.stack([angles.cos(), angles.sin()], 1), *self.arguments)

    def compute(self, output: Tensor) -> np.ndarray:
        """(N, N) float16, or (2, entries) int32: row and column in two halves, and the value."""
        target = walks.target(output.flatten(0, 1), *self.arguments)
        if target.count_nonzero() > MAX_DENSITY * target.numel():
            return target.half().numpy()
        rows, columns = np.nonzero(values := target.numpy())
        return np.stack(
            [rows << 16 | columns, values[rows, columns].view(np.int32)], dtype=np.int32
        )

    def batch(self, stored: Sequence[np.ndarray]) -> list[csr_array | np.ndarray]:
        """Each view's (N, N) target: sparse in float32, or dense in float16."""
        return [array if array.dtype == np.float16 else self._sparse(*array) for array in stored]

    def _sparse(self, places: np.ndarray, values: np.ndarray) -> csr_array:
        starts = places.searchsorted(np.arange(self.patches + 1, dtype=np.int32) << 16)
        entries = values.view(np.float32), places & 0xFFFF, starts.astype(np.int32)
        return csr_array(entries, (self.patches, self.patches))
