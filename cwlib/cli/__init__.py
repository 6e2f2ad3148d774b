"""The ``cwlib`` command. With the notebooks, it is the only code that tunes the process."""

import atexit
import os
import sys
from contextlib import suppress
from typing import NoReturn

from cwlib.cli.commands import main

__all__ = ["main", "process"]


def process() -> NoReturn:
    """Run :func:`main` as the whole process, which then ends without freeing its modules.

    Freeing them takes a second. Once they are frozen it fails, and Triton lists them as leaks.
    """

    @atexit.register  # The first to be registered is the last to run.
    def leave() -> None:
        if status is not None:
            # If output cannot be written, Python reports it in its usual way of ending.
            with suppress(OSError):
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(status)

    status = None
    sys.exit(status := main())
