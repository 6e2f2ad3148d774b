"""The one sample type that every loader returns."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from cwlib.errors import CwlibError
from cwlib.images import load_image

IGNORE = -1


@dataclass(frozen=True)
class Truth:
    """Label maps of shape (H, W), in which 0 is background and -1 is not scored.

    Attributes:
        instances: One id for each object.
        classes: One id for each category.
        authors: The labels that the Cyclic Walks code scores against.
    """

    instances: np.ndarray
    classes: np.ndarray
    authors: np.ndarray


@dataclass(frozen=True, eq=False)
class Sample:
    """An image and, in a labelled split, a way to read its truth. Both are read on demand."""

    name: str
    source: Path | Image.Image
    truth: Callable[[], Truth] | None = None
    upright: bool = True

    def image(self) -> Image.Image:
        """The image, in RGB."""
        return load_image(self.source, upright=self.upright)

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


def require(path: Path, dataset: str, layout: str) -> Path:
    """Return ``path``, or say how ``dataset`` is laid out and fetched."""
    if not path.exists():
        raise CwlibError(
            f"{path} is missing. The data root (a parameter, or CWLIB_DATA) should hold {layout}. "
            f"To download it, run: python data_scripts/fetch.py {dataset}"
        )
    return path
