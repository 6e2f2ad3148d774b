"""Turn the percent-format sources into the book's notebooks: ``python -m cwlib.book.notebooks``.

Chapters are executed. Experiments are only converted, ready for papermill.
"""

import sys
import tempfile
from pathlib import Path

import jupytext
import nbformat
import papermill

from cwlib.book import ROOT
from cwlib.runtime.files import atomic

KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def stored(source: Path) -> Path:
    """Where the book keeps the notebook made from ``source``."""
    return ROOT / "book" / source.resolve().relative_to(ROOT / "notebooks").with_suffix(".ipynb")


def build(source: Path, target: Path, execute: bool) -> None:
    """Write a notebook without timestamps or random cell ids, so that reruns give no diff."""
    notebook = jupytext.read(source)
    notebook.metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    if execute:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            nbformat.write(notebook, plain := Path(scratch, "plain.ipynb"))
            # nbval starts its kernel in the notebook's folder, so this does too.
            done = papermill.execute_notebook(plain, None, cwd=target.parent, progress_bar=False)
        notebook.cells = done.cells
        for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
            # Download bars and warnings differ between machines, and hold their paths.
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
        cell.metadata = {
            key: cell.metadata[key] for key in ("tags", "mystnb") if key in cell.metadata
        }
    with atomic(target) as path:
        nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in [*map(Path, sys.argv[1:])] or sorted(ROOT.glob("notebooks/**/*.py")):
        print(f"{path.parent.name}/{path.name}", flush=True)
        build(path, stored(path), execute=path.parent.name != "experiments")
