"""Single steps of training, inference and scoring, each beside its plain form."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import adjusted_rand_score
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from cwlib import datasets, fast, protocols, walks
from cwlib.backbone import Backbone
from cwlib.backbone.cache import render
from cwlib.benchmark.harness import Bench, Row, row
from cwlib.benchmark.scipy_solver import bilateral_solve
from cwlib.bilateral import BilateralSolver
from cwlib.cli import heap
from cwlib.fast.targets import StoredTargets
from cwlib.images import View
from cwlib.inference.segmenter import Segmenter
from cwlib.methods import create
from cwlib.runtime.devices import autocast, speed_ups
from cwlib.settings import Settings
from cwlib.training.batches import Batches
from cwlib.training.loop import COMPILED_STEPS, Run

RATE, MIB = "images a second", "MiB"


def pixels(bench: Bench, count: int, size: int | None = None) -> np.ndarray:
    """(count, size, size, 3) uint8."""
    return render([(sample, View(size or bench.size)) for sample in bench.samples(count)])


def stepper(bench: Bench, settings: Settings, backbone: Backbone) -> Callable[[], Tensor]:
    """Takes one more step of training on each call, as the command does, reading its inputs too."""
    run = Run(create(settings, backbone.width).to(backbone.device), backbone.dtype)
    # Enough that the features cannot stay in a GPU's cache from one step to the next.
    samples = bench.samples(settings.batch_size * (8 if bench.gpu else 1))
    batches, numbers = Batches(samples, backbone, run.model, progress=False), range(settings.steps)

    def steps() -> Iterator[Tensor]:
        with nullcontext() if bench.gpu else heap.kept():
            yield from run.steps(batches, numbers)

    return partial(next, steps())


def _plain_stepper(bench: Bench, batch: int) -> Callable[[], Tensor]:
    model = create(bench.settings.replace(batch_size=batch), bench.backbone.width)
    run, images = Run(model.to(bench.backbone.device)), pixels(bench, batch)
    model.loss = model.plain_loss
    return lambda: run.step(0, [(bench.plain_features(images),)])


def training(bench: Bench) -> Iterator[Row]:
    """The paper's loss with 4 slots on all patches, with its backward pass and optimiser."""
    small, large = bench.count(8, 128), bench.count(128)
    plain = small / bench.seconds(_plain_stepper(bench, small), 3)
    short = bench.settings.replace(steps=10_000)
    cached = short.replace(batch_size=large, views=1)
    cases = {"Fresh views": short.replace(batch_size=small), "Cached features": cached}
    if "compile" in speed_ups(bench.backbone.device):
        cases["Cached features, compiled"] = cached.replace(steps=COMPILED_STEPS)
    if not bench.gpu:
        # Only a CPU stores targets, and how sparse they are depends on real weights.
        trained = {"backbone": "vit_small_patch16_224.dino", "weights": ""}
        cases["Cached features, DINO S/16 at twice the size"] = cached.replace(
            **trained, size=2 * bench.size, train_size=2 * bench.size
        )
    for name, settings in cases.items():
        backbone = (
            bench.backbone if settings.weights else Backbone.of(settings, device=bench.device)
        )
        # A burst outlasts the batches that workers have ready, so decoding must keep up.
        seconds = bench.seconds(stepper(bench, settings, backbone), burst=bench.count(1, 50))
        yield row(
            f"{name}, batch {settings.batch_size}", RATE, settings.batch_size / seconds, plain
        )
    if not bench.gpu:
        with heap.kept():
            seconds = bench.seconds(_plain_stepper(bench, small), 3)
        yield row(
            f"The plain step with freed memory kept, batch {small}", RATE, small / seconds, plain
        )


def inference(bench: Bench) -> Iterator[Row]:
    """From pixels in the host's memory to a label for each pixel on the device."""
    segmenter = Segmenter(create(bench.settings, bench.backbone.width), backbone=bench.backbone)
    model = segmenter.model

    @torch.no_grad()
    def plain(images: np.ndarray) -> Tensor:
        parts = model.parts(features := bench.plain_features(images))
        slots = model.attention(parts, model.initial(len(parts)))
        up = walks.transition(parts, slots, bench.settings.temperature)
        masks = up.mT.unflatten(2, features.shape[1:3])
        return interpolate(masks, images.shape[1:3], mode="bilinear").max(dim=1).indices

    for batch in (1, bench.count(8), *[bench.count(128)] * bench.gpu):
        calls = (partial(labels, pixels(bench, batch)) for labels in (segmenter.slot_labels, plain))
        yield row(f"Inference, batch {batch}", RATE, *(batch / bench.seconds(c) for c in calls))


