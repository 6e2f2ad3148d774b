"""Frozen features: the network that makes them, and their cache."""

from cwlib.backbone.vit import Backbone

__all__ = ["Backbone"]
