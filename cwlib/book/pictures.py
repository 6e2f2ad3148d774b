"""Draw the pictures of the README and the command's page: ``python -m cwlib.book.pictures``."""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from cwlib.book import ROOT, display
from cwlib.book.photos import photo

# For each command, a photograph and the files that it writes.
SHOWN = {
    "segment": ("astronaut", ".png", ".overlay.jpg"),
    "detect": ("coffee", ".overlay.jpg"),
    "foreground": ("flower", ".png", ".cutout.png"),
}

if __name__ == "__main__":
    for command, (name, *endings) in SHOWN.items():
        with tempfile.TemporaryDirectory() as scratch:
            photo(name).image().save(Path(scratch, "photo.jpg"), quality=95)
            arguments = "-m", "cwlib", command, "photo.jpg", "--out", "out"
            subprocess.run([sys.executable, *arguments], cwd=scratch, check=True)
            files = [Path(scratch, "photo.jpg"), *(Path(scratch, f"out/photo{e}") for e in endings)]
            row = [Image.open(file).convert("RGBA") for file in files]
        fig = display.gallery([row], [file.name for file in files])
        fig.savefig(ROOT / f"book/_static/{command}.jpg", dpi=180)
