"""Benchmarks, folders and generated scenes, all as lists of :class:`Sample`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from cwlib.datasets.coco import coco, coco20k
from cwlib.datasets.cocostuff import cocostuff
from cwlib.datasets.extraction import birds, flowers, predicted
from cwlib.datasets.folder import folder, samples
from cwlib.datasets.rendered import clevrtex, movi
from cwlib.datasets.saliency import dut_omron, duts, ecssd
from cwlib.datasets.sample import IGNORE, Sample, Truth, data_root, pick
from cwlib.datasets.scenes import scenes
from cwlib.datasets.voc import voc, voc_boxes
from cwlib.errors import CwlibError

__all__ = [
    "IGNORE",
    "Sample",
    "Truth",
    "coco",
    "data_root",
    "folder",
    "load",
    "samples",
    "scenes",
    "voc",
]

_SCENES = {"train": (96, 0), "val": (24, 1), "large": (1024, 2), "test": (100, 3), "tiny": (4, 1)}
LOADERS: dict[str, Callable[[str, str | Path | None], list[Sample]]] = {
    "scenes": lambda split, _: scenes(*pick("scenes", split, _SCENES)),
    "folder": lambda name, root: folder(data_root(root) / Path(name).expanduser()),
    "voc": voc,
    "coco": coco,
    "cocostuff27": partial(cocostuff, 27),
    "cocostuff3": partial(cocostuff, 3),
    "birds": birds,
    "dogs": partial(predicted, "dogs"),
    "cars": partial(predicted, "cars"),
    "flowers": flowers,
    "movi-c": partial(movi, "c"),
    "movi-e": partial(movi, "e"),
    "clevrtex": clevrtex,
    "duts": duts,
    "ecssd": ecssd,
    "dut-omron": dut_omron,
    "voc07": partial(voc_boxes, "2007"),
    "voc12": partial(voc_boxes, "2012"),
    "coco20k": coco20k,
}


def load(dataset: str, split: str, root: str | Path | None = None) -> list[Sample]:
    """A split of any dataset in :doc:`/book/datasets`, found under :func:`data_root`."""
    if dataset not in LOADERS:
        raise CwlibError(f"There is no dataset {dataset!r}; there are {', '.join(LOADERS)}.")
    return LOADERS[dataset](split, root)
