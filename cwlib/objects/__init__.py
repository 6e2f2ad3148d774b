"""Slots that find objects: Cyclic Walks with a teacher's groups as the target."""

from cwlib.objects.head import ObjectSlots
from cwlib.objects.settling import Slots

__all__ = ["ObjectSlots", "Slots"]
