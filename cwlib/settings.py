"""Every choice that shapes a model, and the named recipes."""

import dataclasses
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from cwlib.errors import CwlibError, expect

# Labels are stored in one byte.
MAX_OBJECTS = 255
_WALKS, _TOKENS = "walks walks+pixels walks+backbone", "slate bo-qsa"
_SLOTS = f"{_WALKS} {_TOKENS} slot-attention dinosaur dinosaur-mlp"
METHODS = (*_SLOTS.split(), "peekaboo", "foreground", "things", "objects")


@dataclass(frozen=True)
class Settings:
    r"""One recipe. The fields start at the authors' released settings for PASCAL VOC.

    Attributes:
        method: What is trained: one of ``METHODS``, or the name of a class of your own. A setting
            that one of cwlib's does not read is refused.
        backbone: The frozen timm ViT.
        weights: A file of weights for that architecture, in place of timm's own.
        final_norm: Take features after the ViT's final LayerNorm.
        colours: Standardise them as in the ``"backbone"``'s own training, or scale them to the
            ``"signed"`` range from -1 to 1.
        size: Side of the images that masks are made from, in pixels, rounded to whole patches.
            With 0, PEEKABOO sees each image at its own size.
        train_size: Side of the training views.
        crop: A training view is 7/8 of the short side, at a ``"random"`` place or the
            ``"centre"``, or the ``"whole"`` image squashed to a square.
        flip: Mirror half of the training views.
        views: Random views of each image, computed once and cached. With 0, every step runs the
            backbone on fresh views, as the paper does. For ``things`` and ``objects``, the views
            are collages.
        patches: Patches drawn from each view in a step; 0 takes all.
        centre: Subtract the training mean at each patch position from the features.
        slots: The number of slots, :math:`K`.
        iterations: Rounds of slot attention.
        initial_slots: Drawn from one learned Gaussian, or one learned vector each.
        initial_weights: Slot attention starts as ``"released"``, with Xavier and Kaiming weights,
            zero biases and an orthogonal recurrence, or with ``"pytorch"``'s defaults.
        project: Pass features and slots through a linear layer before the walks.
        temperature: :math:`\tau` of the walks.
        target_temperature: :math:`\tau_S` of the target; ``None`` follows ``temperature``.
        threshold: :math:`\gamma`. At -1 or below every pair of patches is alike; at 1 or above
            a patch is only like itself.
        position_target: Average the target with one made from position codes.
        alpha: Weight of the whole-parts-whole loss.
        beta: Weight of the parts-whole-parts loss.
        average: Average cross-entropy over a matrix's rows, or over all its entries, which
            divides the two losses by :math:`K` and :math:`N`.
        steps: Optimiser steps.
        batch_size: Views in a step.
        learning_rate: Its value before warm-up and decay.
        weight_decay: AdamW's; with 0 the optimiser is Adam.
        warmup: Steps of linear warm-up.
        decay: Halve the rate every ``half_life`` steps, follow a cosine to zero, or go down
            ``"stairs"`` of 5% every 50 steps.
        half_life: In steps.
        clip: Scale the gradient so that its largest entry, or its norm, is at most 1.
        seed: Decides the initial weights, the order of the views and every random draw.
        split: Groups of patches whose walks differ by more than this, from 0 to 1, are separate
            objects; lower gives more. With 0, each slot is one object, as in the paper. In
            ``objects``, an object's score times its salience must be more than this.
        merge: Regions whose mean features are within this cosine distance become one.
        refine: Move the masks' edges onto the photograph's.
        holes: What PEEKABOO hides: ``"heavy"`` or ``"light"`` generated holes, those in a folder
            of images that are white where they hide, or ``"none"``, which drops the branch.
        consistency: PEEKABOO's term between the branches: as ``"released"``, on refined hard
            masks and so with no gradient, or on the ``"soft"`` masks.
        seed_steps: The first steps, in which the head learns from a label-free first guess.
        channels: Scales the layers of the methods that rebuild pixels.
        anneal: The steps over which SLATE's tokens harden and BO-QSA's query noise fades.
        backbone_rate: In ``walks+backbone``, the backbone's share of the learning rate.
        ema: In ``walks+backbone``, end with a moving average of the weights that has this decay.
        adapt: In ``objects``, start from the default model, and train on single photographs with
            a few of their clearest things pasted in, in place of crowded collages.
        own: For a method of your own, its further settings, which read as attributes too.
        kind: Its class. :meth:`cwlib.method.Method.recipe` sets these two.
    """

    method: str = "walks"
    backbone: str = "vit_small_patch8_224.dino"
    weights: str = ""
    final_norm: bool = False
    colours: Literal["backbone", "signed"] = "backbone"
    size: int = 320
    train_size: int = 224
    crop: Literal["random", "centre", "whole"] = "random"
    flip: bool = True
    views: int = 0
    patches: int = 0
    centre: bool = False

    slots: int = 4
    iterations: int = 3
    initial_slots: Literal["gaussian", "learned"] = "gaussian"
    initial_weights: Literal["released", "pytorch"] = "released"
    project: bool = False

    temperature: float = 0.1
    target_temperature: float | None = None
    threshold: float = 0.7
    position_target: bool = False
    alpha: float = 1.0
    beta: float = 100.0
    average: Literal["entries", "rows"] = "entries"

    steps: int = 250_000
    batch_size: int = 128
    learning_rate: float = 4e-4
    weight_decay: float = 0.0
    warmup: int = 5_000
    decay: Literal["exponential", "cosine", "stairs"] = "exponential"
    half_life: int = 50_000
    clip: Literal["largest", "norm", "none"] = "largest"
    seed: int = 0

    split: float = 0.0
    merge: float = 0.0
    refine: bool = False

    holes: str = "none"
    consistency: Literal["released", "soft"] = "released"
    seed_steps: int = 0

    channels: int = 64
    anneal: int = 30_000
    backbone_rate: float = 1.0
    ema: float = 0.0
    adapt: bool = False

    own: tuple[tuple[str, Any], ...] | None = None
    kind: type | None = dataclasses.field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.own is None and self.method not in METHODS:
            raise CwlibError(f"method must be one of {METHODS}, not {self.method!r}.")
        unread = self.unread()
        for field in FIELDS:
            value = _typed(field.name, getattr(self, field.name), field.type)
            if field.name == "threshold":
                value = max(value, -1.0)  # The paper's -inf, which JSON cannot hold.
            if isinstance(value, int | float) and not isinstance(value, bool):
                _check_range(field.name, value)
            if value != field.default:
                _refuse(field.name, unread)
            object.__setattr__(self, field.name, value)
        if not self.size and self.method != "peekaboo" and self.own is None:
            raise CwlibError("size must be more than 0, not 0.")
        if self.method == "objects" and self.slots < 2:
            raise CwlibError("slots must be 2 or more, since one is the background.")
        if self.adapt and self.iterations != 2:
            raise CwlibError(
                "iterations must be 2 with adapt, as in the model that it starts from."
            )
        if self.ema >= 1:
            raise CwlibError(f"ema must be less than 1, not {self.ema}.")
        if self.alpha == self.beta == 0:
            raise CwlibError("alpha and beta are both 0, which leaves nothing to learn from.")

    def unread(self) -> dict[str, str]:
        """The settings that have no effect on this recipe, each with the reason."""
        return _unread(self.method, self.decay)

    def values(self) -> dict[str, Any]:
        """Every setting by name, as files store them."""
        return {field.name: getattr(self, field.name) for field in FIELDS} | dict(self.own or ())

    def replace(self, **changes: Any) -> "Settings":
        """A copy with some settings changed. One that is unknown, or unread, is an error."""
        values = self.values()
        if unknown := sorted(changes.keys() - values):
            raise CwlibError(f"There is no setting {unknown[0]!r}; there are {', '.join(values)}.")
        values |= changes
        own = tuple(
            (name, _typed(name, values.pop(name), type(old))) for name, old in self.own or ()
        )
        if self.own is not None and values["method"] == self.method:
            values |= {"own": own, "kind": self.kind}
        unread = _unread(values["method"], values["decay"])
        changed = Settings(**{name: values[name] for name in values if name not in unread})
        for name in changes:
            _refuse(name, unread)
        return changed

    @classmethod
    def stored(cls, values: Mapping[str, Any]) -> "Settings":
        """The settings in a file, which may be older than some of them."""
        older = {"method": "walks", "initial_weights": "pytorch", "anneal": 6 * values["warmup"]}
        values, base = {**older, **values}, cls()
        if values["method"] not in METHODS:
            own = tuple(sorted((k, v) for k, v in values.items() if k not in base.values()))
            base = cls(method=values["method"], own=own)
        unread = _unread(values["method"], values["decay"])
        return base.replace(**{name: values[name] for name in values if name not in unread})

    if not TYPE_CHECKING:  # mypy would then accept any misspelt setting.

        def __getattr__(self, name: str) -> Any:
            if name not in (own := dict(self.own or ())):
                raise AttributeError(f"There is no setting {name!r}.")
            return own[name]

    def for_training(self) -> "Settings":
        """A copy without the settings that only act on a finished model's masks."""
        return dataclasses.replace(self, size=self.train_size, split=0, merge=0, refine=False)


