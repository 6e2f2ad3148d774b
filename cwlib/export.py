"""The files that ``cwlib segment`` writes, and their names."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pycocotools import mask as rle

from cwlib.errors import CwlibError
from cwlib.files import atomic
from cwlib.images import find_images
from cwlib.result import Segmentation, paint

# Stored as a comment in each output, so that a later run may replace it and will not read it.
MARK = "Made by cwlib"
COCO_FILE = "cwlib-coco.json"


def is_output(path: Path) -> bool:
    """Whether cwlib wrote this image."""
    try:
        with Image.open(path) as image:
            return image.info.get("comment") in (MARK, MARK.encode())
    except Exception:  # A damaged file is not ours, and loading it will say what is wrong.
        return False


def photographs(path: Path) -> list[Path]:
    """A file, or the images below a folder, without cwlib's own outputs."""
    return [
        file for file in (find_images(path) if path.is_dir() else [path]) if not is_output(file)
    ]


def plan(paths: Sequence[Path]) -> dict[Path, Path]:
    """Map each image in the given files and folders to its name below the output folder.

    That is its place below the folder that was given, without the suffix. Images that would share
    a name keep their suffix, and if that is not enough, the folders that tell them apart.
    """
    found: dict[Path, Path] = {}
    for path in (Path(os.path.normpath(given.absolute())) for given in paths):
        for file in photographs(path):
            found.setdefault(file, file.relative_to(path if path.is_dir() else path.parent))
    if not found:
        listed = ", ".join(map(str, paths))
        raise CwlibError(f"There is no image in {listed}, apart from any that cwlib wrote.")
    common = os.path.commonpath([file.parent for file in found])
    names = {file: place.with_suffix("") for file, place in found.items()}
    for longer in (found, {file: file.relative_to(common) for file in found}):
        names |= {file: longer[file] for file in _clashes(names)}
    if clashes := _clashes(names):
        raise CwlibError(f"{clashes[0]} and {clashes[1]} would share an output; rename one.")
    return names


def _clashes(names: dict[Path, Path]) -> list[Path]:
    # Without regard to case, as on macOS and Windows.
    uses = Counter(str(name).casefold() for name in names.values())
    return [file for file, name in names.items() if uses[str(name).casefold()] > 1]


def save(result: Segmentation, stem: Path) -> None:
    """Write the objects to ``<stem>.png`` and an overlay to ``<stem>.overlay.jpg``."""
    labels, tinted = Path(f"{stem}.png"), Path(f"{stem}.overlay.jpg")
    for path in (labels, tinted):
        if path.exists() and not is_output(path):
            raise CwlibError(f"{path} exists and cwlib did not write it; choose another --out.")
    notes = PngInfo()
    notes.add_text("comment", MARK)
    with atomic(labels) as scratch:
        paint(result.objects).save(scratch, pnginfo=notes)
    with atomic(tinted) as scratch:
        result.overlay().save(scratch, quality=90, comment=MARK)


class CocoFile:
    """Objects as a COCO instances file, with run-length masks and the one category ``object``."""

    def __init__(self) -> None:
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def add(self, result: Segmentation, name: str) -> None:
        """Add one photograph. Annotations also give their ``label`` in the PNG and ``region``."""
        image_id, (width, height) = len(self.images) + 1, result.image.size
        self.images.append({"id": image_id, "file_name": name, "width": width, "height": height})
        columns = np.asfortranarray(result.objects)
        for label, region in enumerate(result.region_of.tolist()):
            code = rle.encode((columns == label).view(np.uint8))
            self.annotations.append(
                {
                    "id": len(self.annotations) + 1,
                    "image_id": image_id,
                    "category_id": 1,
                    "segmentation": {"size": code["size"], "counts": code["counts"].decode()},
                    "area": int(rle.area(code)),
                    "bbox": rle.toBbox(code).tolist(),
                    "iscrowd": 0,
                    "label": label,
                    "region": region,
                }
            )

    def save(self, path: Path) -> None:
        """Write the JSON."""
        content = {"info": {"description": MARK}, "categories": [{"id": 1, "name": "object"}]}
        with atomic(path) as scratch:
            scratch.write_text(json.dumps(content | vars(self)), encoding="utf-8")
