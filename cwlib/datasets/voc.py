"""PASCAL VOC (Everingham et al., 2010)."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from cwlib.datasets.sample import IGNORE, Sample, Truth, data_root, indices, lines, require
from cwlib.errors import CwlibError

LAYOUT = (
    "VOCdevkit/VOC2012/ with JPEGImages/, SegmentationClass/, SegmentationObject/ "
    "and ImageSets/Segmentation/<split>.txt"
)
VOID = 255
SIDES = ("xmin", "ymin", "xmax", "ymax")


def voc(split: str, root: str | Path | None = None) -> list[Sample]:
    """The images that ``ImageSets/Segmentation/<split>.txt`` lists."""
    base = data_root(root) / "VOCdevkit/VOC2012"
    listing = require(base / f"ImageSets/Segmentation/{split}.txt", "voc", LAYOUT)
    return [_sample(base, name, partial(_truth, base, name)) for name in lines(listing)]


def voc_boxes(year: str, split: str, root: str | Path | None = None) -> list[Sample]:
    """The images that ``ImageSets/Main/<split>.txt`` lists for a year, with boxes alone."""
    base = data_root(root) / f"VOCdevkit/VOC{year}"
    layout = f"VOCdevkit/VOC{year}/ with JPEGImages/, Annotations/ and ImageSets/Main/<split>.txt"
    listing = require(base / f"ImageSets/Main/{split}.txt", f"voc{year[2:]}", layout)
    return [_sample(base, name, None) for name in lines(listing)]


def _sample(base: Path, name: str, truth: Callable[[], Truth] | None) -> Sample:
    boxes = partial(_boxes, base / f"Annotations/{name}.xml")
    return Sample(name, base / f"JPEGImages/{name}.jpg", truth, upright=False, boxes=boxes)


def _boxes(path: Path) -> np.ndarray:
    try:
        # Direct children only, since a person's parts have boxes too.
        found = ElementTree.parse(path).findall("object/bndbox")
        corners = [[float(box.findtext(side, "")) for side in SIDES] for box in found]
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise CwlibError(f"Cannot read the boxes in {path}: {error}") from error
    return np.reshape(corners, (-1, 4)) - [1, 1, 0, 0]  # They count from 1, and are inclusive.


def _truth(base: Path, name: str) -> Truth:
    instances = indices(base / f"SegmentationObject/{name}.png")
    classes = indices(base / f"SegmentationClass/{name}.png")
    return Truth(
        instances=np.where(instances == VOID, IGNORE, instances),
        classes=np.where(classes == VOID, IGNORE, classes),
        authors=classes,
    )
