"""Patch features on disk, so that the frozen backbone sees each view only once."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from cwlib.backbone import Backbone
from cwlib.datasets import Sample
from cwlib.errors import CwlibError
from cwlib.files import atomic, cache_root
from cwlib.images import View

Item = tuple[Sample, View]
FORMAT = 1  # Raise it whenever the same key would give other numbers.
_FEATURES, _ATTENTION = ".npy", ".attention.npy"


def render(items: Sequence[Item]) -> np.ndarray:
    """Decode and crop in threads: (B, size, size, 3) uint8."""
    with ThreadPoolExecutor() as pool:
        return np.stack(list(pool.map(lambda item: item[1].pixels(item[0].image()), items)))


class CachedFeatures:
    """The features of a list of (sample, view) pairs; creating it computes any that are missing.

    Each pair is one float16 ``.npy`` file, named by image content, backbone and view, with a
    second file for the ``attention`` if that is asked for. Files appear whole or not at all, so
    runs can be killed and can share a cache. They are mapped only while they are read, so memory
    does not grow with the dataset.
    """

    def __init__(
        self,
        backbone: Backbone,
        items: Sequence[Item],
        progress: bool = True,
        attention: bool = False,
    ) -> None:
        self.folder = cache_root() / f"features-v{FORMAT}/{backbone.name}-{backbone.fingerprint}"
        self.keys = [hashlib.sha256(f"{s.digest} {v}".encode()).hexdigest()[:32] for s, v in items]
        self.device = backbone.device
        suffixes = [_FEATURES, _ATTENTION] if attention else [_FEATURES]
        missing = [
            index
            for index in range(len(items))
            if not all(self._path(index, suffix).exists() for suffix in suffixes)
        ]
        chunk = 64 if self.device.type == "cuda" else 12
        with tqdm(total=len(missing), desc="Features", disable=not (progress and missing)) as bar:
            for start in range(0, len(missing), chunk):
                indices = missing[start : start + chunk]
                pixels = render([items[index] for index in indices])
                outputs = backbone.attend(pixels) if attention else [backbone(pixels)]
                for suffix, output in zip(suffixes, outputs, strict=True):
                    self._write(indices, suffix, output.half())
                bar.update(len(indices))

    def read(self, indices: Sequence[int]) -> Tensor:
        """(B, h, w, D) float32 features, on the backbone's device."""
        return self._read(indices, _FEATURES)

    def attention(self, indices: Sequence[int]) -> Tensor:
        """(B, 1 + N, N), as :meth:`cwlib.backbone.Backbone.attend` gives it."""
        return self._read(indices, _ATTENTION)

    def _path(self, index: int, suffix: str) -> Path:
        return self.folder / f"{self.keys[index]}{suffix}"

    def _read(self, indices: Sequence[int], suffix: str) -> Tensor:
        stored = np.stack([np.load(self._path(index, suffix), mmap_mode="r") for index in indices])
        return torch.from_numpy(stored).to(self.device).float()

    def _write(self, indices: Sequence[int], suffix: str, output: Tensor) -> None:
        if not output.isfinite().all():
            raise CwlibError("This backbone's features do not fit in float16; use views=0.")
        for index, array in zip(indices, output.cpu().numpy(), strict=True):
            with atomic(self._path(index, suffix)) as scratch:
                np.save(scratch, array)
