"""Whole processes and whole runs, with their imports, loading and caching."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from cwlib.benchmark.harness import LARGE, SMALL, Bench, Row, row
from cwlib.benchmark.steps import MIB, RATE, pixels
from cwlib.inference.segmenter import Segmenter
from cwlib.settings import ADAPT

# A child's peak starts from its parent's, so a small parent stands between.
GAUGE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
TRAIN = """
import sys
from cwlib import Settings, datasets
from cwlib.backbone import Backbone
from cwlib.cli.heap import train

settings = {settings!r}
train(settings, datasets.folder(sys.argv[1]), Backbone.of(settings, device=sys.argv[2]))
"""


def measure(*arguments: object) -> tuple[float, float]:
    """The seconds and peak resident MiB of a new Python process."""
    began = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-c", GAUGE, sys.executable, *map(str, arguments)]
    )
    return time.perf_counter() - began, int(peak) / 2 ** (20 if sys.platform == "darwin" else 10)


def _folder(bench: Bench, count: int, size: tuple[int, int] = SMALL) -> str:
    return str(bench.samples(count, size)[0].source.parent)  # type: ignore[union-attr]


def command(bench: Bench, name: str, count: int, size: tuple[int, int] = SMALL) -> float:
    """The seconds that ``cwlib segment`` or ``cwlib foreground`` takes on so many photographs."""
    options = "--device", bench.device, "--out", tempfile.mkdtemp(dir=bench.scratch)
    return measure("-m", "cwlib", name, *options, _folder(bench, count, size))[0]


def commands(bench: Bench) -> Iterator[Row]:
    """The default models, beside a bare float32 pass of ViT-S/8. Each process is timed once."""
    # At the batch that suits it best.
    batches = (pixels(bench, bench.count(count)) for count in (2, 8))
    bare = max(len(b) / bench.seconds(partial(bench.plain_features, b, False)) for b in batches)
    call = partial(Segmenter(device=bench.device), bench.samples(1)[0].image())
    yield row("Segmenter, once loaded", RATE, 1 / bench.seconds(call), bare)
    yield row("cwlib --help", "seconds", measure("-m", "cwlib", "--help")[0])
    for name, many in (("segment", bench.count(100, 2000)), ("foreground", bench.count(30, 500))):
        yield row(f"cwlib {name}, 1 photo", "seconds", command(bench, name, 1))
        yield row(f"cwlib {name}, {many:,} photos", RATE, many / command(bench, name, many), bare)
        few = bench.count(12)
        seconds = command(bench, name, few, LARGE)
        yield row(f"cwlib {name}, {few} photos of 12 megapixels", RATE, few / seconds)


def interfaces(bench: Bench) -> Iterator[Row]:
    """``cwlib train``, and in a checkout with Jupyter, the notebook for one's own photographs."""
    few, steps = bench.count(5), bench.count(ADAPT.steps)
    options = "--steps", steps, "--device", bench.device, "--out", bench.scratch / "model"
    seconds, _ = measure("-m", "cwlib", "train", _folder(bench, few), *options)
    yield row(f"cwlib train, {few} photos, {steps} steps", "seconds", seconds)
    notebook = Path(__file__).parents[2] / "book/chapters/photos.ipynb"
    if notebook.exists() and find_spec("papermill"):
        for count in sorted({1, bench.count(20)}):
            given = "-p", "folder", _folder(bench, count), "-p", "device", bench.device
            seconds, _ = measure("-m", "papermill", notebook, bench.scratch / "out.ipynb", *given)
            yield row(f"The photographs notebook, {count} of them", "seconds", seconds)


def runs(bench: Bench) -> Iterator[Row]:
    """Training from JPEG files with an empty cache. A CPU runs only small views."""
    small = bench.settings.replace(size=16, train_size=16, views=1, steps=bench.count(80))
    cases = [(bench.count(images), small) for images in (1_000, 10_000)]
    if bench.gpu:
        full = bench.settings.replace(views=1, steps=bench.count(10_000))
        cases = [(bench.count(10_000), full)]
    for images, settings in cases:
        os.environ["CWLIB_CACHE"] = str(bench.scratch / f"cache-{images}-{hash(settings)}")
        seconds, peak = measure(
            "-c", TRAIN.format(settings=settings), _folder(bench, images), bench.device
        )
        name = f"{settings.steps:,} steps of {settings.method}, {images:,} files at {settings.size}"
        yield row(name, "seconds", seconds)
        yield row(name, MIB, peak)
