"""What ``segment``, ``detect`` and ``foreground`` write for one photograph."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from cwlib.inference.results import Foreground, Segmentation, Things, paint

MODELS = Path(__file__).parents[1] / "inference"
# A picture for each suffix, and what the last file records beyond its photograph's name.
Files = tuple[list[Any], dict[str, Any]]


@dataclass(frozen=True)
class Command:
    """One of the three.

    Attributes:
        tool: The class in cwlib that does its work, and ``model`` that class's default file.
        suffixes: Of its files. The last one is written last, and holds the photograph's record.
        options: The arguments that change its results, which ``run`` takes.
    """

    name: str
    did: str
    tool: str
    model: Path
    suffixes: tuple[str, ...]
    options: tuple[str, ...]
    run: Callable[..., Files]


def _segment(segmenter: Any, file: Path, max_objects: int) -> Files:
    result: Segmentation = segmenter(file, max_objects)
    record = {"regions": result.region_of.tolist(), "boxes": result.boxes.tolist()}
    return [result.overlay(), paint(result.objects)], record


def _detect(detector: Any, file: Path, min_score: float) -> Files:
    things: Things = detector(file).above(min_score)
    record = {"width": things.image.width, "height": things.image.height}
    return [things.overlay(), None], record | {"annotations": things.annotations()}


def _foreground(finder: Any, file: Path) -> Files:
    result: Foreground = finder(file)
    return [result.cutout(), Image.fromarray(result.mask).convert("L")], {}


COMMANDS = {
    command.name: command
    for command in (
        Command("segment", "Segmented", "Segmenter", MODELS / "default.safetensors",
                (".overlay.jpg", ".png"), ("max_objects",), _segment),
        Command("detect", "Searched", "Detector", MODELS / "things.safetensors",
                (".overlay.jpg", ".things.json"), ("min_score",), _detect),
        Command("foreground", "Cut out", "Finder", MODELS / "foreground.safetensors",
                (".cutout.png", ".png"), (), _foreground),
    )
}  # fmt: skip
