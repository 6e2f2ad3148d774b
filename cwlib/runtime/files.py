"""Where the cache lives, and writes that either complete or leave the old file untouched."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from cwlib.errors import CwlibError

# The names of what :func:`atomic` leaves behind if its process is killed.
SCRATCH = re.compile(r"\.cwlib-[0-9a-f]{32}(\.\w+)?")
# Below the cache's root, the files that any release has stored.
_STORED = re.compile(
    r"features-v\d+/[^/]+-[0-9a-f]{16}(-tanh)?/"
    rf"(\.?[0-9a-f]{{32}}(\.[^/]+)?\.npy|[^/]+-\d+\.json|{SCRATCH.pattern})"
)


def cache_root() -> Path:
    """``$CWLIB_CACHE``, or the user's cache folder."""
    return Path(os.environ.get("CWLIB_CACHE") or user_cache_path("cwlib")).expanduser()


def cached_files() -> list[Path]:
    """The files in the cache that cwlib wrote."""
    found = (root := cache_root()).glob("features-v*/*/*")
    return [p for p in found if _STORED.fullmatch(p.relative_to(root).as_posix()) and p.is_file()]


def refuse_existing(path: Path) -> None:
    """Stop before a finished file would be replaced."""
    if path.exists():
        raise CwlibError(f"{path} exists; choose another name, or remove it first.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside ``path``, and move it there once the block succeeds."""
    scratch = path.with_name(f".cwlib-{uuid.uuid4().hex}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        # Without this, a power cut can leave the new name on an empty file.
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        raise CwlibError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()
