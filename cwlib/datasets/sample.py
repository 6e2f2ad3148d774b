"""The one sample type that every loader returns."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from cwlib.datasets.instances import Entry
from cwlib.errors import CwlibError
from cwlib.images import ImageLike, load_image

IGNORE = -1


@dataclass(frozen=True)
class Truth:
    """Label maps of shape (H, W), in which 0 is background and -1 is not scored.

    Attributes:
        instances: One id for each object.
        classes: One id for each category.
        authors: The labels that the code of Cyclic Walks, or of PEEKABOO, scores against.
        with_crowds: The truth that SPOT scores against, where the dataset has crowds.
    """

    instances: np.ndarray
    classes: np.ndarray
    authors: np.ndarray
    with_crowds: "Truth | None" = None

    @classmethod
    def of(cls, labels: np.ndarray) -> "Truth":
        """The truth of a dataset that has only one kind of label."""
        labels = labels.astype(np.int32)
        return cls(labels, labels, labels)


@dataclass(frozen=True, eq=False)
class Sample:
    """An image and, in a labelled split, ways to read its truth. All are read on demand.

    ``boxes`` gives (M, 4) left, top, right and bottom in pixels, the last two exclusive. ``entry``
    holds the annotations of an image from a COCO file.
    """

    name: str
    source: Path | Image.Image | Callable[[], ImageLike]
    truth: Callable[[], Truth] | None = None
    upright: bool = True
    boxes: Callable[[], np.ndarray] | None = None
    entry: Entry | None = None

    def image(self) -> Image.Image:
        """The image, in RGB."""
        source = self.source() if callable(self.source) else self.source
        return load_image(source, upright=self.upright)

    def truth_of(self, image: Image.Image) -> Truth:
        """The truth, which must be there, and be the size of the sample's ``image``."""
        if self.truth is None:
            raise CwlibError(f"{self.name} has no labels to score against.")
        known = self.truth()
        for labels in (known.instances, known.classes, known.authors):
            if labels.shape != image.size[::-1]:
                raise CwlibError(
                    f"The mask of {self.name} is not the size of its image: "
                    f"{labels.shape} against {image.size[::-1]}."
                )
        return known

    @cached_property
    def digest(self) -> str:
        """A digest of the image's content, whatever its name."""
        if isinstance(self.source, Path):
            try:
                content = self.source.read_bytes()
            except OSError as error:
                raise CwlibError(f"Cannot read the image {self.source}: {error}") from error
        else:
            image = self.image()
            content = repr(image.size).encode() + image.tobytes()
        return hashlib.sha256(content + bytes([self.upright])).hexdigest()


def data_root(root: str | Path | None = None) -> Path:
    """The folder that holds the datasets: ``root``, or ``$CWLIB_DATA``, or ``./data``."""
    return Path(root or os.environ.get("CWLIB_DATA") or "data").expanduser()


def pick[T](dataset: str, split: str, splits: Mapping[str, T]) -> T:
    """A split's entry, or a message that lists the splits."""
    if split not in splits:
        raise CwlibError(f"{dataset} has no split {split!r}; it has {', '.join(splits)}.")
    return splits[split]


def lines(path: Path) -> list[str]:
    """A list's lines, whatever their ends, without blanks, repeats or a byte-order mark."""
    return list(
        dict.fromkeys(filter(None, map(str.strip, path.read_text("utf-8-sig").splitlines())))
    )


def indices(path: Path) -> np.ndarray:
    """A palette or grey PNG's (H, W) values, which converting it would destroy."""
    try:
        with Image.open(path) as mask:
            if mask.mode not in ("P", "L"):
                raise CwlibError(f"{path} holds {mask.mode} colours, not palette indices.")
            return np.array(mask, dtype=np.int32)
    except OSError as error:
        raise CwlibError(f"Cannot read the mask {path}: {error}") from error


def require(path: Path, dataset: str, layout: str) -> Path:
    """Return ``path``, or say how ``dataset`` is laid out and fetched."""
    if not path.exists():
        raise CwlibError(
            f"{path} is missing. The data root (a parameter, or CWLIB_DATA) should hold {layout}. "
            f"To download it, run: python data_scripts/fetch.py {dataset}"
        )
    return path
