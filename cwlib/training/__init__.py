"""Fitting any method to images."""

from cwlib.training.loop import Run, learning_rate
from cwlib.training.runs import train

__all__ = ["Run", "learning_rate", "train"]
