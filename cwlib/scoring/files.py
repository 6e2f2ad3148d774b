"""Saved truth and predictions, matched by name. A prediction that is missing is an error."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from cwlib import datasets
from cwlib.datasets import IGNORE, Sample, Truth
from cwlib.datasets.coco import labelled
from cwlib.datasets.instances import Entry, annotated, key, read_instances, read_json
from cwlib.errors import CwlibError
from cwlib.images.reading import MAX_PIXELS, opened


def values(path: Path) -> np.ndarray:
    """A PNG's (H, W) numbers: its palette indices, or its greys."""
    try:
        with opened(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            found, palette = np.array(image), image.getpalette() if image.mode == "P" else None
    except Exception as error:  # As for a photograph.
        raise CwlibError(f"Cannot read the mask {path}: {error}") from error
    if palette:
        # An optimiser turns a grey PNG into a palette of greys, in any order.
        colours, top = np.reshape(palette, (-1, 3)), int(found.max())
        greys = colours[: top + 1, 0]
        plain = (colours[: top + 1] == greys[:, None]).all() and len(set(greys)) == top + 1
        return greys.astype(np.uint8)[found] if plain and top else found
    if found.ndim == 3:
        if found.shape[2] > 2 and (found[..., 1:3] != found[..., :1]).any():
            raise CwlibError(
                f"{path} holds colours, not labels; save it in grey or with a palette."
            )
        found = found[..., 0]
    return found.astype(np.uint8) if found.dtype == bool else found


def small(labels: np.ndarray) -> np.ndarray:
    """The same partition with low numbers. 0 and the ignored -1 stay as they are."""
    if labels.max() < 256:
        return labels.astype(np.int32)
    return np.where(labels > 0, np.searchsorted(np.unique(labels.clip(0)), labels) + 1, labels)


def pngs(folder: Path) -> dict[str, Path]:
    """The PNGs below a folder, by their place in it without the suffix."""
    found: dict[str, Path] = {}

    def fail(error: OSError) -> None:
        raise CwlibError(f"Cannot read the folder {error.filename}: {error.strerror}.")

    seen = set[str]()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders[:] = names = []
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            name = path.relative_to(folder).with_suffix("").as_posix()
            if path.suffix.lower() == ".png" and found.setdefault(name, path) != path:
                raise CwlibError(f"{found[name]} and {path} have the same name; remove one.")
    if not found:
        raise CwlibError(f"There is no PNG in {folder}.")
    return found


def are_grey(files: Iterable[Path]) -> bool:
    """Whether masks of the salient object run from black to white, and do not hold labels."""
    numbered = False
    for counts in (np.bincount(values(file).ravel(), minlength=256) for file in files):
        if counts[128:255].any() or counts[256:].any():
            return True
        numbered |= bool(counts[1:128].any())
    return not numbered


def truth(source: str | Path, root: str | Path | None, task: str | None) -> list[Sample]:
    """The labelled images of a folder of PNGs, a COCO file or a ``dataset:split``."""
    if (path := Path(source).expanduser()).is_dir():
        files = pngs(path)
        grey = task == "saliency" and are_grey(files.values())
        read = _grey if grey else partial(_labels, unsure=not task)
        return [Sample(name, file, partial(read, file)) for name, file in files.items()]
    if path.is_file():
        entries = sorted(read_instances(path).values(), key=lambda entry: entry.place)
        return [labelled(entry, path.parent) for entry in entries]
    dataset, _, split = str(source).partition(":")
    if not split or dataset not in datasets.LOADERS:
        raise CwlibError(f"{source} is not a folder, a COCO file or a dataset such as voc:val.")
    return datasets.load(dataset, split, root)


def _labels(file: Path, unsure: bool) -> Truth:
    found = values(file)
    if unsure:
        _refuse_soft_edges(found, file)
    found = found.astype(np.int32)
    return Truth.of(small(np.where(found == 255, IGNORE, found)))


def _refuse_soft_edges(found: np.ndarray, file: Path) -> None:
    """Read as labels, each grey on a mask's soft edge would be scored as an object."""
    lit = shades(found[found > 0])
    if 2 * np.count_nonzero(lit > 0.98) > len(lit) and ((lit > 0.5) & (lit < 1)).any():
        raise CwlibError(
            f"{file} looks like a white mask with grey edges, for which the task is saliency. "
            "If its greys are labels, give discovery or detection as the task."
        )


def _grey(file: Path) -> Truth:
    grey = shades(values(file))
    return replace(Truth.of(grey > 0.5), authors=(grey == 1).astype(np.int32))


def shades(found: np.ndarray) -> np.ndarray:
    """A grey PNG's :func:`values`, from 0 to 1."""
    return found / np.float32(np.iinfo(found.dtype).max)


def shape(sample: Sample) -> tuple[int, int]:
    """The height and width of a sample that has no masks to tell them."""
    if isinstance(sample.source, Path) and not sample.entry:
        with Image.open(sample.source) as image:
            return image.height, image.width
    return sample.entry.shape if sample.entry else sample.image().size[::-1]


def matched[T](samples: Sequence[Sample], named: Mapping[str, T], source: Path) -> list[T]:
    """Each sample's prediction. Two names match if they end in the same folders and stem."""
    by_stem, by_parts = defaultdict(list), {PurePosixPath(k).parts: v for k, v in named.items()}
    for parts in by_parts:
        by_stem[parts[-1]].append(parts)
    wanted = [PurePosixPath(sample.name).parts for sample in samples]
    chosen: dict[tuple[str, ...], str] = {}
    missing = []
    for sample, parts in zip(samples, wanted, strict=True):
        # cwlib's commands keep an image's suffix if its stem is taken.
        suffix = sample.source.suffix if isinstance(sample.source, Path) else ""
        stem = parts[-1] + suffix if parts[-1] + suffix in by_stem else parts[-1]
        parts = *parts[:-1], stem
        fits = [p for p in by_stem.get(stem, ()) if p[-len(parts) :] == parts[-len(p) :]]
        fits = [parts] if parts in fits else fits
        if len(fits) > 1:
            names = " and ".join("/".join(each) for each in fits[:2])
            raise CwlibError(f"In {source}, {names} could both be the prediction of {sample.name}.")
        if not fits or fits[0] in chosen:
            missing.append(sample.name)
        else:
            chosen[fits[0]] = sample.name
    if missing:
        raise CwlibError(
            f"{source} has no prediction for {len(missing):,} of the {len(samples):,} images: "
            f"{', '.join(missing[:5])}{', ...' * (len(missing) > 5)}"
        )
    return [by_parts[parts] for parts in chosen]


def entries(path: Path, samples: Sequence[Sample]) -> list[Entry]:
    """Each sample's entry in a COCO file: by name, or by id if the file is a list of results."""
    if isinstance(content := read_json(path), dict):
        found = list(read_instances(path, content).values())
        names = [str(entry.name.with_suffix("")) for entry in found]
        named = dict(zip(names, found, strict=True))
        if len(named) < len(found):
            named = {str(entry.name): entry for entry in found}
        if len(named) < len(found):
            raise CwlibError(f"Two images in {path} have the same name.")
        return matched(samples, named, path)
    # A list cannot tell an image that was left out from one with no detection.
    ids = [key(sample.entry.id if sample.entry else sample.name) for sample in samples]
    empty = (
        Entry(path, n, PurePosixPath(s.name), shape(s)) for n, s in zip(ids, samples, strict=True)
    )
    by_id = annotated(path, dict(zip(ids, empty, strict=True)), content)
    return [by_id[number] for number in ids]
