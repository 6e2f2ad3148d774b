"""The training loop."""

import dataclasses
import math
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from cwlib import distributed, heap, probes, storage
from cwlib.backbone import Backbone
from cwlib.batches import Batches
from cwlib.datasets import Sample
from cwlib.devices import autocast, speed_ups
from cwlib.errors import CwlibError
from cwlib.graphs import Replayed
from cwlib.method import Chunk, create
from cwlib.settings import Settings

# The loop waits for the device only this often, to read the losses.
REPORT_EVERY, UNWATCHED_GRAPH_EVERY = 10, 100
# From this many steps, torch.compile should earn back its time on a GPU. An estimate.
COMPILED_STEPS = 50_000
# Freed memory is handed back this often, so that gaps in the heap cannot add up.
KEPT_STEPS = 100
# A rehearsal takes these steps of a run twice as long as the last, to meet each phase of a recipe.
REHEARSED_STEPS = (0, 40, 70, 150, 6_000, 20_000)


def learning_rate(settings: Settings, step: int) -> float:
    """The rate at a step, counted from 0: linear warm-up times decay."""
    warm = min(1.0, (step + 1) / max(settings.warmup, 1))
    if settings.decay == "cosine":
        return settings.learning_rate * warm * (1 + math.cos(math.pi * step / settings.steps)) / 2
    if settings.decay == "stairs":
        return settings.learning_rate * warm * 0.95 ** (step // 50)
    return settings.learning_rate * warm * 0.5 ** (step / settings.half_life)


class _Loss(nn.Module):
    """A method's loss as a ``forward``, which is all that DistributedDataParallel can wrap."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, chunk: Chunk, generator: torch.Generator, plain: bool) -> Tensor:
        if plain:
            return self.model.plain_loss(chunk[0], generator)
        return self.model.chunk_loss(chunk, generator)


@dataclass
class Run:
    """A model in training.

    Attributes:
        model: The :class:`~cwlib.method.Method` that the settings name.
        dtype: The format of matrix products.
        losses: The loss at each finished step.
        seconds: Time spent in steps, over all sittings, without filling the cache.
        speed_ups: Those that were on in any sitting.
    """

    model: Any
    dtype: torch.dtype = torch.float32
    losses: list[float] = field(default_factory=list)
    seconds: float = 0.0
    speed_ups: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Groups keep the parameters in order, which checkpoints rely on.
        runs = groupby(self.model.named_parameters(), lambda entry: self.model.rate(entry[0]))
        groups = [{"params": [value for _, value in run], "share": share} for share, run in runs]
        device = self.model.position_mean.device
        self.replays = device.type == "cuda" and self.model.replayable
        self.generator = torch.Generator(device)
        for group in groups if self.replays else ():
            group["lr"] = torch.zeros((), device=device)  # A graph would freeze a number.
        decay = self.model.settings.weight_decay
        self.optimiser = torch.optim.AdamW(
            groups, weight_decay=decay, fused=True, capturable=self.replays
        )
        self._loss: Any = _Loss(self.model)
        # Its hooks cannot run inside a graph, so replayed steps add their gradients up afterwards.
        self._parallel = distributed.join() and not self.replays
        if self._parallel:
            self._loss = DistributedDataParallel(self._loss)

    def step(self, step: int, chunks: Iterable[Chunk], plain: bool = False) -> Tensor:
        """Take one optimiser step on a batch that comes in chunks, and return its loss.

        Under ``torchrun``, the chunks and the loss are this process's share of the batch's.
        """
        self._schedule(step)
        return self._update(self._gradients(chunks, plain))

    def steps(self, batches: Batches, numbers: range) -> Generator[Tensor, None, None]:
        """:meth:`step` for each number in turn, as a CUDA graph if the model allows one."""
        if not self.replays:
            inputs = zip(numbers, batches.loaded(numbers), strict=True)
            for _ in numbers[::KEPT_STEPS]:
                with heap.kept():
                    for number, loaded in islice(inputs, KEPT_STEPS):
                        yield self.step(number, map(batches.finish, loaded))
            return
        device, alone = batches.backbone.device, distributed.count() == 1
        with autocast(device, self.dtype):
            dtype = self.model.input_dtype()
        compiled = "compile" in speed_ups(device) and self.model.settings.steps >= COMPILED_STEPS

        def work(*loaded: Tensor) -> Tensor:
            loss = self._gradients([batches.finish(loaded, dtype)])
            return self._update(loss) if alone else loss

        replayed = Replayed(work, device, self.generator)
        for number, (chunk,) in zip(numbers, batches.loaded(numbers), strict=True):
            self._schedule(number)
            self.model.compiled = compiled
            loss = replayed(*chunk)
            self.model.compiled = False
            yield loss if alone else self._update(loss)

    def _schedule(self, step: int) -> None:
        settings = self.model.settings
        self.model.before_step(step)
        seed = int(np.random.SeedSequence([settings.seed, step]).generate_state(1)[0])
        self.generator.manual_seed(seed + distributed.rank())
        for group in self.optimiser.param_groups:
            rate = group["share"] * learning_rate(settings, step)
            group["lr"] = group["lr"].fill_(rate) if self.replays else rate

    def _gradients(self, chunks: Iterable[Chunk], plain: bool = False) -> Tensor:
        self.optimiser.zero_grad()
        shares = []
        for chunk, following in pairwise(chain(chunks, [None])):
            assert chunk is not None
            # Gradients are exchanged once, with the last chunk, and are averaged then.
            with self._loss.no_sync() if self._parallel and following else nullcontext():
                with autocast(chunk[0].device, self.dtype):
                    loss = self._loss(chunk, self.generator, plain)
                share = loss * (len(chunk[0]) / self.model.settings.batch_size)
                (share * distributed.count() if self._parallel else share).backward()
            shares.append(share.detach())
        return sum(shares[1:], shares[0])

    def _update(self, loss: Tensor) -> Tensor:
        parameters, clip = list(self.model.parameters()), self.model.settings.clip
        if self.replays and distributed.count() > 1:
            distributed.add_up([parameter.grad for parameter in parameters])
        order, limit = math.inf if clip == "largest" else 2, math.inf if clip == "none" else 1.0
        norm = torch.nn.utils.clip_grad_norm_(parameters, limit, order)
        self.optimiser.step()
        self.model.after_step()
        # A gradient that is not finite spoils the weights even when its loss is fine.
        return loss.where(norm.isfinite(), torch.nan)

    @property
    def probe(self) -> list[float]:
        """The logarithms of the losses, by which two rehearsals are compared."""
        return np.log(np.abs(np.nan_to_num(self.losses)) + 1e-6).round(6).tolist()

    def save(self, path: Path, identity: dict[str, Any]) -> None:
        """Write a checkpoint: weights, optimiser moments and losses."""
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        for name, parameter in self.model.named_parameters():
            tensors |= {f"{k}/{name}": v for k, v in self.optimiser.state[parameter].items()}
        tensors["losses"] = torch.tensor(self.losses)
        header = {**identity, "seconds": self.seconds, "speed-ups": self.speed_ups}
        storage.write(path, "checkpoint", tensors, header)

    def resume(self, path: Path, identity: dict[str, Any]) -> None:
        """Continue from a checkpoint, if the same settings, data and code made it."""
        tensors, header = storage.read(path, "checkpoint")
        stored, settings = Settings.stored(header["settings"]), self.model.settings
        if stored.decay != "cosine" and len(tensors["losses"]) <= settings.steps:
            stored = stored.replace(steps=settings.steps)  # This schedule ignores the length.
        before, now = (dataclasses.asdict(each.for_training()) for each in (stored, settings))
        causes = [f"{k}={before[k]!r}" for k in now if before[k] != now[k] and k != "size"]
        if header["data"] != identity["data"]:
            causes.append("other images, weights or precision")
        # Checkpoints from before 0.6.0 have no probe.
        if "probe" in header and not alike(header["probe"], identity["probe"], settings):
            causes = causes or ["code that trains differently"]
        if causes:
            raise CwlibError(
                f"{path} was made with {', '.join(causes)}; "
                "choose another path, or remove it to start again."
            )
        self.model.restore({name: tensors[f"model/{name}"] for name in self.model.state_dict()})
        state = {
            index: {key: tensors[f"{key}/{name}"] for key in ("step", "exp_avg", "exp_avg_sq")}
            for index, (name, _) in enumerate(self.model.named_parameters())
        }
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})
        self.losses, self.seconds = tensors["losses"].tolist(), header["seconds"]
        self.speed_ups = header.get("speed-ups", [])


def alike(stored: Any, probe: list[float], settings: Settings) -> bool:
    """Whether a stored :attr:`Run.probe` is of the same training as this one."""
    # Between instruction sets, the losses differ by 2e-6, and by 2e-4 when a backbone trains.
    return probes.agree(stored, probe, 1e-3 if settings.method == "walks+backbone" else 5e-5)


@torch.enable_grad()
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
def train(
    settings: Settings,
    samples: Sequence[Sample],
    backbone: Backbone | None = None,
    *,
    checkpoint: str | Path | None = None,
    checkpoint_seconds: float = 60.0,
    progress: bool = True,
    watch: Callable[[Run], object] | None = None,
) -> Run:
    """Fit a head to images, without their labels.

    Args:
        settings: The recipe.
        samples: The training images.
        backbone: Decides the device and precision. By default, the one that ``settings`` names,
            on CUDA when present.
        checkpoint: A file to save progress in, and to resume from if it exists. One from other
            settings, images or training code is refused. On the same hardware, a resumed run
            ends with exactly the weights of an unbroken one. On a GPU, that holds only for
            Cyclic Walks on a frozen backbone, with the same speed-ups.
        checkpoint_seconds: Time between checkpoints.
        progress: Show progress bars.
        watch: Called with the run after every ten steps, and after the last.
    """
    if settings.batch_size < distributed.count():
        raise CwlibError(f"batch_size must be at least the {distributed.count()} processes.")
    backbone, first_process = Backbone.of(settings, backbone), distributed.rank() == 0
    progress = progress and first_process
    run = Run(create(settings, backbone.width).to(backbone.device), backbone.dtype)
    batches = Batches(samples, backbone, run.model, progress)
    path = Path(checkpoint) if checkpoint else None
    identity: dict[str, Any] = {"settings": dataclasses.asdict(settings)}
    if path:
        identity |= {
            "data": batches.fingerprint,
            "probe": rehearse(settings, samples, backbone).probe,
        }
    if path and path.exists():
        run.resume(path, identity)
    else:
        run.model.prepare(batches.epoch())

    saved = time.perf_counter()
    first = len(run.losses)
    if first < settings.steps:
        run.speed_ups = list(dict.fromkeys(run.speed_ups + speed_ups(backbone.device)))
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
