"""The ``cwlib`` command. With the notebooks, it is the only code that tunes the process."""

from cwlib.cli.commands import main

__all__ = ["main"]
