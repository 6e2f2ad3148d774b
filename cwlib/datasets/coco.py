"""COCO instances (Lin et al., 2014)."""

from functools import partial
from pathlib import Path

import numpy as np
from pycocotools import mask as rle

from cwlib.datasets.instances import Entry, read_instances
from cwlib.datasets.sample import IGNORE, Sample, Truth, data_root, lines, pick, require

LAYOUT = "coco/ with <split>2017/ and annotations/instances_<split>2017.json"


def coco(split: str, root: str | Path | None = None) -> list[Sample]:
    """The images of ``train`` or ``val``, in order of id."""
    base = data_root(root) / "coco"
    images = require(base / f"{split}2017", "coco", LAYOUT)
    annotations = require(base / f"annotations/instances_{split}2017.json", "coco", LAYOUT)
    entries = read_instances(annotations).values()
    return [labelled(entry, images) for entry in sorted(entries, key=lambda entry: entry.place)]


def coco20k(split: str = "test", root: str | Path | None = None) -> list[Sample]:
    """The fixed list of 19,817 images from ``train2014`` on which CorLoc is reported."""
    parts = "train2014", "annotations/instances_train2014.json", "coco_20k_filenames.txt"
    layout = f"{pick('coco20k', split, {'test': 'coco20k'})}/ with {', '.join(parts)}"
    base = data_root(root) / "coco20k"
    images, annotations, listing = (require(base / part, "coco20k", layout) for part in parts)
    entries = read_instances(annotations)
    return [labelled(entries[int(Path(line).stem[-12:])], images) for line in lines(listing)]


def labelled(entry: Entry, images: Path) -> Sample:
    """An image of a COCO file, which lies below the folder ``images``."""
    truth, boxes = partial(_truth, entry), partial(_boxes, entry)
    name = str(entry.name.with_suffix(""))
    return Sample(name, images / entry.name, truth, upright=False, boxes=boxes, entry=entry)


def _boxes(entry: Entry) -> np.ndarray:
    boxes = np.reshape([entry.box(a) for a in entry.annotations if not a.get("iscrowd")], (-1, 4))
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).round()


def _truth(entry: Entry) -> Truth:
    maps = np.zeros((7, *entry.shape), np.int32)
    instances, classes, authors, claims, all_instances, all_classes, all_claims = maps
    for number, annotation in enumerate(entry.annotations):
        mask, category = rle.decode(entry.mask(annotation)).view(bool), annotation["class"]
        # As released: the first object weighs zero, and overlaps add up to other ids.
        authors[mask] += number
        all_instances[mask], all_classes[mask] = number + 1, category
        all_claims += mask
        if not annotation.get("iscrowd"):
            instances[mask], classes[mask] = number + 1, classes[mask].clip(min=category)
            claims += mask
    instances[claims > 1] = all_instances[all_claims > 1] = all_classes[all_claims > 1] = IGNORE
    return Truth(instances, classes, authors, Truth(all_instances, all_classes, authors))