FIELDS = [field for field in dataclasses.fields(Settings) if field.name not in ("own", "kind")]
# Settings, and the only methods that read them.
_READERS = {
    "crop flip initial_slots initial_weights": _SLOTS,
    "slots iterations": f"{_SLOTS} objects",
    "project temperature target_temperature threshold position_target alpha beta average": _WALKS,
    "split merge": f"{_WALKS} objects",
    "refine": f"{_WALKS} peekaboo foreground objects",
    "colours": f"{_WALKS} dinosaur dinosaur-mlp peekaboo foreground",
    "centre": "walks walks+pixels dinosaur dinosaur-mlp objects",
    "patches": f"{_WALKS} dinosaur-mlp",
    "holes consistency": "peekaboo",
    "seed_steps": "peekaboo foreground",
    "channels": f"walks+pixels slot-attention {_TOKENS}",
    "anneal": _TOKENS,
    "backbone_rate ema": "walks+backbone",
    "adapt": "objects",
}
_POSITIVE = {"train_size", "slots", "iterations", "temperature", "target_temperature"}
_POSITIVE |= {"steps", "batch_size", "learning_rate", "half_life", "channels"}


def _unread(method: str, decay: str) -> dict[str, str]:
    found = {} if decay == "exponential" else {"half_life": f"the decay is {decay}"}
    for names, methods in _READERS.items():
        if method in METHODS and method not in methods.split():
            found |= dict.fromkeys(names.split(), f"the method {method} does not read it")
    return found


