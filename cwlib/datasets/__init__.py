"""Benchmarks, folders and generated scenes, all as lists of :class:`Sample`."""

from pathlib import Path

from cwlib.datasets.coco import coco
from cwlib.datasets.folder import folder
from cwlib.datasets.sample import IGNORE, Sample, Truth, data_root
from cwlib.datasets.scenes import scenes
from cwlib.datasets.voc import voc
from cwlib.errors import CwlibError

__all__ = ["IGNORE", "Sample", "Truth", "coco", "data_root", "folder", "load", "scenes", "voc"]

_SCENES = {"train": (96, 0), "val": (24, 1)}


def load(dataset: str, split: str, root: str | Path | None = None) -> list[Sample]:
    """A split of ``"voc"``, ``"coco"`` or ``"scenes"``, found under :func:`data_root`."""
    if dataset == "scenes":
        if split not in _SCENES:
            raise CwlibError(f"The scenes have the splits train and val, not {split!r}.")
        return scenes(*_SCENES[split])
    loaders = {"voc": voc, "coco": coco}
    if dataset not in loaders:
        raise CwlibError(f"There is no dataset {dataset!r}; there are voc, coco and scenes.")
    return loaders[dataset](split, root)
