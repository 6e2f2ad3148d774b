"""What every trainable method shares, and all that the training loop knows of one."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from cwlib.errors import CwlibError, expect
from cwlib.images import AnyView
from cwlib.runtime import storage
from cwlib.runtime.files import refuse_existing
from cwlib.settings import METHODS, Settings, preset

# A view of an image, and the outputs of Backbone.look that a method needs from it.
Source = tuple[AnyView, tuple[str, ...]]
# Those outputs for a few images, followed by any derived arrays.
Chunk = tuple[Any, ...]


class Derived(Protocol):
    """An array that depends on a cached view alone, and so is stored beside it.

    ``name`` holds all that decides it, ``size`` is its usual bytes, and ``example`` is a fixed
    result by which the cache notices other code. The loss gets a ``batch`` as ``derived``.
    """

    name: str
    size: float

    def example(self) -> Tensor: ...
    def compute(self, output: Tensor) -> np.ndarray: ...
    def batch(self, stored: Sequence[np.ndarray]) -> Any: ...


class Method(nn.Module):
    """A module with a loss and masks. :doc:`/book/chapters/own` writes a subclass.

    Args:
        settings: The recipe. Its seed decides the initial weights.
        width: D, the size of a backbone feature.

    Attributes:
        name: What settings and files call the class. A subclass of yours has its own name.
        own_settings: A subclass's further settings, with their defaults: numbers, text or flags.
        step: The optimiser step that training is at, for losses that follow a schedule.
        compiled: Whether the loss may spend time on ``torch.compile``.
        replayable: Whether the loss can be a CUDA graph: it has fixed shapes, draws only from
            the generator that it is given, and needs nothing of the host. Each class says so for
            itself, as in ``class Mine(SlotMethod, replayable=True)``.
        tolerance: The share by which a rehearsal's losses may differ between machines.
    """

    name: ClassVar[str] = ""
    own_settings: ClassVar[Mapping[str, Any]] = {}
    replayable: ClassVar[bool] = False
    tolerance: ClassVar[float] = 5e-5
    position_mean: Tensor
    loss: Callable[..., Tensor]

    def __init_subclass__(cls, name: str = "", replayable: bool = False) -> None:
        cls.name, cls.replayable = name or cls.__name__, replayable
        if cls.name in METHODS and not cls.__module__.startswith("cwlib."):
            raise CwlibError(f"{cls.name!r} is one of cwlib's methods; choose another name.")
        bases = (vars(base).get("own_settings", {}) for base in reversed(cls.__mro__))
        cls.own_settings = {key: value for each in bases for key, value in each.items()}
        for key, value in cls.own_settings.items():
            expect(key, value, int | float | str, "a number, text or a flag")
            if hasattr(Settings, key):
                raise CwlibError(f"{key} is one of cwlib's settings; choose another name.")

    def __init__(self, settings: Settings, width: int) -> None:
        super().__init__()
        expect("settings", settings, Settings, "Settings, as from cwlib.preset")
        expect("width", width, Integral, "a whole number")
        self.settings, self.width, self.step, self.compiled = (
            self.recipe(settings),
            int(width),
            0,
            False,
        )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.build()
        self.register_buffer("position_mean", torch.zeros(1, 1, width))

    @classmethod
    def recipe(cls, base: Settings | str = "paper", **changes: Any) -> Settings:
        """Settings that train this class: a preset or other settings, with any changes."""
        settings = base if isinstance(base, Settings) else preset(base)
        if cls.name in METHODS:
            return settings.replace(method=cls.name).replace(**changes)
        own = tuple(sorted({**cls.own_settings, **dict(settings.own or ())}.items()))
        return dataclasses.replace(settings, method=cls.name, own=own, kind=cls).replace(**changes)

    @classmethod
    def files(cls, settings: Settings) -> str:
        """A digest of any files, besides the images, that training with these settings reads."""
        return ""

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    def build(self) -> None:
        """Create the layers."""
        raise NotImplementedError

    def examples(self, samples: Sequence[Any], backbone: Any, progress: bool) -> Sequence[Any]:
        """The samples whose views are trained on: those that were given, or others made of them."""
        return samples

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

    def derived(self, patches: int) -> Derived | None:
        """What a CPU should store beside each cached view of the first source."""
        return None

    def held(self, features: Tensor) -> Tensor | None:
        """What a GPU should keep beside these cached views, if there is room.

        The loss then gets all of it, and the batch's indices into it, as ``derived``.
        """
        return None

    def chunk_entries(self) -> int:
        """How many entries of features a CPU should give the loss at once."""
        return 2_500_000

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
        expect("path", path, str | os.PathLike, "a path")
        path = Path(path).expanduser()
        if not overwrite:
            refuse_existing(path)
        state = self.state_dict()
        state |= {k: v.half() for k, v in state.items() if half and v.is_floating_point()}
        header = {"settings": self.recipe(self.settings).values(), "width": self.width}
        storage.write(path, "model", state, header)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a file that :meth:`save` wrote, onto the CPU.

        A method of your own is read only by its own class, since a file never chooses code.
        """
        expect("path", path, str | os.PathLike, "a path")
        tensors, header = storage.read(Path(path).expanduser(), "model")
        name = header["settings"].get("method", "walks")
        kind: Any = cls
        if name != cls.name:
            from cwlib.methods import BUILT_IN  # They all derive from this class.

            if not (kind := BUILT_IN.get(name)):
                raise CwlibError(
                    f"{path} holds a model of the class {name!r}, which is not cwlib's. "
                    "Read it with that class's own load."
                )
            if not issubclass(kind, cls):
                raise CwlibError(f"{path} holds a {kind.__name__} model, not {cls.__name__}.")
        try:
            settings = Settings.stored(header["settings"])
        except CwlibError as error:
            raise CwlibError(f"{path} needs a newer cwlib. {error}") from error
        # Files from before 0.6.0 give their width only so.
        model = kind(settings, header.get("width") or tensors["position_mean"].shape[-1])
        try:
            model.restore(tensors)
        except RuntimeError as error:
            cause = " ".join(str(error).split())
            raise CwlibError(f"{path} does not fit {kind.__name__}'s layers. {cause}") from error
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
