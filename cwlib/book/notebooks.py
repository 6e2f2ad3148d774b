"""Turn the percent-format sources into the book's notebooks: ``python -m cwlib.book.notebooks``.

Chapters are executed. Experiments are only converted, ready for papermill.
"""

import argparse
import tempfile
from pathlib import Path

import jupytext
import nbformat
import papermill

from cwlib.book import ROOT
from cwlib.book.guides import guide
from cwlib.runtime.files import atomic

KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
HIDDEN = {"remove-cell", "remove-input", "hide-input"}


def stored(source: Path, root: Path = ROOT) -> Path:
    """Where the book below ``root`` keeps the notebook made from ``source``."""
    return root / "book" / source.resolve().relative_to(ROOT / "notebooks").with_suffix(".ipynb")


def build(source: Path, target: Path) -> None:
    """Write a notebook without timestamps or random cell ids."""
    notebook = jupytext.read(source)
    notebook.metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    if source.parent.name != "experiments":
        with tempfile.TemporaryDirectory() as scratch:
            nbformat.write(notebook, plain := Path(scratch, "plain.ipynb"))
            done = papermill.execute_notebook(plain, None, cwd=scratch, progress_bar=False)
        notebook.cells = done.cells
    elif source.stem != "speed":
        _write(notebook, target)  # The guide makes a dry run of it, which needs any new parameter.
        text, metadata = guide(source.stem), {"tags": ["generated"]}
        notebook.cells.insert(1, nbformat.v4.new_markdown_cell(text, metadata=metadata))
    _write(notebook, target)


def _write(notebook: nbformat.NotebookNode, target: Path) -> None:
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
        _tidy(cell)
    with atomic(target) as path:
        nbformat.write(notebook, path)


def _tidy(cell: nbformat.NotebookNode) -> None:
    cell.metadata = {key: cell.metadata[key] for key in ("tags", "mystnb") if key in cell.metadata}
    if HIDDEN & set(tags := cell.metadata.get("tags", ())) and "parameters" not in tags:
        cell.metadata["jupyter"] = {"source_hidden": True}
    if cell.cell_type == "code":
        # Download bars and warnings differ between machines, and hold their paths.
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for output in cell.outputs:
            for shown in output.get("metadata", {}).values():
                if "alt" in shown:  # The book reads it from the cell, so each has one figure.
                    cell.metadata["mystnb"] = {"image": {"alt": shown["alt"]}}


if __name__ == "__main__":
    add = (parser := argparse.ArgumentParser(description=__doc__)).add_argument
    add("sources", nargs="*", type=Path, help="default: all in notebooks/")
    add("--into", type=Path, default=ROOT, help="a copy of the checkout to write them in")
    options = parser.parse_args()
    sources = sorted(options.sources or ROOT.glob("notebooks/**/*.py"))
    # Chapters make dry runs of the experiments.
    for path in sorted(sources, key=lambda path: path.parent.name != "experiments"):
        print(f"{path.parent.name}/{path.name}", flush=True)
        build(path, stored(path, options.into))
