"""Photographs as people save them, to 8-bit RGB, and the views that models see."""

from cwlib.images.reading import ImageLike, load_image, load_layers, several
from cwlib.images.views import (
    MEAN_COLOUR,
    NATIVE_PATCH,
    AnyView,
    Edited,
    Native,
    View,
    Whole,
    whole,
)

__all__ = [
    "MEAN_COLOUR",
    "NATIVE_PATCH",
    "AnyView",
    "Edited",
    "ImageLike",
    "Native",
    "View",
    "Whole",
    "load_image",
    "load_layers",
    "several",
    "whole",
]
