"""Where the cache lives, and writes that either complete or leave the old file untouched."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from cwlib.errors import CwlibError


def cache_root() -> Path:
    """``$CWLIB_CACHE``, or the user's cache folder."""
    return Path(os.environ.get("CWLIB_CACHE") or user_cache_path("cwlib"))


def refuse_existing(path: Path) -> None:
    """Stop before a finished file would be replaced."""
    if path.exists():
        raise CwlibError(f"{path} exists; choose another name, or remove it first.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside ``path``, and move it there once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        # Without this, a power cut can leave the new name on an empty file.
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
