"""Unlabelled photographs: a folder, a list or a PyTorch dataset."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from cwlib.datasets.sample import Sample
from cwlib.errors import CwlibError, expect
from cwlib.images import folders


def folder(path: str | Path) -> list[Sample]:
    """Every image in ``path`` and its subfolders, without hidden files and cwlib's outputs."""
    expect("a folder", path, str | os.PathLike, "a path")
    path = Path(path).expanduser()
    if not path.is_dir():
        raise CwlibError(f"{path} is not a folder.")
    if (found := folders.search(path)).faults:
        raise CwlibError(found.faults[0])
    if not found.photographs:
        raise CwlibError(f"{path} holds no image, apart from any that cwlib wrote.")
    return [Sample(file.relative_to(path).as_posix(), file) for file in found.photographs]


def samples(images: Any) -> list[Sample]:
    """A folder, or anything with a length and an index: a list, a batch or a torch ``Dataset``.

    An item is a sample, a path or an image. Of a tuple the first entry is taken, and of a mapping
    its ``"image"``, so labels are never read.
    """
    if isinstance(images, str | os.PathLike):
        return folder(Path(images))
    indexed = hasattr(images, "__len__") and hasattr(images, "__getitem__")
    if not indexed or isinstance(images, Mapping | bytes) or getattr(images, "ndim", 4) != 4:
        raise CwlibError(
            "The images must be a folder, a list, a batch or a Dataset with a length, "
            f"not {type(images).__name__}."
        )
    listed = images if isinstance(images, list | tuple) else [None] * len(images)
    return [_sample(images, index, item) for index, item in enumerate(listed)]


def _sample(images: Any, index: int, item: Any) -> Sample:
    if isinstance(item, str | os.PathLike):
        return Sample(str(item), Path(item).expanduser())
    return (
        item
        if isinstance(item, Sample)
        else Sample(f"image {index}", partial(_item, images, index))
    )


def _item(images: Any, index: int) -> Any:
    item = images[index]
    item = item[0] if isinstance(item, tuple | list) else item
    return item.get("image", item) if isinstance(item, Mapping) else item
