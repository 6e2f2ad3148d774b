"""``cwlib-coco.json``, which is made from the results beside it, and so agrees with them."""

import argparse
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import find_objects

from cwlib.cli.outputs import VERSION, Folder, Job
from cwlib.datasets.instances import Entry, read_instances, read_json
from cwlib.errors import CwlibError
from cwlib.images.folders import MARK
from cwlib.runtime.files import atomic
from cwlib.scoring import coco

COCO_FILE, RESULTS_FILE = "cwlib-coco.json", "cwlib-results.json"
# During a run the file is rewritten at most this often, and takes at most this share of the time.
SECONDS, SHARE = 10, 0.02


class Listing:
    """The COCO file of a folder. It is kept if the arguments ask for one, or if there is one."""

    def __init__(self, folder: Folder, arguments: argparse.Namespace) -> None:
        self.folder, self.path, self.polygons = folder, folder.path / COCO_FILE, arguments.polygons
        self.wanted, ids = arguments.coco or arguments.polygons or arguments.ids, arguments.ids
        # By the result's file: the image's entry, and its annotations.
        self.known: dict[str, tuple[dict[str, Any], list[Any]]] = {}
        if self.path.exists() and folder.command.name != "foreground":
            content = read_json(self.path)
            info = content.get("info", {}) if isinstance(content, dict) else {}
            if [info.get("version"), info.get("command")] == [VERSION, folder.command.name]:
                self.wanted, ids = True, ids or (info["ids"] and folder.path / info["ids"])
                annotations = defaultdict(list)
                for each in content["annotations"]:
                    annotations[each["image_id"]].append(each)
                self.known = {i["result"]: (i, annotations[i["id"]]) for i in content["images"]}
            elif self.wanted:
                raise CwlibError(
                    f"{self.path} is from another command or release, and would be replaced; "
                    "choose another --out."
                )
        self.ids, self.category, self.named = ids and ids.resolve(), 1, defaultdict(list)
        if ids:
            for entry in read_instances(ids, content := read_json(ids)).values():
                self.named[entry.name.name].append(entry)
            # COCOeval passes over any category that the truth lacks, even without useCats.
            self.category = (content.get("categories") or [{"id": 1}])[0]["id"]
        self._claimed: dict[Any, Path] = {}

    def check(self, file: Path, size: tuple[int, int] | None = None) -> Entry | None:
        """A photograph's entry in the file of ``--ids``, which must have one for it alone."""
        if not self.ids:
            return None
        alike = self.named[file.name]
        fits = [e for e in alike if file.parts[-len(e.name.parts) :] == e.name.parts] or alike
        if len(fits) != 1:
            raise CwlibError(f"{self.ids} lists {len(fits)} images that could be {file}, not one.")
        if (other := self._claimed.setdefault(fits[0].id, file)) != file:
            raise CwlibError(f"{other} and {file} would both be {fits[0].name} of {self.ids}.")
        if size not in (None, fits[0].shape[::-1]):
            raise CwlibError(f"{self.ids} gives {file} another size than it has upright.")
        return fits[0]

    @contextmanager
    def kept(self, jobs: Iterable[Job]) -> Iterator[Callable[[], None]]:
        """Yield a call to make after each job. The file is whole however the block ends.

        Until then it leaves out the results that are being replaced, so that not even a killed
        run leaves it wrong.
        """
        if not self.wanted:
            yield lambda: None
            return
        replaced = {job.paths[-1] for job in jobs if job.paths[-1].exists()}
        due = time.monotonic() + SECONDS

        def refresh() -> None:
            nonlocal due
            if (began := time.monotonic()) >= due:
                self.write(replaced)
                due = began + max(SECONDS, (time.monotonic() - began) / SHARE)

        if self.path.exists() or self.ids:
            self.write(replaced)
        try:
            yield refresh
        finally:
            self.write(set())

    def write(self, without: set[Path]) -> None:
        """List every result of this command in the folder."""
        records = (pair for pair in self.folder.records() if pair[0] not in without)
        found = [(path, noted, *self.folder.source(noted)) for path, noted in records]
        if not (found or self.path.exists()):
            return
        root = Path(os.path.commonpath([root for *_, root in found] or [self.folder.path]))
        used = [image["id"] for image, _ in self.known.values() if isinstance(image["id"], int)]
        numbers, images, annotations = count(max(used, default=0) + 1), [], list[Any]()
        for path, noted, file, _ in sorted(found, key=lambda each: each[2]):
            name = self.folder.relative(path)
            stamp = f"{noted['content']} {noted['recipe']}{' polygons' * self.polygons}"
            image, own = self.known.get(name) or ({"id": next(numbers)}, [])
            if image.get("stamp") != stamp:
                (image["width"], image["height"]), own = _read(path, noted)
                own = [coco.outlined(each) for each in own] if self.polygons else own
            image |= {
                "file_name": file.relative_to(root).as_posix(),
                "result": name,
                "stamp": stamp,
            }
            if entry := self.check(file, (image["width"], image["height"])):
                image["id"] = entry.id
            self.known[name] = image, own
            images.append(image)
            for each in own:
                each |= {"id": len(annotations) + 1, "image_id": image["id"]}
                annotations.append(each | {"category_id": self.category})
        info = {"description": MARK, "version": VERSION, "command": self.folder.command.name}
        info |= {
            "images": self.folder.relative(root),
            "ids": self.ids and self.folder.relative(self.ids),
        }
        content = {"info": info, "categories": [{"id": self.category, "name": "object"}]}
        files = {self.path: content | {"images": images, "annotations": annotations}}
        results = {self.path.with_name(RESULTS_FILE): annotations}
        for path, value in (files | results if self.ids else files).items():
            with atomic(path) as scratch:
                scratch.write_text(json.dumps(value), encoding="utf-8")


def _read(path: Path, noted: dict[str, Any]) -> tuple[tuple[int, int], list[dict[str, Any]]]:
    """A result's width and height, and its annotations."""
    if path.suffix == ".json":
        content = read_json(path)
        return (content["width"], content["height"]), content["annotations"]
    with Image.open(path) as image:
        labels, found = np.array(image), []
    for label, (y, x) in enumerate(find_objects(labels + 1)):
        left, top, right, bottom = noted["boxes"][label]
        more = {"bbox": [left, top, right - left, bottom - top], "label": label}
        more["region"] = noted["regions"][label]
        found.append(coco.annotation(labels[y, x] == label, x.start, y.start, image.size, **more))
    return image.size, found