def memory(bench: Bench) -> Iterator[Row]:
    """A training step's peak, and the loss's own as the number of patches grows."""
    small, large = bench.count(8, 128), bench.count(128)
    plain = bench.peak_mib(_plain_stepper(bench, small))
    cases = {"cached features": 1, **({"fresh views": 0} if bench.gpu else {})}
    for name, views in cases.items():
        settings = bench.settings.replace(batch_size=large, views=views, steps=10)
        ours = bench.peak_mib(stepper(bench, settings, bench.backbone), bench.warm_up + bench.gpu)
        yield row(f"A step of {large} on {name} (plain: {small})", MIB, ours, plain)

    def loss(patches: int, plain: bool) -> None:
        with bench.backbone.device:
            unit = normalize(torch.randn(1, patches, 384), dim=-1)
            up, down = torch.rand(2, 1, 4, patches, requires_grad=True)
        if plain:
            walks.cross_entropy(up.mT @ down, walks.target(unit, 0.7, 0.1)).backward()
        else:
            with autocast(bench.backbone.device, bench.backbone.dtype):
                value = fast.parts_whole_parts_loss(up, down, unit, 0.7, 0.1)
            value.backward()

    for patches in map(bench.count, (784, 3_136, 7_840)):
        peaks = (bench.peak_mib(partial(loss, patches, plain)) for plain in (False, True))
        yield row(f"The loss of one image with {patches:,} patches", MIB, *peaks)


def losses(bench: Bench) -> Iterator[Row]:
    """Each form of the parts-whole-parts loss with its gradients, beside the tiled one."""
    backbone = Backbone("vit_small_patch16_224.dino", device="cpu")  # Only a CPU stores targets.
    features = backbone(pixels(bench, bench.count(12), 2 * bench.size))
    parts = features.flatten(1, 2)
    up, down = (
        torch.rand(len(parts), 4, parts.shape[1]).softmax(n).requires_grad_() for n in (1, 2)
    )

    def rate(loss: Callable[[], Tensor]) -> float:
        def call() -> None:
            with autocast(backbone.device, backbone.dtype):
                value = loss()
            value.backward()

        with heap.kept():
            return len(parts) / bench.seconds(call)

    def tiled(cut: float) -> Tensor:
        return fast.parts_whole_parts_loss(up, down, normalize(parts, dim=-1), cut, 0.1)

    def stored(form: StoredTargets, files: list[Path]) -> Tensor:
        return fast.sparse_loss(up, down, form.batch([*map(np.load, files)]))

    for name, cut in {"Stored sparse targets": 0.7, "Stored dense targets": -1.0}.items():
        form = StoredTargets(parts.shape[1], cut, 0.1)
        files = [bench.scratch / f"{cut}-{number}.npy" for number in range(len(parts))]
        for file, view in zip(files, features, strict=True):
            np.save(file, form.compute(view))
        rates = rate(partial(stored, form, files)), rate(partial(tiled, cut))
        yield row(f"{name} (plain: the tiled loss)", RATE, *rates)


def scoring(bench: Bench) -> Iterator[Row]:
    """Every discovery score at 320 x 320, beside scikit-learn's ARI alone."""
    truths = [
        protocols.truth(sample, "standard") for sample in datasets.scenes(bench.count(32) + 1)
    ]
    pairs = [(known, other.classes.astype(np.uint8)) for known, other in itertools.pairwise(truths)]
    ours = bench.seconds(lambda: [protocols.score(*pair, "standard") for pair in pairs])
    plain = bench.seconds(
        lambda: [adjusted_rand_score(t.instances.ravel(), p.ravel()) for t, p in pairs]
    )
    yield row(
        "All discovery scores (plain: scikit-learn's ARI)",
        RATE,
        len(pairs) / ours,
        len(pairs) / plain,
    )


def solver(bench: Bench) -> Iterator[Row]:
    """The bilateral solver with its grid, beside SciPy on one image at a time."""
    for batch, size in (
        (1, 224),
        (bench.count(8), 224),
        (bench.count(50), 224),
        (1, bench.count(1024)),
    ):
        guides = pixels(bench, batch, size)
        targets = (np.hypot(*np.indices((size, size)) / size - 0.5) < 0.3) & np.ones(
            (batch, 1, 1), bool
        )
        tensors = [torch.tensor(array, device=bench.backbone.device) for array in (guides, targets)]
        ours = bench.seconds(
            partial(lambda guide, target: BilateralSolver(guide)(target), *tensors)
        )
        plain = bench.seconds(
            partial(lambda *both: [*map(bilateral_solve, *both)], guides, targets)
        )
        yield row(f"Bilateral solver, {batch} at {size} pixels", RATE, batch / ours, batch / plain)
