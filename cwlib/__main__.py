"""``python -m cwlib``, which is how ``torchrun`` starts the command."""

from cwlib.cli import process

process()
