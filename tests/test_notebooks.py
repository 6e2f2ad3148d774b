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
import yaml
from bs4 import BeautifulSoup
from nbconvert import HTMLExporter

from cwlib import CwlibError, __version__, records
from cwlib.book import ROOT, check_parameters, display, readme
from cwlib.book.guides import guide
from cwlib.book.notebooks import stored

SOURCES = sorted(ROOT.glob("notebooks/**/*.py"))
WALKS = ROOT / "notebooks/chapters/walks.py"


def fault(source, notebook):
    def content(cells):
        return [(cell.source, cell.metadata.get("tags", [])) for cell in cells]

    if (guides := content(notebook.cells[1:2]))[0][1] == ["generated"]:
        if guides[0][0] != guide(source.stem):
            return "stale"
        del notebook.cells[1]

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
        if any(kind.startswith("image/") for output in checked for kind in output.get("data", ())):
            return "checks a picture"  # Its bytes change with the encoder's version.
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
        ({"outputs": [{"data": {"image/png": ""}}]}, "checks a picture"),
    ],
)
def test_faulty_notebooks_are_caught(change, expected):
    notebook = nbformat.read(stored(WALKS), 4)
    for cell in notebook.cells:
        cell.update(change)
    assert fault(WALKS, notebook) == expected


def test_nbval_fails_when_the_librarys_temperature_changes(tmp_path):
    shutil.copytree(ROOT / "cwlib", tmp_path / "cwlib")
    shutil.copytree(ROOT / "book/models", tmp_path / "book/models")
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


def test_a_corrected_cell_needs_no_new_kernel():
    history = ["", "slots = = 4", "slots = 4"]
    for _ in range(2):
        history.append("# Parameters\nslot = 3")
        with pytest.raises(CwlibError, match=r"no parameter 'slot'; it has slots\.$"):
            check_parameters(history)
    check_parameters([*history, "# Parameters\nslots = 3"])


def test_text_in_tables_stays_text():
    text = display.markdown(pd.DataFrame({"a": ["<b>x|y_z"], "b": [None], "c": [1.26]}))
    assert text.splitlines()[2] == "| \\<b\\>x\\|y\\_z | \N{EN DASH} | 1.3 |"


def as_jupyter_draws(notebook):
    exporter = HTMLExporter(template_name="basic", exclude_input=False)
    page = BeautifulSoup(exporter.from_notebook_node(notebook)[0], "html.parser")
    for code in page.select(".input, pre"):
        code.decompose()
    assert not re.search(r"\{(glue|doc|ref|cite|func|class|meth)|:::|```|\*\*|\| --- ", page.text)
    return page


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_jupyter_draws_every_figure_and_table(source):
    notebook = nbformat.read(stored(source), 4)
    shown = [o["data"] for cell in notebook.cells for o in cell.get("outputs", ()) if "data" in o]
    assert not any("papermill" in kind for data in shown for kind in data)
    page = as_jupyter_draws(notebook)
    pictures = sum(any(kind.startswith("image/") for kind in data) for data in shown)
    tables = sum(data.get("text/markdown", "").count("\n| --- ") for data in shown)
    assert len(page.select(".output_area img")) >= pictures
    assert len(page.select(".output_markdown table")) == tables


def test_a_readers_own_run_shows_its_results(tmp_path):
    notebook = ROOT / "book/chapters/discovery.ipynb"
    command = [sys.executable, "-m", "papermill", notebook, "out.ipynb", "-p", "dataset", "scenes"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    page = as_jupyter_draws(nbformat.read(tmp_path / "out.ipynb", 4))
    assert len(page.select(".output_area img")) == 2 and len(page.select("table")) >= 4
    assert re.search(r"the last step has an FG-ARI of \d+\.\d", page.text)


def test_the_readme_and_the_citation_are_current():
    text = readme.README.read_text()
    assert readme.current(text) == text, "run: make notebooks"
    assert readme.current(text.replace("| VOC val (217): cwlib | ", "| 9")) == text
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == __version__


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
