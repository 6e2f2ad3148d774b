"""COCO files as people have them, checked before pycocotools sees them, since it can crash."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from pycocotools import mask as rle

from cwlib.errors import CwlibError

Annotation = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """One image of the COCO file ``source``, with its ``id`` as written, and its (H, W) ``shape``.

    A file of boxes alone is not ``masked``. Each annotation gains a ``class``, which is its
    category as a whole number above 0.
    """

    source: Path
    id: Any
    name: PurePosixPath
    shape: tuple[int, int]
    annotations: list[Annotation] = field(default_factory=list)
    masked: bool = True

    @property
    def place(self) -> tuple[bool, int | str]:
        """Sorts entries by id, with numbers before other text."""
        return isinstance(key(self.id), str), key(self.id)

    def mask(self, annotation: Annotation) -> dict[str, Any]:
        """An annotation's polygons or runs, as compressed runs."""
        with _reading(self.source, f"a mask of {self.name}"):
            if not (found := annotation.get("segmentation")):
                raise ValueError("it has no segmentation")
            if isinstance(found, list):
                parts = found if isinstance(found[0], list) else [found]
                points = (self._numbers(part).reshape(-1, 2) for part in parts)
                # Fewer points cover nothing, and pycocotools would take two for a box.
                parts = [part.ravel().tolist() for part in points if len(part) > 2]
                return rle.merge(rle.frPyObjects(parts or [[0] * 6], *self.shape))
            if tuple(found["size"]) != self.shape:
                raise ValueError(f"its size is {found['size']}, and the image's {[*self.shape]}")
            text = isinstance(found["counts"], str)
            counts = _unpacked(found["counts"]) if text else np.array(found["counts"], int)
            if counts.sum() != np.prod(self.shape) or counts.min() < 0:
                raise ValueError("its runs do not cover the image")
            return rle.frPyObjects({"size": self.shape, "counts": counts}, *self.shape)

    def box(self, annotation: Annotation) -> list[float]:
        """An annotation's left, top, width and height."""
        if not annotation.get("bbox"):
            return rle.toBbox(self.mask(annotation)).tolist()
        with _reading(self.source, f"a box of {self.name}"):
            return self._numbers(annotation["bbox"]).reshape(4).tolist()

    def score(self, annotation: Annotation, default: float | None = None) -> float:
        """An annotation's confidence."""
        with _reading(self.source, f"a score of {self.name}"):
            if not np.isfinite(score := np.float64(annotation.get("score", default))):
                raise ValueError("it is missing, or not a number")
            return float(score)

    def _numbers(self, values: list[Any]) -> np.ndarray:
        numbers = np.array(values, float)
        if not (np.abs(numbers) <= 10 * max(self.shape)).all():
            raise ValueError("a coordinate is null, or far outside the image")
        return numbers


def _unpacked(text: str) -> np.ndarray:
    """The lengths of compressed runs, which pycocotools reads without checking their sum."""
    codes = np.frombuffer(text.encode("ascii"), np.uint8).astype(int) - 48
    # A number has five bits in each character, and from the fourth on is a difference.
    ends = np.flatnonzero(codes & 32 == 0)
    starts = np.append(0, ends[:-1] + 1)
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, ends + 1 - starts))
    counts = np.add.reduceat((codes & 31) << shifts, starts) - (
        (codes[ends] & 16) << shifts[ends] + 1
    )
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts


def key(number: Any) -> int | str:
    """An id, such that 7, 7.0 and "7" are the same."""
    text = str(number).removesuffix(".0")
    return int(text) if text.removeprefix("-").isdecimal() else str(number)


def read_json(path: Path) -> Any:
    """A file's content, in any encoding that JSON has had, with or without a byte-order mark."""
    with _reading(path, "the content"):
        return json.loads(path.read_bytes())


def read_instances(path: Path, content: Any = None) -> dict[int | str, Entry]:
    """The images in a file, or in its ``content`` if that was read already, by :func:`key`."""
    content, entries = read_json(path) if content is None else content, {}
    with _reading(path, "the images"):
        if not isinstance(content, dict):
            raise ValueError("it is a list of results, and names no image")
        annotations = content.get("annotations") or []
        masked = not annotations or any(each.get("segmentation") for each in annotations)
        for image in content["images"]:
            name = PurePosixPath(image["file_name"].replace("\\", "/"))
            height, width = (int(float(image[side])) for side in ("height", "width"))
            if key(image["id"]) in entries or min(height, width) < 1:
                raise ValueError(f"{name} has no size, or the id of another image")
            entries[key(image["id"])] = Entry(path, image["id"], name, (height, width), [], masked)
    return annotated(path, entries, annotations)


def annotated(
    path: Path, entries: dict[int | str, Entry], annotations: list[Annotation]
) -> dict[int | str, Entry]:
    """Add each annotation from the file ``path`` to its image's entry."""
    with _reading(path, "the annotations"):
        categories = {key(each.get("category_id", 1)) for each in annotations}
        order = sorted(categories, key=lambda name: (isinstance(name, str), name))
        usual = all(isinstance(name, int) and 0 < name < 1000 for name in order)
        classes = {name: name if usual else rank for rank, name in enumerate(order, 1)}
        for each in annotations:
            if (entry := entries.get(key(each["image_id"]))) is None:
                raise ValueError(f"there is no image with the id {each['image_id']!r}")
            each["class"] = classes[key(each.get("category_id", 1))]
            each["iscrowd"] = int(each.get("iscrowd") or 0)
            entry.annotations.append(each)
    return entries


@contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise CwlibError(f"Cannot read {what} in {path}: {cause}.") from error
