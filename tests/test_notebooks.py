import json
import os
import re
import shutil
import subprocess
import sys

import jupytext
import nbformat
import pandas as pd
import pytest

from cwlib import records
from cwlib.book import ROOT, display
from cwlib.book.notebooks import stored

SOURCES = sorted(ROOT.glob("notebooks/**/*.py"))
WALKS = ROOT / "notebooks/chapters/walks.py"


def fault(source, notebook):
    def content(cells):
        return [(cell.source, cell.metadata.get("tags", [])) for cell in cells]

    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    if content(notebook.cells) != content(jupytext.read(source).cells):
        return "stale"
    if len(notebook.cells) != ("\n" + source.read_text()).count("\n# %%"):
        return "lost a cell"  # jupytext reads past cell markers after nested backtick fences.
    if "parameters" not in code[0].metadata.tags or not any(
        re.search(r"check_parameters\(In\)|Study\(.*globals\(\)", cell.source) for cell in code
    ):
        return "does not check its parameters"
    if source.parent.name != "experiments":
        if any(cell.execution_count is None for cell in code):
            return "not executed"
        checked = [o for c in code if "nbval-check-output" in c.metadata.tags for o in c.outputs]
        if not checked:
            return "checks nothing"
        if any("record/image/" in kind for output in checked for kind in output.get("data", ())):
            return "checks a glued picture"  # Its bytes change with the encoder's version.
    return None


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_stored_notebook_is_current_and_checked(source):
    assert fault(source, nbformat.read(stored(source), 4)) is None, "run: make notebooks"


def test_every_stored_notebook_has_a_source():
    assert set(ROOT.glob("book/**/*.ipynb")) == set(map(stored, SOURCES))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"source": "pass"}, "stale"),
        ({"execution_count": None}, "not executed"),
        ({"outputs": []}, "checks nothing"),
        (
            {"outputs": [{"data": {"application/papermill.record/image/png": ""}}]},
            "checks a glued picture",
        ),
    ],
)
def test_faulty_notebooks_are_caught(change, expected):
    notebook = nbformat.read(stored(WALKS), 4)
    for cell in notebook.cells:
        cell.update(change)
    assert fault(WALKS, notebook) == expected


def test_nbval_fails_when_the_librarys_temperature_changes(tmp_path):
    shutil.copytree(ROOT / "cwlib", tmp_path / "cwlib")
    shutil.copy(stored(WALKS), tmp_path)
    settings = tmp_path / "cwlib/settings.py"
    text = settings.read_text()
    settings.write_text(text.replace("temperature: float = 0.1\n", "temperature: float = 0.11\n"))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--nbval-lax", "--nbval-current-env", "walks.ipynb"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "Cell outputs differ" in done.stdout
    assert "Cell execution caused an exception" not in done.stdout


def test_text_in_tables_stays_text(monkeypatch):
    glued = []
    monkeypatch.setattr(display, "glue", lambda name, value, display: glued.append(value.data))
    display.table("", pd.DataFrame({"a": ["<b>x|y_z"], "b": [None], "c": [1.26]}))
    assert glued[0].splitlines()[2] == "| \\<b\\>x\\|y\\_z | \N{EN DASH} | 1.3 |"


def test_full_size_records_reach_the_book_with_no_edit(tmp_path):
    for name in ("cwlib", "book"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for path in list(tmp_path.glob("book/records/*/discovery-voc-*.json")):
        record = records.read(path) | {"protocol": "authors", "date": "2999"}
        record["settings"] |= {"backbone": "vit_small_patch8_224.dino", "steps": 250_000}
        record["changes"] = {}
        record["test"]["images"], record["training"]["images"] = 1449, 10582
        path.with_stem(f"full-{path.stem}").write_text(json.dumps(record))
    build = [sys.executable, "-m", "papermill", "book/{}.ipynb", "out.ipynb"]
    for page, expected in (("status", "**differs**"), ("chapters/ablations", "VOC val (1,449)")):
        command = [part.format(page) for part in build]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        assert expected in (tmp_path / "out.ipynb").read_text()
