"""Ranked masks of things: a teacher that needs no training, its collages, and their pupil."""

from cwlib.things.head import ThingHead

__all__ = ["ThingHead"]