def _refuse(name: str, unread: Mapping[str, str]) -> None:
    if name in unread:
        raise CwlibError(f"{name} would have no effect, since {unread[name]}.")


def _typed(name: str, value: Any, kind: Any) -> Any:
    if type(value).__module__ == "numpy" and value.ndim == 0:
        value = value.item()
    if kind is str and isinstance(value, os.PathLike):
        value = os.fspath(value)
    if get_origin(kind) is Literal:
        if value not in get_args(kind):
            raise CwlibError(f"{name} must be one of {get_args(kind)}, not {value!r}.")
    elif type(value) is int and isinstance(1.0, kind):
        return float(value)  # So that 1 and 1.0 name the same run.
    elif not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        shown = repr(value) if isinstance(value, str | int | float) else type(value).__name__
        raise CwlibError(f"{name} must be {getattr(kind, '__name__', kind)}, not {shown}.")
    return value


def _check_range(name: str, value: float) -> None:
    if not math.isfinite(value):
        raise CwlibError(f"{name} must be finite, not {value}.")
    if name in _POSITIVE and value <= 0:
        raise CwlibError(f"{name} must be more than 0, not {value}.")
    if name != "threshold" and value < 0:
        raise CwlibError(f"{name} must be 0 or more, not {value}.")


_COCO = Settings(slots=7, alpha=0.1, crop="centre")
_TWO_SLOTS = Settings(
    slots=2, beta=10, colours="signed", size=128, train_size=128, crop="whole", flip=False
)
_MOVI = Settings(alpha=0, position_target=True, size=128, flip=False)

PAPER = {
    "voc": Settings(),
    "coco": _COCO,
    **dict.fromkeys(("cocostuff", "cocostuff27", "cocostuff3"), _COCO.replace(slots=11)),
    **dict.fromkeys(("birds", "dogs", "cars", "flowers", "duts"), _TWO_SLOTS),
    "movi-c": _MOVI.replace(slots=10),
    "movi-e": _MOVI.replace(slots=11),
    "clevrtex": _MOVI.replace(slots=11),
}

