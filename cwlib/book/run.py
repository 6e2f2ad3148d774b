"""Run the experiments in ``book/experiments.yml``: ``python -m cwlib.book.run [NAME...]``."""

import argparse
import copy
import json
import os
import sys
import traceback
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from cwlib.book import ROOT, assigned, exit_with, given
from cwlib.errors import CwlibError

PLAN = ROOT / "book/experiments.yml"
SCALES = "book", "gpu", "paper"
SHARED = "device", "records", "runs"


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would keep only the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = [str(key.value) for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(
                f"{twice[0]!r} is given twice, from line {node.start_mark.line + 1}."
            )
        return node


@cache
def _parsed(text: bytes) -> Any:
    return yaml.load(text, _Loader)


def plan(scale: str, names: Sequence[str] = (), file: Path = PLAN) -> dict[str, tuple[str, Any]]:
    """The notebook and parameters of each run at a scale, or of those that ``names`` choose."""
    try:
        entries = copy.deepcopy(_parsed(file.expanduser().read_bytes()))
        entries = {str(k): v for k, v in entries.items() if not str(k).startswith(".")}
        for name, entry in entries.items():
            if entry.keys() - SCALES != {"notebook"} or len(entry) < 2:
                raise TypeError(
                    f"{name} should have notebook and any of {', '.join(SCALES)}, "
                    f"not {', '.join(entry)}."
                )
        runs = {k: (v["notebook"], {**(v[scale] or {})}) for k, v in entries.items() if scale in v}
    except (OSError, yaml.YAMLError, AttributeError, TypeError) as error:
        raise CwlibError(f"{file} is not a readable list of experiments: {error}") from error
    for name in names:
        if not any(run.startswith(name) for run in runs):
            raise CwlibError(f"There is no {name!r} at this scale; there are {', '.join(runs)}.")
    starts = tuple(name for name in names or [""] if name not in runs)
    return {name: run for name, run in runs.items() if name in names or name.startswith(starts)}


def source(notebook: str) -> Path:
    """The file of the experiment that has this name."""
    return ROOT / f"book/experiments/{notebook}.ipynb"


def _cells(notebook: Path) -> list[dict[str, Any]]:
    if not notebook.is_file():
        known = ", ".join(sorted(path.stem for path in notebook.parent.glob("*.ipynb")))
        raise CwlibError(f"There is no notebook {notebook.stem!r}; there are {known}.")
    return json.loads(notebook.read_bytes())["cells"]


def in_python(notebook: Path, parameters: dict[str, Any], dry: bool = False) -> None:
    """Run a notebook's cells in this process, with its parameters set as papermill sets them."""
    sources = []
    for cell in _cells(notebook):
        if cell["cell_type"] == "code":
            sources.append("".join(cell["source"]))
        if "parameters" in cell["metadata"].get("tags", ()):
            lines = (f"{name} = _given[{name!r}]" for name in parameters)
            sources.append("\n".join(["# Parameters", *lines, ""]))
    names = {"In": sources, "_given": parameters, "DRY_RUN": dry}
    for number, source in enumerate(sources, 1):
        exec(compile(source, f"<cell {number} of {notebook.name}>", "exec"), names)


def _execute(name: str, notebook: Path, parameters: dict[str, Any], plain: bool) -> str | None:
    """Why a run failed, if it did."""
    if plain:
        try:
            in_python(notebook, parameters)
        except Exception as error:
            traceback.print_exc()
            return str(error) or repr(error)
        return None
    import papermill

    rank = int(os.environ.get("RANK", 0))
    Path("runs").mkdir(exist_ok=True)
    result = f"runs/{name}{f'-{rank}' if rank else ''}.ipynb"
    try:
        papermill.execute_notebook(
            notebook, result, parameters, progress_bar=False, stderr_file=sys.stderr
        )
    except papermill.PapermillExecutionError as error:
        if error.ename == "KeyboardInterrupt":
            raise KeyboardInterrupt from None
        return f"{error.evalue} See {result}."
    return None


def _with(notebook: Path, changes: dict[str, Any]) -> dict[str, Any]:
    """Those of the command's ``changes`` that a notebook declares."""
    cells = (c for c in _cells(notebook) if "parameters" in c["metadata"].get("tags", ()))
    declared = assigned("".join(next(cells)["source"]))
    return {name: value for name, value in changes.items() if name in declared}


def main(argv: Sequence[str] | None = None) -> int:
    """Run each in turn. One that fails, as for a missing dataset, does not stop the rest."""
    add = (parser := argparse.ArgumentParser(description=__doc__)).add_argument
    add("names", nargs="*", metavar="NAME", help="default: all")
    add("--scale", choices=SCALES, default="book")
    add("--plan", type=Path, default=PLAN, help="another file like the book's")
    add("--plain", action="store_true", help="run without Jupyter, and keep no notebook")
    add("--dry-run", action="store_true", help="only list the runs, their cost and missing data")
    for name in SHARED:
        add(f"--{name}", help="sets this parameter of each notebook")
    arguments = parser.parse_args(argv)
    runs, failed = plan(arguments.scale, arguments.names, arguments.plan), []
    changes = given(**{name: getattr(arguments, name) for name in SHARED})
    if arguments.dry_run:
        from cwlib.book.estimates import report

        print(report({k: (n, own | _with(source(n), changes)) for k, (n, own) in runs.items()}))
        return 0
    for name, (notebook, own) in runs.items():
        print(name, flush=True)
        try:
            own, title = own | _with(source(notebook), changes), f"{name}-{arguments.scale}"
            cause = _execute(title, source(notebook), own, arguments.plain)
        except CwlibError as error:
            cause = str(error)
        if cause:
            print(f"{name}: {cause}", file=sys.stderr)
            failed.append(name)
    print(f"{len(runs) - len(failed)} of {len(runs)} finished.", *failed, sep="\nFailed: ")
    return int(bool(failed))


if __name__ == "__main__":
    exit_with(main)
