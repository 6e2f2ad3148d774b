"""The code that pages show, run as a reader who copies it would."""

import os
import re
import subprocess
import sys

import nbformat
import pytest
from PIL import Image

from cwlib import cli
from cwlib.book import ROOT
from cwlib.book.notebooks import HIDDEN
from cwlib.book.photos import photo

PAGES = ["README.md", "book/command.md", "book/recipes.md", "book/chapters/index.ipynb"]
PAGES += ["book/chapters/photos.ipynb", "book/chapters/own.ipynb", "book/api/training.md"]
# What installing the library alone does not bring.
BOOK = "IPython", "matplotlib", "seaborn", "skimage", "papermill", "jupytext", "nbformat"
# Training is cut short, and nothing else is changed.
SHORTER = {"steps=300": "steps=3", '("adapt"), ': '("adapt", steps=2, train_size=56), '}


def visible(path):
    if path.suffix == ".md":
        return re.findall(r"^```python\n(.*?)^```", path.read_text(), re.M | re.S)
    blocks = []
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "markdown":
            blocks += re.findall(r"^```python\n(.*?)^```", cell.source, re.M | re.S)
        elif not HIDDEN & set(cell.metadata.get("tags", ())):
            blocks.append(cell.source)
    return blocks


def test_every_page_with_a_python_block_is_tried():
    assert {p for p in ROOT.glob("book/**/*.md") if visible(p)} <= {ROOT / page for page in PAGES}


@pytest.mark.parametrize("page", PAGES)
def test_the_visible_lines_run_with_the_library_alone(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "\n".join(visible(ROOT / page))
    assert "cwlib" in script
    for folder in ("holiday", "results", "masks"):
        (tmp_path / folder).mkdir()
    image = photo("flower").image().reduce(4)
    for name in ("photo.jpg", "holiday/a.jpg"):
        image.save(name)
    for name in ("results/a.png", "masks/a.png"):
        Image.eval(image.convert("L"), lambda level: level // 128).save(name)
    if "loadRes" in script:
        cli.main(["detect", "holiday", "--out", "truth"])
        (tmp_path / "truth/cwlib-coco.json").rename("instances_val2017.json")
        cli.main(["detect", "holiday", "--out", "found", "--ids", "instances_val2017.json"])
    for old, new in SHORTER.items():
        script = script.replace(old, new)
    hide = f"import sys\nsys.modules.update(dict.fromkeys({BOOK}))\n"
    env = os.environ | {"CWLIB_DATA": ""}
    done = subprocess.run([sys.executable, "-c", hide + script], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
