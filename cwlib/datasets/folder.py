"""A folder of unlabelled photographs."""

from pathlib import Path

from cwlib.datasets.sample import Sample
from cwlib.errors import CwlibError
from cwlib.images import SUFFIXES, find_images


def folder(path: str | Path) -> list[Sample]:
    """Every image in ``path`` and its subfolders."""
    path = Path(path).expanduser()
    if not path.is_dir():
        raise CwlibError(f"{path} is not a folder.")
    if not (files := find_images(path)):
        raise CwlibError(f"{path} holds no image ({', '.join(sorted(SUFFIXES))}).")
    return [Sample(file.relative_to(path).as_posix(), file) for file in files]
