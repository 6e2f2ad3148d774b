"""What every trainable method shares, and all that the training loop knows of one."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from cwlib import storage
from cwlib.cache import CachedFeatures
from cwlib.errors import CwlibError
from cwlib.files import refuse_existing
from cwlib.images import AnyView
from cwlib.settings import Settings
from cwlib.targets import CachedTargets

# A view of an image, and the outputs of Backbone.look that a method needs from it.
Source = tuple[AnyView, tuple[str, ...]]
# Those outputs for a few images, followed by any cached targets.
Chunk = tuple[Any, ...]

_CLASSES = {
    "walks": "model.CyclicWalks",
    "walks+pixels": "variants.Reconstructing",
    "walks+backbone": "variants.FineTuned",
    "slot-attention": "baselines.autoencoder.SlotAutoencoder",
    "slate": "baselines.slate.Slate",
    "bo-qsa": "baselines.slate.BoQsa",
    "dinosaur": "baselines.dinosaur.Dinosaur",
    "dinosaur-mlp": "baselines.dinosaur.DinosaurMlp",
    "peekaboo": "peekaboo.Peekaboo",
    "foreground": "salient.SalientHead",
}


class Method(nn.Module):
    """A module with a loss and masks.

    Args:
        settings: The recipe. Its seed decides the initial weights.
        width: D, the size of a backbone feature.

    Attributes:
        step: The optimiser step that training is at, for losses that follow a schedule.
        compiled: Whether the loss may spend time on ``torch.compile``.
        replayable: Whether the loss can be a CUDA graph: it has fixed shapes, draws only from
            the generator that it is given, and needs nothing of the host.
    """

    replayable = False
    position_mean: Tensor
    loss: Callable[..., Tensor]

    def __init__(self, settings: Settings, width: int) -> None:
        super().__init__()
        self.settings, self.width, self.step, self.compiled = settings, width, 0, False
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.build()
        self.register_buffer("position_mean", torch.zeros(1, 1, width))

    def build(self) -> None:
        """Create the layers."""
        raise NotImplementedError

    def sources(self, rng: np.random.Generator, patch: int) -> list[Source]:
        """One draw of an image's training views. ``loss`` takes their outputs, in this order."""
        raise NotImplementedError

    def prepare(self, epoch: Iterable[Chunk]) -> None:
        """Gather what is needed from the training set, before the first step."""
        if self.settings.centre:
            total, count = torch.zeros(()), 0
            for features, *_ in epoch:
                total, count = total + features.sum(dim=0), count + len(features)
            self.position_mean = total / count

    def cached_targets(self, cache: CachedFeatures) -> CachedTargets | None:
        """Targets to store beside the first source's features, for a method that can use them."""
        return None

    def chunk_loss(self, chunk: Chunk, generator: torch.Generator) -> Tensor:
        """The mean loss of a few images."""
        return self.loss(*chunk, generator=generator)

    def input_dtype(self) -> torch.dtype:
        """The format in which the loss takes cached outputs, under the present autocast."""
        return torch.float32

    def rate(self, name: str) -> float:
        """The share of the learning rate that a parameter gets."""
        return 1.0

    def before_step(self, step: int) -> None:
        """Called before each step, outside any graph."""
        self.step = step

    def after_step(self) -> None:
        """Called once the optimiser has moved the weights."""

    def after_training(self) -> None:
        """Called after the last checkpoint."""

    def parts(self, features: Tensor) -> Tensor:
        """(B, h, w, D) features as (B, N, D), less their position's mean if ``centre``."""
        if self.settings.centre:
            mean = self.position_mean.permute(2, 0, 1)[None]
            mean = interpolate(mean, features.shape[1:3], mode="bilinear")
            features = features - mean[0].permute(1, 2, 0)
        return features.flatten(1, 2)

    def save(self, path: str | Path, *, half: bool = False, overwrite: bool = False) -> None:
        """Write one safetensors file with the weights (float16 if ``half``) and the settings."""
        if not overwrite:
            refuse_existing(Path(path))
        state = {key: value.half() if half else value for key, value in self.state_dict().items()}
        storage.write(Path(path), "model", state, {"settings": dataclasses.asdict(self.settings)})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a file that :meth:`save` wrote, onto the CPU."""
        tensors, header = storage.read(Path(path), "model")
        try:
            settings = Settings.stored(header["settings"])
        except CwlibError as error:
            raise CwlibError(f"{path} needs a newer cwlib. {error}") from error
        model = create(settings, tensors["position_mean"].shape[-1])
        if not isinstance(model, cls):
            raise CwlibError(f"{path} holds a {type(model).__name__} model, not {cls.__name__}.")
        model.restore(tensors)
        return model

    def restore(self, state: dict[str, Tensor]) -> None:
        """``load_state_dict``, for buffers whose shapes come from the training data."""
        for name, buffer in self.named_buffers(recurse=False):
            if name in state:
                setattr(self, name, buffer.new_empty(state[name].shape))
        self.load_state_dict(state)


def uniform(shape: Sequence[int], generator: torch.Generator | None, like: Tensor) -> Tensor:
    """Draws from [0, 1), made by ``generator`` or else on the CPU, on the device of ``like``."""
    where = generator.device if generator else "cpu"
    return torch.rand(shape, generator=generator, device=where).to(like.device)


def kind(settings: Settings) -> Any:
    """The class of the method that ``settings`` names."""
    module, _, name = _CLASSES[settings.method].rpartition(".")
    return getattr(import_module(f"cwlib.{module}"), name)


def create(settings: Settings, width: int) -> Any:
    """An untrained model of that method."""
    return kind(settings)(settings, width)
