"""What the notebooks need beyond the library. Install the ``book`` extra to use it."""

import ast
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from cwlib.errors import CwlibError

ROOT = Path(__file__).parents[2]
RECORDS = ROOT / "book/records"


def given(**parameters: Any) -> dict[str, Any]:
    """The parameters that were set. ``None`` leaves a recipe's own value in place."""
    return {name: value for name, value in parameters.items() if value is not None}


def exit_with(main: Callable[[], int]) -> NoReturn:
    """End the process with a command's status, or with its error in one line."""
    try:
        sys.exit(main())
    except CwlibError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


def assigned(source: str) -> set[str]:
    """The names that a cell's top-level statements assign."""
    try:
        body = ast.parse(source).body
    except SyntaxError:  # A mistyped cell stays in IPython's history, though it never ran.
        return set()
    statements = (each for each in body if isinstance(each, ast.Assign))
    return {t.id for each in statements for t in each.targets if isinstance(t, ast.Name)}


def check_parameters(history: Sequence[str]) -> None:
    """Fail on a parameter that the notebook does not declare, where papermill only warns.

    Args:
        history: IPython's ``In``, the source of each cell that has run.
    """
    injected = [n for n, source in enumerate(history) if source.startswith("# Parameters\n")]
    if not injected:
        return
    last = injected[-1]  # A reader may have corrected the cell and run it again.
    declared = {name for n in range(last) if n not in injected for name in assigned(history[n])}
    if unknown := sorted(assigned(history[last]) - declared):
        known = ", ".join(sorted(declared))
        raise CwlibError(f"This notebook has no parameter {unknown[0]!r}; it has {known}.")
