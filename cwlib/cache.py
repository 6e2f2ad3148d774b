"""Patch features on disk, so that the frozen backbone sees each view only once."""

import hashlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from cwlib import loading
from cwlib.backbone import Backbone
from cwlib.datasets import Sample
from cwlib.errors import CwlibError
from cwlib.files import atomic, cache_root
from cwlib.images import AnyView

Item = tuple[Sample, AnyView]
FORMAT = 2  # Raise it whenever the same key would give other numbers.


def render(items: Sequence[Item]) -> np.ndarray:
    """Decode and crop in threads: (B, size, size, 3) uint8."""
    return np.stack(_pixels(items))


def _pixels(items: Sequence[Item]) -> list[np.ndarray]:
    return loading.each(lambda item: item[1].pixels(item[0].image()), items)


class CachedFeatures:
    """The backbone's outputs for (sample, view) pairs; creating it computes any that are missing.

    Each of the ``outputs`` of :meth:`cwlib.backbone.Backbone.look` is one float16 ``.npy`` file,
    named by image content, backbone and view. Files appear whole or not at all, so runs can be
    killed and can share a cache. They are read only when needed, so memory does not grow with
    the dataset.
    """

    def __init__(
        self,
        backbone: Backbone,
        items: Sequence[Item],
        progress: bool = True,
        outputs: Sequence[str] = ("features",),
    ) -> None:
        self.folder = cache_root() / f"features-v{FORMAT}/{backbone.label}"
        self.keys = [hashlib.sha256(f"{s.digest} {v}".encode()).hexdigest()[:32] for s, v in items]
        self.device = backbone.device
        missing = [
            index
            for index in range(len(items))
            if not all(self._path(index, name).exists() for name in outputs)
        ]
        size = 64 if self.device.type == "cuda" else 12
        chunks = [missing[start : start + size] for start in range(0, len(missing), size)]

        def stacks(indices: list[int]) -> list[Tensor]:
            groups = groupby(_pixels([items[index] for index in indices]), np.shape)
            return [loading.stack(list(alike)) for _, alike in groups]

        loaded = loading.ahead(stacks, chunks, self.device, len(missing))
        bar = tqdm(total=len(missing), desc="Features", disable=not (progress and missing))
        # Files are written while the backbone works on the next chunk.
        with bar, ThreadPoolExecutor() as writers:
            writing: list[Future[None]] = []
            for indices, groups in zip(chunks, loaded, strict=True):
                seen = [backbone.look(pixels, outputs) for pixels in groups]
                arrays = {name: [a for s in seen for a in _half(s[name])] for name in outputs}
                _finish(writing)
                writing = [
                    writers.submit(_save, self._path(index, name), array)
                    for name in outputs
                    for index, array in zip(indices, arrays[name], strict=True)
                ]
                bar.update(len(indices))
            _finish(writing)

    def stored(
        self, indices: Sequence[int], output: str = "features", dtype: torch.dtype = torch.float16
    ) -> Tensor:
        """One output for views of the same shape, on the CPU."""
        stacked = torch.empty(0, dtype=dtype)
        for place, index in enumerate(indices):
            view = torch.from_numpy(np.load(self._path(index, output)))
            stacked = stacked if place else stacked.new_empty(len(indices), *view.shape)
            stacked[place] = view
        return stacked

    def read(self, indices: Sequence[int], output: str = "features") -> Tensor:
        """One output for views of the same shape, in float32 on the backbone's device."""
        return self.stored(indices, output).to(self.device).float()

    def size(self, output: str) -> int:
        """The bytes in one output of every view, if all have the same shape."""
        return len(self.keys) * self.stored([0], output).nbytes

    def whole(self, output: str) -> Tensor:
        """One output of every view, in float16 on the backbone's device."""
        first, count = self.stored([0], output), len(self.keys)
        held = first.new_empty(count, *first.shape[1:], device=self.device)
        size = math.ceil(2**24 / first.nbytes)
        chunks = [range(count)[start : start + size] for start in range(0, count, size)]
        loaded = loading.ahead(lambda part: [self.stored(part, output)], chunks, self.device, count)
        for part, (values,) in zip(chunks, loaded, strict=True):
            held[part.start : part.stop] = values
        return held

    def derived(self, index: int, name: str, compute: Callable[[int], np.ndarray]) -> np.ndarray:
        """An array that is stored beside a view's outputs, and computed if it is not there."""
        if not (path := self._path(index, name)).exists():
            _save(path, compute(index))
        return np.load(path)

    def _path(self, index: int, output: str) -> Path:
        suffix = "" if output == "features" else f".{output}"
        return self.folder / f"{self.keys[index]}{suffix}.npy"


def _half(output: Tensor) -> np.ndarray:
    if not (output := output.half()).isfinite().all():
        raise CwlibError("This backbone's features do not fit in float16; use views=0.")
    return output.cpu().numpy()


def _save(path: Path, array: np.ndarray) -> None:
    with atomic(path) as scratch:
        np.save(scratch, array)


def _finish(writing: list[Future[None]]) -> None:
    for future in writing:
        future.result()
