"""Patch features on disk, so that the frozen backbone sees each view only once."""

import hashlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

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
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda item: item[1].pixels(item[0].image()), items))


class CachedFeatures:
    """The backbone's outputs for (sample, view) pairs; creating it computes any that are missing.

    Each of the ``outputs`` of :meth:`cwlib.backbone.Backbone.look` is one float16 ``.npy`` file,
    named by image content, backbone and view. Files appear whole or not at all, so runs can be
    killed and can share a cache. They are mapped only while they are read, so memory does not
    grow with the dataset.
    """

    def __init__(
        self,
        backbone: Backbone,
        items: Sequence[Item],
        progress: bool = True,
        outputs: Sequence[str] = ("features",),
    ) -> None:
        self.folder = cache_root() / f"features-v{FORMAT}/{backbone.name}-{backbone.fingerprint}"
        self.keys = [hashlib.sha256(f"{s.digest} {v}".encode()).hexdigest()[:32] for s, v in items]
        self.device = backbone.device
        self._resident: dict[str, Tensor] = {}
        missing = [
            index
            for index in range(len(items))
            if not all(self._path(index, name).exists() for name in outputs)
        ]
        chunk = 64 if self.device.type == "cuda" else 12
        with tqdm(total=len(missing), desc="Features", disable=not (progress and missing)) as bar:
            for start in range(0, len(missing), chunk):
                indices = missing[start : start + chunk]
                pixels = dict(zip(indices, _pixels([items[i] for i in indices]), strict=True))
                for _, group in groupby(pixels.items(), lambda entry: entry[1].shape):
                    alike, arrays = zip(*group, strict=True)
                    for name, output in backbone.look(np.stack(arrays), outputs).items():
                        self._write(alike, name, output.half())
                bar.update(len(indices))

    def read(self, indices: Sequence[int], output: str = "features") -> Tensor:
        """One output for views of the same shape, in float32 on the backbone's device."""
        if output in self._resident:
            return self._resident[output][torch.tensor(indices)].float()
        stored = np.stack([np.load(self._path(index, output), mmap_mode="r") for index in indices])
        return torch.from_numpy(stored).to(self.device).float()

    def keep(self, output: str, limit: int) -> None:
        """Hold one output of every view on the device, if that takes at most ``limit`` bytes."""
        shape = len(self.keys), *self.read([0], output).shape[1:]
        if 2 * math.prod(shape) <= limit:
            held = torch.empty(shape, dtype=torch.float16, device=self.device)
            for start in range(0, len(held), 128):
                held[start : start + 128] = self.read(range(len(held))[start : start + 128], output)
            self._resident[output] = held

    def derived(self, index: int, name: str, compute: Callable[[int], np.ndarray]) -> np.ndarray:
        """An array that is stored beside a view's outputs, and computed if it is not there."""
        if not (path := self._path(index, name)).exists():
            with atomic(path) as scratch:
                np.save(scratch, compute(index))
        return np.load(path)

    def _path(self, index: int, output: str) -> Path:
        suffix = "" if output == "features" else f".{output}"
        return self.folder / f"{self.keys[index]}{suffix}.npy"

    def _write(self, indices: Sequence[int], name: str, output: Tensor) -> None:
        if not output.isfinite().all():
            raise CwlibError("This backbone's features do not fit in float16; use views=0.")
        for index, array in zip(indices, output.cpu().numpy(), strict=True):
            with atomic(self._path(index, name)) as scratch:
                np.save(scratch, array)
