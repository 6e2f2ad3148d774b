"""Find objects in photographs without labels.

The names below load on first use, so that importing cwlib does not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cwlib.errors import CwlibError
from cwlib.settings import Settings, preset

if TYPE_CHECKING:
    from cwlib.cyclic_walks import CyclicWalks
    from cwlib.inference.finder import Finder, foreground
    from cwlib.inference.results import Foreground, Segmentation
    from cwlib.inference.segmenter import Segmenter, segment
    from cwlib.semantic import categorise
    from cwlib.training import train

__version__ = "0.6.0"
__all__ = [
    "CwlibError",
    "CyclicWalks",
    "Finder",
    "Foreground",
    "Segmentation",
    "Segmenter",
    "Settings",
    "categorise",
    "foreground",
    "preset",
    "segment",
    "train",
]

_MODULES = {
    "CyclicWalks": "cyclic_walks",
    "Finder": "inference.finder",
    "Foreground": "inference.results",
    "Segmentation": "inference.results",
    "Segmenter": "inference.segmenter",
    "categorise": "semantic",
    "foreground": "inference.finder",
    "segment": "inference.segmenter",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cwlib' has no attribute {name!r}")
    return getattr(import_module(f"cwlib.{_MODULES[name]}"), name)
