"""Run the experiments in ``book/experiments.yml``: ``python -m cwlib.book.run [NAME...]``."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import papermill
import yaml

from cwlib.book import ROOT
from cwlib.errors import CwlibError

PLAN = ROOT / "book/experiments.yml"


def plan(scale: str, names: Sequence[str] = (), file: Path = PLAN) -> dict[str, tuple[str, Any]]:
    """The notebook and parameters of each run at a scale, or of those that start with ``names``."""
    try:
        entries = yaml.safe_load(file.read_bytes())
        runs = {k: (v["notebook"], v[scale]) for k, v in entries.items() if scale in v}
    except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise CwlibError(f"{file} is not a readable list of experiments: {error}") from error
    for name in names:
        if not any(run.startswith(name) for run in runs):
            raise CwlibError(f"There is no {name!r} at this scale; there are {', '.join(runs)}.")
    return {name: run for name, run in runs.items() if name.startswith(tuple(names or [""]))}


def main(argv: Sequence[str] | None = None) -> int:
    """Run each in turn. One that fails, as for a missing dataset, does not stop the rest."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--scale", choices=["book", "paper"], default="book")
    parser.add_argument("--plan", type=Path, default=PLAN, help="another file like the book's")
    arguments = parser.parse_args(argv)
    runs, failed = plan(arguments.scale, arguments.names, arguments.plan), []
    Path("runs").mkdir(exist_ok=True)
    for name, (notebook, parameters) in runs.items():
        print(name, flush=True)
        source, result = (
            f"book/experiments/{notebook}.ipynb",
            f"runs/{name}-{arguments.scale}.ipynb",
        )
        if rank := int(os.environ.get("RANK", 0)):
            result = result.replace(".ipynb", f"-{rank}.ipynb")
        try:
            papermill.execute_notebook(
                ROOT / source, result, parameters, progress_bar=False, stderr_file=sys.stderr
            )
        except papermill.PapermillExecutionError as error:
            if error.ename == "KeyboardInterrupt":
                return 130
            print(f"{name}: {error.evalue} See {result}.", file=sys.stderr)
            failed.append(name)
    print(f"{len(runs) - len(failed)} of {len(runs)} finished.", *failed, sep="\nFailed: ")
    return int(bool(failed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CwlibError as error:
        sys.exit(str(error))
