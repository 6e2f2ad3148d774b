"""PASCAL VOC 2012 segmentation (Everingham et al., 2010)."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from cwlib.datasets.sample import IGNORE, Sample, Truth, data_root, require
from cwlib.errors import CwlibError

LAYOUT = (
    "VOCdevkit/VOC2012/ with JPEGImages/, SegmentationClass/, SegmentationObject/ "
    "and ImageSets/Segmentation/<split>.txt"
)
VOID = 255


def voc(split: str, root: str | Path | None = None) -> list[Sample]:
    """The images that ``ImageSets/Segmentation/<split>.txt`` lists."""
    base = data_root(root) / "VOCdevkit/VOC2012"
    listing = require(base / f"ImageSets/Segmentation/{split}.txt", "voc", LAYOUT)
    return [
        Sample(name, base / f"JPEGImages/{name}.jpg", partial(_truth, base, name), upright=False)
        for name in listing.read_text(encoding="utf-8-sig").split()
    ]


def _truth(base: Path, name: str) -> Truth:
    instances = _indices(base / f"SegmentationObject/{name}.png")
    classes = _indices(base / f"SegmentationClass/{name}.png")
    return Truth(
        instances=np.where(instances == VOID, IGNORE, instances),
        classes=np.where(classes == VOID, IGNORE, classes),
        authors=classes,
    )


def _indices(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as mask:
            if mask.mode not in ("P", "L"):
                raise CwlibError(f"{path} holds {mask.mode} colours, not palette indices.")
            return np.array(mask, dtype=np.int32)
    except OSError as error:
        raise CwlibError(f"Cannot read the mask {path}: {error}") from error
