"""The one exception that users are meant to read."""


class CwlibError(ValueError):
    """A setting, file or device that cannot be used. The message names the cause."""
