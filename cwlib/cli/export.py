"""The files that ``cwlib segment`` and ``cwlib foreground`` write, and their names."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pycocotools import mask as rle

from cwlib.errors import CwlibError
from cwlib.images import find_images
from cwlib.inference.results import Foreground, Segmentation, paint
from cwlib.runtime.files import atomic

# Stored as a comment in each output, so that a later run may replace it and will not read it.
MARK, FOREGROUND_MARK = "Made by cwlib", "Made by cwlib foreground"
CUTOUT = ".cutout"
COCO_FILE = "cwlib-coco.json"


def _mark(path: Path) -> str | None:
    """The mark of the cwlib command that wrote this image, if one did."""
    try:
        with Image.open(path) as image:
            comment = image.info.get("comment")
    except Exception:  # A damaged file is not ours, and loading it will say what is wrong.
        return None
    return next((m for m in (MARK, FOREGROUND_MARK) if comment in (m, m.encode())), None)


def photographs(path: Path) -> list[Path]:
    """A file, or the images below a folder, without cwlib's own outputs."""
    return [file for file in (find_images(path) if path.is_dir() else [path]) if not _mark(file)]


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
    stems = {file: str(name).casefold() for file, name in names.items()}
    uses = Counter(stem + end for stem in stems.values() for end in ("", CUTOUT))
    return [file for file, stem in stems.items() if uses[stem] > 1]


def save(result: Segmentation, stem: Path) -> None:
    """Write the objects to ``<stem>.png`` and an overlay to ``<stem>.overlay.jpg``."""
    _write(stem, {".png": paint(result.objects), ".overlay.jpg": result.overlay()}, MARK)


def save_foreground(result: Foreground, stem: Path) -> None:
    """Write the mask, as 0 or 255, to ``<stem>.png`` and the cut-out to ``<stem>.cutout.png``."""
    cutout = result.cutout()
    _write(stem, {".png": cutout.getchannel("A"), f"{CUTOUT}.png": cutout}, FOREGROUND_MARK)


def _write(stem: Path, pictures: dict[str, Image.Image], mark: str) -> None:
    files = {Path(f"{stem}{suffix}"): picture for suffix, picture in pictures.items()}
    for path in files:
        if path.exists() and (found := _mark(path)) != mark:
            writer = "another cwlib command wrote" if found else "cwlib did not write"
            raise CwlibError(f"{path} exists and {writer} it; choose another --out.")
    notes = PngInfo()
    notes.add_text("comment", mark)
    for path, picture in files.items():
        with atomic(path) as scratch:
            picture.save(scratch, pnginfo=notes, compress_level=2, comment=mark, quality=90)


def annotations(result: Segmentation) -> list[dict[str, Any]]:
    """Each object for COCO, with a run-length mask, its ``label`` in the PNG and its ``region``."""
    columns = np.asfortranarray(result.objects)
    codes = (rle.encode((columns == label).view(np.uint8)) for label in range(len(result)))
    return [
        {
            "category_id": 1,
            "segmentation": {"size": code["size"], "counts": code["counts"].decode()},
            "area": int(rle.area(code)),
            "bbox": rle.toBbox(code).tolist(),
            "iscrowd": 0,
            "label": label,
            "region": int(result.region_of[label]),
        }
        for label, code in enumerate(codes)
    ]


def save_coco(found: Iterable[tuple[str, list[dict[str, Any]]]], path: Path) -> None:
    """Write each image's name and :func:`annotations` as an instances file with one category."""
    images: list[dict[str, Any]] = []
    objects: list[dict[str, Any]] = []
    for number, (name, entries) in enumerate(found, 1):
        height, width = entries[0]["segmentation"]["size"]
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for entry in entries:
            objects.append({"id": len(objects) + 1, "image_id": number, **entry})
    content = {"info": {"description": MARK}, "categories": [{"id": 1, "name": "object"}]}
    with atomic(path) as scratch:
        text = json.dumps(content | {"images": images, "annotations": objects})
        scratch.write_text(text, encoding="utf-8")
