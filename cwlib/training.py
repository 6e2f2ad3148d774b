"""The training loop."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from cwlib import storage
from cwlib.backbone import Backbone
from cwlib.batches import Batches, Chunk
from cwlib.datasets import Sample
from cwlib.devices import autocast
from cwlib.errors import CwlibError
from cwlib.method import create
from cwlib.settings import Settings

# The loop waits for the device only this often, to read the losses.
REPORT_EVERY = 10


def learning_rate(settings: Settings, step: int) -> float:
    """The rate at a step, counted from 0: linear warm-up times decay."""
    warm = min(1.0, (step + 1) / max(settings.warmup, 1))
    if settings.decay == "cosine":
        return settings.learning_rate * warm * (1 + math.cos(math.pi * step / settings.steps)) / 2
    if settings.decay == "stairs":
        return settings.learning_rate * warm * 0.95 ** (step // 50)
    return settings.learning_rate * warm * 0.5 ** (step / settings.half_life)


@dataclass
class Run:
    """A model in training.

    Attributes:
        model: The :class:`~cwlib.method.Method` that the settings name.
        dtype: The format of matrix products.
        losses: The loss at each finished step.
        seconds: Time spent in steps, over all sittings, without filling the cache.
    """

    model: Any
    dtype: torch.dtype = torch.float32
    losses: list[float] = field(default_factory=list)
    seconds: float = 0.0

    def __post_init__(self) -> None:
        decay = self.model.settings.weight_decay
        self.optimiser = torch.optim.AdamW(self.model.parameters(), weight_decay=decay, fused=True)

    def step(self, step: int, chunks: Iterable[Chunk], plain: bool = False) -> Tensor:
        """Take one optimiser step on a batch that comes in chunks, and return its loss."""
        model, settings = self.model, self.model.settings
        seed = int(np.random.SeedSequence([settings.seed, step]).generate_state(1)[0])
        generator = torch.Generator().manual_seed(seed)
        self.optimiser.zero_grad()
        shares = []
        model.step = step
        for inputs in chunks:
            with autocast(inputs[0].device, self.dtype):
                loss = (model.plain_loss if plain else model.loss)(*inputs, generator=generator)
            share = loss * len(inputs[0]) / settings.batch_size
            share.backward()
            shares.append(share.detach())
        order = math.inf if settings.clip == "largest" else 2
        limit = math.inf if settings.clip == "none" else 1.0
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), limit, order)
        self.optimiser.param_groups[0]["lr"] = learning_rate(settings, step)
        self.optimiser.step()
        # A gradient that is not finite spoils the weights even when its loss is fine.
        return torch.stack(shares).sum().where(norm.isfinite(), torch.nan)

    def save(self, path: Path, identity: dict[str, Any]) -> None:
        """Write a checkpoint: weights, optimiser moments and losses."""
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        for name, parameter in self.model.named_parameters():
            tensors |= {f"{k}/{name}": v for k, v in self.optimiser.state[parameter].items()}
        tensors["losses"] = torch.tensor(self.losses)
        storage.write(path, "checkpoint", tensors, {**identity, "seconds": self.seconds})

    def resume(self, path: Path, identity: dict[str, Any]) -> None:
        """Continue from a checkpoint, if the same settings and data made it."""
        tensors, header = storage.read(path, "checkpoint")
        stored, settings = Settings().replace(**header["settings"]), self.model.settings
        if stored.decay != "cosine" and len(tensors["losses"]) <= settings.steps:
            stored = stored.replace(steps=settings.steps)  # This schedule ignores the length.
        if stored.for_training() != settings.for_training() or header["data"] != identity["data"]:
            raise CwlibError(
                f"{path} was made with other settings, images, weights or precision; "
                "choose another path, or remove it to start again."
            )
        self.model.restore({name: tensors[f"model/{name}"] for name in self.model.state_dict()})
        state = {
            index: {key: tensors[f"{key}/{name}"] for key in ("step", "exp_avg", "exp_avg_sq")}
            for index, (name, _) in enumerate(self.model.named_parameters())
        }
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})
        self.losses, self.seconds = tensors["losses"].tolist(), header["seconds"]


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
        checkpoint: A file to save progress in, and to resume from if it exists. On the same
            hardware, a resumed run ends with exactly the weights of an unbroken one.
        checkpoint_seconds: Time between checkpoints.
        progress: Show progress bars.
        watch: Called with the run after every ten steps, and after the last.
    """
    backbone = Backbone.of(settings, backbone)
    run = Run(create(settings, backbone.width).to(backbone.device), backbone.dtype)
    batches = Batches(samples, backbone, run.model, progress)
    path = Path(checkpoint) if checkpoint else None
    identity = {"settings": dataclasses.asdict(settings), "data": batches.fingerprint}
    if path and path.exists():
        run.resume(path, identity)
    else:
        run.model.prepare(batches.epoch())

    saved = time.perf_counter()
    first = len(run.losses)
    with tqdm(initial=first, total=settings.steps, desc="Training", disable=not progress) as bar:
        for start in range(first, settings.steps, REPORT_EVERY):
            began = time.perf_counter()
            steps = range(start, min(start + REPORT_EVERY, settings.steps))
            losses = torch.stack([run.step(step, batches.step(step)) for step in steps]).cpu()
            if not losses.isfinite().all():
                raise CwlibError(
                    f"The loss stopped being finite by step {steps.stop}, so nothing later was "
                    "saved; try a lower learning_rate or a higher temperature."
                )
            run.losses += losses.tolist()
            now = time.perf_counter()
            run.seconds += now - began
            if path and (now - saved >= checkpoint_seconds or steps.stop == settings.steps):
                run.save(path, identity)
                saved = now
            bar.set_postfix(loss=f"{losses.mean():.4f}", refresh=False)
            bar.update(len(steps))
            if watch:
                watch(run)
    return run
