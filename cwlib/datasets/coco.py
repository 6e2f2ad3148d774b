"""COCO 2017 instances (Lin et al., 2014)."""

import io
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO

from cwlib.datasets.sample import IGNORE, Sample, Truth, data_root, require

LAYOUT = "coco/ with <split>2017/ and annotations/instances_<split>2017.json"


def coco(split: str, root: str | Path | None = None) -> list[Sample]:
    """The images of ``train`` or ``val``, in order of id."""
    base = data_root(root) / "coco"
    images = require(base / f"{split}2017", "coco", LAYOUT)
    annotations = require(base / f"annotations/instances_{split}2017.json", "coco", LAYOUT)
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        index = COCO(annotations)
    return [
        Sample(
            Path(entry["file_name"]).stem,
            images / entry["file_name"],
            partial(_truth, index, image_id),
            upright=False,
        )
        for image_id, entry in sorted(index.imgs.items())
    ]


def _truth(index: COCO, image_id: int) -> Truth:
    entry = index.imgs[image_id]
    instances, classes, authors, claims = np.zeros((4, entry["height"], entry["width"]), np.int32)
    for number, annotation in enumerate(index.imgToAnns[image_id]):
        mask = index.annToMask(annotation).astype(bool)
        # As released: the first object weighs zero, and overlaps add up to other ids.
        authors[mask] += number
        if not annotation["iscrowd"]:
            instances[mask], classes[mask] = number + 1, annotation["category_id"]
            claims += mask
    instances[claims > 1] = classes[claims > 1] = IGNORE
    return Truth(instances, classes, authors)
