"""What ``make experiments DRY=1`` prints: each run's progress, time, disk and missing data."""

import math
import statistics
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image

from cwlib import records
from cwlib.backbone.cache import entry_bytes
from cwlib.backbone.weights import EXTRA
from cwlib.book import RECORDS, results
from cwlib.book.experiments import needs
from cwlib.book.parameters import Images
from cwlib.book.study import Study, dry_run
from cwlib.errors import CwlibError
from cwlib.images import View, whole
from cwlib.methods import kind
from cwlib.settings import Settings
from cwlib.things.head import OUTPUTS

# A photograph of the usual size stands for all.
PHOTO = Image.new("RGB", (500, 375))
TASKS = dict.fromkeys(("peekaboo", "foreground", "extraction"), "saliency")
TASKS |= {name: name for name in ("semantic", "protocol")} | {"things": "detection"}


def report(runs: Mapping[str, tuple[str, dict[str, Any]]]) -> str:
    """A table of the runs, and a line for each dataset that is missing."""
    rows, causes = [], dict[str, str]()
    for name, (notebook, values) in runs.items():
        if notebook == "speed":
            rows.append([name, "", "", "", ""])
            continue
        study = dry_run(notebook, values)
        hours, size, missing = cost(study)
        done = "{} of {}".format(*progress(study))
        rows.append([name, done, hours, size, " ".join(missing)])
        causes |= missing
    table = pd.DataFrame(rows, columns=["Run", "Recorded", "Core hours", "Cache GB", "Missing"])
    gain = _rate("training", "bfloat16") / _rate("training")
    return "\n".join(
        [
            table.to_string(index=False),
            "",
            "Estimates are for a whole run from an empty cache, on one core in float32, without",
            f"scoring the masks. A CPU with bfloat16 trains {gain:.1f} times as fast.",
            "Runs share many cache entries.",
            *(f"\n{name}: {cause}" for name, cause in causes.items()),
        ]
    )


def cost(study: Study) -> tuple[str, str, dict[str, str]]:
    """A study's core hours and gigabytes of cache, and why any of its images cannot be loaded."""
    needed = [*study.train_on * bool(study.trained), *study.test_on]
    found = {images: _count(images, study.values.get("data")) for images in needed}
    missing = {f"{i.dataset}:{i.split}": cause for i, (_, cause) in found.items() if cause}
    seconds, size = _cost(study, {images: count for images, (count, _) in found.items()})
    return _text(seconds / 3600), _text(size / 1e9), missing


def progress(study: Study) -> tuple[int, int]:
    """How many of a study's models have their last step scored on every test set, of how many."""
    name = study.folder.name
    rows = results.of_study(
        study, results.scores(name, TASKS.get(name, "discovery"), study.folder.parent)
    )
    last = rows["recipe"].map({recipe: s.steps for recipe, s in study.recipes.items()})
    wanted = [f"{images.dataset}:{images.split}" for images in study.test_on]
    rows = rows[(rows["steps"] == last) & rows["split"].isin(wanted)]
    rows = rows[rows["recipe"].isin(study.trained or study.recipes)]
    done = rows.groupby(["recipe", "seed"])["split"].nunique().eq(len(wanted)).sum()
    return int(done), len(study.trained) * len(study.seeds) or len(study.recipes)


@cache
def _count(images: Images, root: str | None) -> tuple[float, str]:
    """How many images there are or should be, and why they cannot be loaded."""
    try:
        return len(images.load(root).samples), ""
    except CwlibError as error:
        return images.size or math.nan, str(error)


def _cost(study: Study, counts: Mapping[Images, float]) -> tuple[float, float]:
    """Seconds and bytes."""
    limit, seconds = study.values.get("images", math.inf), 0.0
    training = sum(min(counts[images], limit) for images in study.train_on if study.trained)
    tested = sum(counts[images] for images in study.test_on)
    entries: dict[Any, tuple[float, float]] = {}
    for name, settings in study.recipes.items():
        for source, time, size in _scoring(study, settings):
            entries[source] = tested * time, tested * size
        if name in study.trained:
            views = len(study.seeds) * settings.steps * settings.batch_size
            seconds += views * _head_seconds(settings)
            for source, time, size in _training(settings):
                if settings.views:
                    entries[source] = (
                        training * settings.views * time,
                        training * settings.views * size,
                    )
                else:
                    seconds += views * time
    return seconds + sum(t for t, _ in entries.values()), sum(size for _, size in entries.values())


