"""Which files below a folder are photographs."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from cwlib.images.reading import UNDECODED, opened

# The comment of each picture that cwlib writes starts so, and it is then not taken for an input.
MARK = "Made by cwlib"


@dataclass(frozen=True)
class Header:
    """What a file says of itself. All is empty if Pillow cannot open it."""

    format: str = ""
    pixels: int = 0
    comment: str = ""

    @classmethod
    def of(cls, path: Path) -> "Header":
        try:
            if not path.is_file():  # Opening a pipe would wait for ever.
                return cls()
            with opened(path) as image:
                text = image.info.get("comment", "")
                text = text.decode("latin-1") if isinstance(text, bytes) else str(text)
                return cls(image.format or "", image.width * image.height, text)
        except Image.DecompressionBombError:
            return cls("too large")
        except Exception:  # Loading it will say what is wrong.
            return cls()


@dataclass
class Found:
    """The ``photographs`` below a folder, sorted, and all else but cwlib's own pictures.

    Attributes:
        others: Other files, and hidden files and folders.
        faults: A sentence for each folder that could not be read.
    """

    photographs: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def search(folder: Path) -> Found:
    """Every file that Pillow opens, or whose suffix says that it should. Links are followed."""
    kinds = Image.registered_extensions().items()
    suffixes = {suffix for suffix, kind in kinds if kind in Image.OPEN and kind not in UNDECODED}
    found, waiting, seen = Found(), [folder], set[str]()
    while waiting:
        if (real := os.path.realpath(current := waiting.pop())) in seen:
            continue
        seen.add(real)
        try:
            entries = [(current / each.name, each) for each in os.scandir(current)]
        except OSError as error:
            found.faults.append(f"Cannot read the folder {current}: {error.strerror}.")
            continue
        for path, entry in sorted(entries, key=lambda pair: pair[0]):
            if entry.name.startswith((".", "__MACOSX")):
                found.others.append(path)
            elif os.path.isdir(entry):  # noqa: PTH112  Unlike Path's, it never raises.
                # Links wait until last, so that a folder reached twice keeps its own name.
                waiting.insert(0 if entry.is_symlink() else len(waiting), path)
            elif not (header := Header.of(path)).comment.startswith(MARK):
                known = header.format not in ("", *UNDECODED) or path.suffix.lower() in suffixes
                (found.photographs if known else found.others).append(path)
    found.photographs.sort()
    return found
