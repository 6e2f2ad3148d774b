"""Find objects in photographs without labels.

The names below load on first use, so that importing cwlib does not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cwlib.errors import CwlibError
from cwlib.settings import Settings, preset

if TYPE_CHECKING:
    from cwlib.cyclic_walks import CyclicWalks
    from cwlib.inference.defaults import analyse, detect, foreground, segment
    from cwlib.inference.detector import Detector
    from cwlib.inference.finder import Finder
    from cwlib.inference.results import Foreground, Segmentation, Things
    from cwlib.inference.segmenter import Segmenter
    from cwlib.scoring.saved import evaluate
    from cwlib.semantic import categorise
    from cwlib.training import train

__version__ = "0.11.0"
__all__ = [
    "CwlibError",
    "CyclicWalks",
    "Detector",
    "Finder",
    "Foreground",
    "Segmentation",
    "Segmenter",
    "Settings",
    "Things",
    "analyse",
    "categorise",
    "detect",
    "evaluate",
    "foreground",
    "preset",
    "segment",
    "train",
]

_MODULES = {
    "CyclicWalks": "cyclic_walks",
    "Detector": "inference.detector",
    "Finder": "inference.finder",
    "Segmenter": "inference.segmenter",
    "categorise": "semantic",
    "evaluate": "scoring.saved",
    "train": "training",
}
_MODULES |= dict.fromkeys(("Foreground", "Segmentation", "Things"), "inference.results")
_MODULES |= dict.fromkeys(("analyse", "detect", "foreground", "segment"), "inference.defaults")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cwlib' has no attribute {name!r}")
    return getattr(import_module(f"cwlib.{_MODULES[name]}"), name)
