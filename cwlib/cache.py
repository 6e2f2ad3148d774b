"""Patch features on disk, so that the frozen backbone sees each view only once."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor
from tqdm import tqdm

from cwlib.backbone import Backbone
from cwlib.datasets import Sample
from cwlib.errors import CwlibError
from cwlib.files import atomic
from cwlib.images import View

Item = tuple[Sample, View]
FORMAT = 1


def cache_root() -> Path:
    """``$CWLIB_CACHE``, or the user's cache folder."""
    return Path(os.environ.get("CWLIB_CACHE") or user_cache_path("cwlib"))


def render(items: Sequence[Item]) -> np.ndarray:
    """Decode and crop in threads: (B, size, size, 3) uint8."""
    with ThreadPoolExecutor() as pool:
        return np.stack(list(pool.map(lambda item: item[1].pixels(item[0].image()), items)))


class CachedFeatures:
    """The features of a list of (sample, view) pairs; creating it computes any that are missing.

    Each pair is one float16 ``.npy`` file, named by image content, backbone and view. Files appear
    whole or not at all, so runs can be killed and can share a cache. They are mapped only while
    they are read, so memory does not grow with the dataset.
    """

    def __init__(self, backbone: Backbone, items: Sequence[Item], progress: bool = True) -> None:
        folder = cache_root() / f"features-v{FORMAT}" / f"{backbone.name}-{backbone.fingerprint}"
        keys = [hashlib.sha256(f"{s.digest} {view}".encode()).hexdigest()[:32] for s, view in items]
        self.paths = [folder / f"{key}.npy" for key in keys]
        self.device = backbone.device
        missing = [pair for pair in zip(self.paths, items, strict=True) if not pair[0].exists()]
        chunk = 128 if self.device.type == "cuda" else 12
        with tqdm(total=len(missing), desc="Features", disable=not (progress and missing)) as bar:
            for start in range(0, len(missing), chunk):
                paths, batch = zip(*missing[start : start + chunk], strict=True)
                features = backbone(render(batch)).half()
                if not features.isfinite().all():
                    raise CwlibError(f"The features of {backbone.name} do not fit in float16.")
                for path, grid in zip(paths, features.cpu().numpy(), strict=True):
                    with atomic(path) as scratch:
                        np.save(scratch, grid)
                bar.update(len(paths))

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[Tensor]:
        """Each (h, w, D) grid of features in turn."""
        return (self.read([index])[0] for index in range(len(self)))

    def read(self, indices: Sequence[int]) -> Tensor:
        """(B, h, w, D) float32 features, on the backbone's device."""
        stored = np.stack([np.load(self.paths[index], mmap_mode="r") for index in indices])
        return torch.from_numpy(stored).to(self.device).float()