def _training(settings: Settings) -> Iterator[tuple[Any, float, float]]:
    """For each source of a view: what names it, and its seconds and bytes."""
    model = object.__new__(kind(settings))  # Building it could download a backbone.
    vars(model)["settings"], (patch, _, _) = settings, _shape(settings.backbone)
    for view, outputs in model.sources(np.random.default_rng(0), patch):
        yield _entry(settings, view, outputs)
    if settings.method in ("things", "objects"):  # The teacher sees each photograph first.
        yield _entry(settings, whole(round(settings.train_size * model.sharper), patch), OUTPUTS)
    if derived := model.derived((settings.train_size // patch) ** 2):
        yield (settings.backbone, derived.name), 0, derived.size


def _scoring(study: Study, settings: Settings) -> Iterator[tuple[Any, float, float]]:
    """The same for a test image."""
    notebook, (patch, _, _) = study.folder.name, _shape(settings.backbone)
    if TASKS.get(notebook) in ("saliency", "detection"):
        source, time, size = _entry(settings, whole(settings.size, patch), ["features", "heads"])
        yield source, time, size * (notebook not in ("foreground", "things"))
    else:
        outputs = ["features", *(name for name, used in needs(settings).items() if used)]
        for window in {name == "authors" for name in study.protocols or [""]}:
            yield _entry(settings, View(settings.size, window=224 if window else None), outputs)


def _entry(settings: Settings, view: Any, outputs: Any) -> tuple[Any, float, float]:
    pixels, (patch, width, depth) = view.pixels(PHOTO).size / 3, _shape(settings.backbone)
    # The benchmark's backbone is ViT-S/8 at 224.
    passes = _operations(pixels / patch**2, width, depth) / _operations(784, 384, 12)
    time = passes / _rate("inference")
    size = sum(entry_bytes(name, pixels, patch, width) for name in outputs)
    name = settings.backbone, settings.final_norm, repr(view), tuple(outputs)
    return name, time * ("pixels" not in outputs), size


@cache
def _shape(backbone: str) -> tuple[int, int, int]:
    """A ViT's patch, width and depth."""
    with torch.device("meta"):
        vit: Any = timm.create_model(EXTRA.get(backbone, [backbone])[0])
    return vit.patch_embed.patch_size[0], vit.embed_dim, len(vit.blocks)


def _operations(patches: float, width: int, depth: int) -> float:
    return depth * patches * width * (24 * width + 4 * patches)


def _work(settings: Settings) -> float:
    """A number that a method's time for one view is about proportional to."""
    if "channels" not in settings.unread() and settings.method != "walks+pixels":
        return settings.train_size**2 * settings.channels**2
    patch, width, _ = _shape(settings.backbone)
    return (settings.patches or (settings.train_size // patch) ** 2) * width**2


def _head_seconds(settings: Settings) -> float:
    """A core's time for one cached view, from the median of the records nearest in size."""
    if not (known := _head_rates().get(settings.method)):
        return math.nan
    work = _work(settings) * settings.batch_size
    nearest = min(known, key=lambda other: abs(math.log(other / work)))
    return statistics.median(known[nearest]) * _work(settings)


@cache
def _head_rates() -> dict[str, dict[float, list[float]]]:
    """By method and :func:`_work` in a step, each record's float32 core seconds for a unit."""
    found: dict[str, dict[float, list[float]]] = {}
    for record in map(records.read, sorted(RECORDS.glob("*/training-run-*.json"))):
        settings, hardware = Settings.stored(record["settings"]), record["hardware"]
        if settings.views and not results.gpu(record):
            work = settings.batch_size * _work(settings)
            rate = record["training_seconds"] * hardware["threads"] / (settings.steps * work)
            rate *= _rate("training", hardware["precision"]) / _rate("training")
            found.setdefault(settings.method, {}).setdefault(work, []).append(rate)
    return found


@cache
def _rate(group: str, precision: str = "float32") -> float:
    """A core's most images a second, in a group of the benchmark."""
    return max(
        row["cwlib"] / record["hardware"]["threads"]
        for record in results.load("speed", "benchmark", RECORDS)
        if (record["group"], record["hardware"]["precision"]) == (group, precision)
        and not results.gpu(record)
        for row in record["rows"]
    )


def _text(value: float) -> str:
    return "unknown" if math.isnan(value) else f"{value:,.1f}"
