"""The one exception that users are meant to read."""

from numbers import Integral
from typing import Any


class CwlibError(ValueError):
    """A setting, file or device that cannot be used. The message names the cause."""


def expect(name: str, value: object, kinds: Any, words: str) -> None:
    """Refuse an argument of the wrong kind, in one sentence that does not show its content."""
    if not isinstance(value, kinds) or (kinds in (int, Integral) and isinstance(value, bool)):
        raise CwlibError(f"{name} must be {words}, not {type(value).__name__}.")
