"""Whole runs: from images to a model, with a checkpoint that knows what made it."""

import dataclasses
import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from cwlib import datasets
from cwlib.backbone import Backbone
from cwlib.datasets import Sample
from cwlib.errors import CwlibError, expect
from cwlib.methods import create
from cwlib.runtime import distributed
from cwlib.runtime.devices import no_autocast, speed_ups
from cwlib.settings import Settings
from cwlib.training.batches import Batches
from cwlib.training.loop import Run

# The loop waits for the device only this often, to read the losses.
REPORT_EVERY, UNWATCHED_GRAPH_EVERY = 10, 100
# A rehearsal takes these steps of a run twice as long as the last, to meet each phase of a recipe.
REHEARSED_STEPS = (0, 40, 70, 150, 6_000, 20_000)


@torch.enable_grad()
@no_autocast()
def rehearse(settings: Settings, samples: Sequence[Sample], backbone: Backbone) -> Run:
    """A few steps of a recipe on the first three samples, in float32 on a CPU.

    Its :attr:`Run.probe` follows the code for the views, the backbone, the loss and the
    optimiser, but not the seed, the run's length or the hardware.
    """
    small = {"seed": 0, "steps": 2 * REHEARSED_STEPS[-1], "batch_size": 2}
    settings = settings.replace(views=min(settings.views, 1), **small)
    with distributed.alone():
        run = Run(create(settings, backbone.width))
        batches = Batches(samples[:3], backbone.reference, run.model, progress=False)
        run.model.prepare(batches.epoch())
        run.losses = [run.step(step, batches.step(step)).item() for step in REHEARSED_STEPS]
    run.model.after_training()
    return run


@torch.enable_grad()
@no_autocast()
def train(
    settings: Settings,
    samples: Any,
    backbone: Backbone | nn.Module | None = None,
    *,
    checkpoint: str | Path | None = None,
    checkpoint_seconds: float = 60.0,
    progress: bool = True,
    watch: Callable[[Run], object] | None = None,
    probe: list[float] | None = None,
) -> Run:
    """Fit a head to images, without their labels.

    Args:
        settings: The recipe. For a method of your own, make it with the class's ``recipe``.
        samples: A folder, a list of paths, images or samples, or a torch ``Dataset``; see
            :func:`cwlib.datasets.samples`.
        backbone: Decides the device and precision. By default, the one that ``settings`` names,
            on CUDA when present. A module takes its place in the settings, and since it has no
            attention to group by, each slot is then one object.
        checkpoint: A file to save progress in, and to resume from if it exists. One from other
            settings, images or training code is refused. On the same hardware, a resumed run
            ends with exactly the weights of an unbroken one. On a GPU, that holds only for
            Cyclic Walks on a frozen backbone, with the same speed-ups.
        checkpoint_seconds: Time between checkpoints.
        progress: Show progress bars.
        watch: Called with the run after every ten steps, and after the last.
        probe: That of this recipe's rehearsal, for the checkpoint, if it has been made already.
    """
    expect("settings", settings, Settings, "Settings, as from cwlib.preset")
    expect("checkpoint", checkpoint or "", str | os.PathLike, "a path")
    samples = datasets.samples(samples)
    if isinstance(backbone, nn.Module):
        backbone = Backbone(backbone, final_norm=settings.final_norm, colours=settings.colours)
    if isinstance(backbone, Backbone) and not backbone.attends:
        own = {"backbone": backbone.name, "weights": "", "final_norm": backbone.final_norm}
        settings = dataclasses.replace(settings, split=0, merge=0).replace(**own)
    if settings.batch_size < distributed.count():
        raise CwlibError(f"batch_size must be at least the {distributed.count()} processes.")
    backbone, first_process = Backbone.of(settings, backbone), distributed.rank() == 0
    progress = progress and first_process
    run = Run(create(settings, backbone.width).to(backbone.device), backbone.dtype)
    batches = Batches(samples, backbone, run.model, progress, later=True)
    path = Path(checkpoint).expanduser() if checkpoint else None
    identity: dict[str, Any] = {"settings": settings.values()}
    if path:
        identity |= {
            "data": batches.fingerprint,
            "probe": probe or rehearse(settings, samples, backbone).probe,
        }
    if path and path.exists():
        run.resume(path, identity)
    # Caching can take hours, which a refused or a finished checkpoint should not cost.
    if (first := len(run.losses)) < settings.steps:
        batches.fill(progress)
        run.speed_ups = list(dict.fromkeys(run.speed_ups + speed_ups(backbone.device)))
    if not first:
        run.model.prepare(batches.epoch())

    saved = time.perf_counter()
    every = UNWATCHED_GRAPH_EVERY if run.replays and not watch else REPORT_EVERY
    bar = tqdm(initial=first, total=settings.steps, desc="Training", disable=not progress)
    with bar, closing(run.steps(batches, range(first, settings.steps))) as taken:
        for start in range(first, settings.steps, every):
            began = time.perf_counter()
            steps = range(start, min(start + every, settings.steps))
            losses = torch.stack(list(islice(taken, len(steps)))).cpu()
            losses = torch.stack(distributed.gather([losses])).sum(dim=0)
            if not losses.isfinite().all():
                raise CwlibError(
                    f"The loss stopped being finite by step {steps.stop}, so nothing later was "
                    "saved; try a lower learning_rate or a higher temperature."
                )
            run.losses += losses.tolist()
            now = time.perf_counter()
            run.seconds += now - began
            due = now - saved >= checkpoint_seconds or steps.stop == settings.steps
            if path and due and first_process:
                run.save(path, identity)
                saved = now
            bar.set_postfix(loss=f"{losses.mean():.4f}", refresh=False)
            bar.update(len(steps))
            if watch:
                watch(run)
    distributed.wait()
    run.model.after_training()
    return run
