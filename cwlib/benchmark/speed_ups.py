"""What each of a GPU's speed-ups gives, and where the time of a step goes."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import torch

from cwlib.backbone import Backbone
from cwlib.benchmark import processes, steps
from cwlib.benchmark.harness import Bench, Row, row
from cwlib.inference.segmenter import Segmenter
from cwlib.methods import create
from cwlib.training.loop import COMPILED_STEPS


def each_off(bench: Bench) -> Iterator[Row]:
    """Each speed-up on a task that it serves. ``plain`` is the rate with it alone turned off."""
    batch, photos = bench.count(128), bench.count(500)

    def training(views: int, length: int = 10_000) -> float:
        settings = bench.settings.replace(batch_size=batch, views=views, steps=length)
        step = steps.stepper(bench, settings, bench.backbone)
        return batch / bench.seconds(step, 3, burst=bench.count(20))

    def inference() -> float:
        backbone = Backbone.of(bench.settings, device=bench.device)
        segmenter = Segmenter(create(bench.settings, backbone.width), backbone=backbone)
        return batch / bench.seconds(partial(segmenter.slot_labels, steps.pixels(bench, batch)))

    tasks: dict[str, tuple[Callable[[], float], str]] = {
        f"Cached features, batch {batch}": (partial(training, 1), "kernels graphs resident"),
        "The same, in a long run": (partial(training, 1, COMPILED_STEPS), "compile"),
        f"Fresh views, batch {batch}": (partial(training, 0), "ahead"),
        f"Inference, batch {batch}": (inference, "gelu norms"),
        f"cwlib segment, {photos} photos": (
            lambda: photos / processes.command(bench, "segment", photos),
            "processes",
        ),
    }
    for task, (rate, names) in tasks.items():
        ours = rate()
        for name in names.split():
            with patch.dict(os.environ, CWLIB_OFF=f"{os.environ.get('CWLIB_OFF', '')} {name}"):
                without = rate()
            yield row(task, steps.RATE, ours, without) | {"speed-up": name}


def profile(bench: Bench) -> str:
    """A table of the kernels, or on a CPU the operations, in one step on cached features."""
    settings = bench.settings.replace(batch_size=bench.count(128), views=1, steps=COMPILED_STEPS)
    step = steps.stepper(bench, settings, bench.backbone)
    bench.seconds(step, 1)
    with torch.profiler.profile() as found:
        step().item()
    order = "self_device_time_total" if bench.gpu else "self_cpu_time_total"
    return found.key_averages().table(order, row_limit=60, max_name_column_width=80)
