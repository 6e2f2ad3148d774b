"""COCO instances (Lin et al., 2014)."""

import io
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO

from cwlib.datasets.sample import IGNORE, Sample, Truth, data_root, lines, pick, require

LAYOUT = "coco/ with <split>2017/ and annotations/instances_<split>2017.json"


def coco(split: str, root: str | Path | None = None) -> list[Sample]:
    """The images of ``train`` or ``val``, in order of id."""
    base = data_root(root) / "coco"
    images = require(base / f"{split}2017", "coco", LAYOUT)
    annotations = require(base / f"annotations/instances_{split}2017.json", "coco", LAYOUT)
    index = read_index(annotations)
    return [_sample(index, number, images) for number in sorted(index.imgs)]


def coco20k(split: str = "test", root: str | Path | None = None) -> list[Sample]:
    """The fixed list of 19,817 images from ``train2014`` on which CorLoc is reported."""
    parts = "train2014", "annotations/instances_train2014.json", "coco_20k_filenames.txt"
    layout = f"{pick('coco20k', split, {'test': 'coco20k'})}/ with {', '.join(parts)}"
    base = data_root(root) / "coco20k"
    images, annotations, listing = (require(base / part, "coco20k", layout) for part in parts)
    index = read_index(annotations)
    return [_sample(index, int(Path(line).stem[-12:]), images) for line in lines(listing)]


def read_index(annotations: Path) -> COCO:
    """An annotation file, indexed."""
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        return COCO(annotations)


def _sample(index: COCO, image_id: int, images: Path) -> Sample:
    file = images / index.imgs[image_id]["file_name"]
    truth, boxes = partial(_truth, index, image_id), partial(_boxes, index, image_id)
    return Sample(file.stem, file, truth, upright=False, boxes=boxes)


def _boxes(index: COCO, image_id: int) -> np.ndarray:
    boxes = np.reshape([a["bbox"] for a in index.imgToAnns[image_id] if not a["iscrowd"]], (-1, 4))
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).round()


def _truth(index: COCO, image_id: int) -> Truth:
    entry = index.imgs[image_id]
    maps = np.zeros((7, entry["height"], entry["width"]), np.int32)
    instances, classes, authors, claims, all_instances, all_classes, all_claims = maps
    for number, annotation in enumerate(index.imgToAnns[image_id]):
        mask, category = index.annToMask(annotation).astype(bool), annotation["category_id"]
        # As released: the first object weighs zero, and overlaps add up to other ids.
        authors[mask] += number
        all_instances[mask], all_classes[mask] = number + 1, category
        all_claims += mask
        if not annotation["iscrowd"]:
            instances[mask], classes[mask] = number + 1, classes[mask].clip(min=category)
            claims += mask
    instances[claims > 1] = all_instances[all_claims > 1] = all_classes[all_claims > 1] = IGNORE
    return Truth(instances, classes, authors, Truth(all_instances, all_classes, authors))
