"""The steps of training, and their checkpoints."""

import math
from collections.abc import Generator, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from cwlib.errors import CwlibError
from cwlib.method import Chunk
from cwlib.runtime import distributed, probes, storage
from cwlib.runtime.devices import autocast, speed_ups
from cwlib.runtime.replay import Replayed
from cwlib.settings import Settings
from cwlib.training.batches import Batches

# From this many steps, torch.compile should earn back its time on a GPU. An estimate.
COMPILED_STEPS = 50_000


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

    def forward(self, chunk: Chunk, generator: torch.Generator) -> Tensor:
        if isinstance(chunk[-1], Tensor):
            return self.model.loss(*chunk, generator=generator)
        return self.model.loss(*chunk[:-1], generator=generator, derived=chunk[-1])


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
        device = self.model.device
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
        self._parallel = distributed.count() > 1 and not self.replays
        if self._parallel:
            self._loss = DistributedDataParallel(self._loss)

    def step(self, step: int, chunks: Iterable[Chunk]) -> Tensor:
        """Take one optimiser step on a batch that comes in chunks, and return its loss.

        Under ``torchrun``, the chunks and the loss are this process's share of the batch's.
        """
        self._schedule(step)
        return self._update(self._gradients(chunks))

    def steps(self, batches: Batches, numbers: range) -> Generator[Tensor, None, None]:
        """:meth:`step` for each number in turn, as a CUDA graph if the model allows one."""
        if not self.replays:
            for number, loaded in zip(numbers, batches.loaded(numbers), strict=True):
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

    def _gradients(self, chunks: Iterable[Chunk]) -> Tensor:
        self.optimiser.zero_grad()
        # Inside another autocast, even one that is off, last step's cast weights would be reused.
        torch.clear_autocast_cache()
        shares = []
        for chunk, following in pairwise(chain(chunks, [None])):
            assert chunk is not None
            # Gradients are exchanged once, with the last chunk, and are averaged then.
            with self._loss.no_sync() if self._parallel and following else nullcontext():
                with autocast(chunk[0].device, self.dtype):
                    loss = self._loss(chunk, self.generator)
                share = loss * (len(chunk[0]) / self.model.settings.batch_size)
                (share * distributed.count() if self._parallel else share).backward()
            shares.append(share.detach())
        return sum(shares[1:], shares[0])

    def _update(self, loss: Tensor) -> Tensor:
        parameters, clip = list(self.model.parameters()), self.model.settings.clip
        if self.replays and distributed.count() > 1:
            distributed.add_up([each.grad for each in parameters if each.grad is not None])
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
        before, now = (each.for_training().values() for each in (stored, settings))
        causes = [f"{k}={v!r}" for k, v in before.items() if v != now.get(k) and k != "size"]
        if header["data"] != identity["data"]:
            causes.append("other images, weights or precision")
        # Checkpoints from before 0.6.0 have no probe.
        if "probe" in header and not probes.agree(
            header["probe"], identity["probe"], self.model.tolerance
        ):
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
            if f"step/{name}" in tensors  # One that the loss never used has no state.
        }
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})
        self.losses, self.seconds = tensors["losses"].tolist(), header["seconds"]
        self.speed_ups = header.get("speed-ups", [])