GROUPING = Settings(
    backbone="vit_small_patch14_reg4_dinov2.lvd142m",
    final_norm=True,
    size=448,
    views=1,
    patches=128,
    centre=True,
    slots=8,
    initial_slots="learned",
    initial_weights="pytorch",
    temperature=0.2,
    target_temperature=0.1,
    threshold=0.3,
    alpha=0,
    steps=600,
    batch_size=32,
    learning_rate=3e-4,
    warmup=30,
    decay="cosine",
    split=0.07,
    merge=0.2,
    refine=True,
)


PEEKABOO = Settings(
    method="peekaboo",
    backbone="vit_small_patch8_224.dino_300ep",
    size=0,
    holes="heavy",
    steps=500,
    batch_size=50,
    learning_rate=0.05,
    weight_decay=0.01,
    warmup=0,
    decay="stairs",
    clip="none",
)


FOREGROUND = Settings(
    method="foreground",
    backbone=GROUPING.backbone,
    final_norm=True,
    size=448,
    train_size=448,
    views=1,
    steps=500,
    batch_size=8,
    learning_rate=2e-3,
    weight_decay=0.1,
    warmup=30,
    decay="cosine",
    clip="none",
    refine=True,
    seed_steps=80,
)

THINGS = FOREGROUND.replace(method="things").replace(steps=2000, weight_decay=0.05, clip="norm")

DEFAULT = THINGS.replace(
    method="objects",
    size=392,
    train_size=336,
    centre=True,
    slots=16,
    iterations=2,
    steps=500,
    split=0.02,
    merge=0.2,
)

ADAPT = DEFAULT.replace(adapt=True, train_size=392, steps=150, learning_rate=5e-4, warmup=10)


def preset(recipe: str = "default", dataset: str = "voc", **changes: Any) -> Settings:
    """A named recipe, with any changes.

    Args:
        recipe: One of :doc:`/book/recipes`. ``"default"`` made the default model, and ``"adapt"``
            fits that model to other photographs. ``"paper"`` follows the authors' released code.
        dataset: Selects the authors' slots and loss weights. Generated scenes and folders, which
            they did not use, take those of VOC.
        **changes: Fields of :class:`Settings`.
    """
    expect("recipe", recipe, str, "the name of a preset")
    expect("dataset", dataset, str, "the name of a dataset")
    found = PEEKABOO.replace(holes="none", seed_steps=100)
    fixed = {"default": DEFAULT, "foreground": FOREGROUND, "peekaboo": PEEKABOO, "found": found}
    fixed |= {"things": THINGS, "objects": DEFAULT, "adapt": ADAPT, "grouping": GROUPING}
    name = "voc" if dataset in ("scenes", "folder") or recipe in fixed else dataset
    if name not in PAPER:
        raise CwlibError(f"There is no preset for {dataset!r}; there are {', '.join(PAPER)}.")
    released = PAPER[name]
    written = released.replace(
        slots={"movi-c": 11, "movi-e": 24}.get(name, released.slots),
        position_target=False,
        weight_decay=0.01,  # The paper names AdamW alone; this is PyTorch's default.
        clip="norm",
    )
    # The decoders know positions only on the grid that they were trained on.
    rebuilt = written.replace(size=written.train_size)
    on_pixels = rebuilt.replace(slots=6 if name == "voc" else written.slots)
    on_tokens = on_pixels.replace(learning_rate=1e-4)
    recipes = fixed | {
        "paper": released,
        "as-written": written.replace(project=True, target_temperature=1.0),
        **{method: rebuilt.replace(method=method) for method in ("dinosaur", "dinosaur-mlp")},
        "slot-attention": on_pixels.replace(method="slot-attention"),
        "slate": on_tokens.replace(method="slate"),
        "bo-qsa": on_tokens.replace(method="bo-qsa", initial_slots="learned"),
    }
    if recipe not in recipes:
        raise CwlibError(f"There is no recipe {recipe!r}; there are {', '.join(recipes)}.")
    return recipes[recipe].replace(**changes)
