"""The cost of each method: Cyclic Walks' Table 4, section 3 of PEEKABOO's supplement, MaskCut."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn

from cwlib.backbone import Backbone
from cwlib.baselines import lost, maskcut, tokencut
from cwlib.benchmark.harness import LARGE, SMALL, Bench, Row
from cwlib.benchmark.steps import pixels, stepper
from cwlib.images import View, Whole, load_image
from cwlib.inference.detector import Detector
from cwlib.inference.finder import Finder
from cwlib.inference.segmenter import Segmenter
from cwlib.masks import enlarge
from cwlib.methods import create
from cwlib.peekaboo import refine
from cwlib.runtime.devices import autocast
from cwlib.scoring import coco
from cwlib.settings import Settings, preset

MASKCUT = "vit_base_patch16_224.dino"


def _settings(bench: Bench, recipe: str, batch: int) -> Settings:
    shared = {
        name: getattr(bench.settings, name) for name in ("weights", "size", "train_size", "slots")
    }
    base = preset(recipe, backbone=bench.settings.backbone, batch_size=batch)
    return base.replace(**{name: shared[name] for name in shared.keys() - base.unread()})


def _parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def discovery(bench: Bench) -> Iterator[Row]:
    """Each method as published: fresh views, 4 slots. A CPU takes a batch of 2 in place of 8."""
    batch, backbone = bench.count(2, 8), bench.backbone

    def masks(model: Any, images: np.ndarray) -> Tensor:
        with autocast(backbone.device, backbone.dtype):
            return model.masks(backbone.look(images, [model.reads])[model.reads])

    for recipe in ("slot-attention", "slate", "dinosaur", "dinosaur-mlp", "bo-qsa", "paper"):
        settings = _settings(bench, recipe, batch)
        model = create(settings, backbone.width).to(backbone.device)
        step = stepper(bench, settings, backbone)
        peak, seconds = bench.peak_mib(step, bench.warm_up), bench.seconds(step, 3)
        del step  # This ends the run, and with it the allocator's setting for training.
        yield {
            "name": recipe,
            "batch": batch,
            "parameters": _parameters(model),
            "peak MiB": peak,
            "training": batch / seconds,
            "inference": batch / bench.seconds(partial(masks, model, pixels(bench, batch)), 3),
        }


def maskcut_annotations(keys: Tensor, image: Image.Image) -> list[dict[str, Any]]:
    """MaskCut's masks, scored in the order found. The bilateral solver stands in for its CRF."""
    masks = (enlarge(mask, image.size) > 0.5 for mask in refine(maskcut(keys), image))
    return [coco.annotation(m, 0, 0, image.size, score=1 / n) for n, m in enumerate(masks, 1)]


def things(bench: Bench) -> Iterator[Row]:
    """From a JPEG file to every mask, with the models loaded. The methods take turns."""
    segmenter = Segmenter(device=bench.device)
    detector, finder = (tool(backbone=segmenter.backbone) for tool in (Detector, Finder))
    rival = Backbone(MASKCUT, device=bench.device)

    def cut(file: Path, side: int) -> object:
        view = View(rival.fit(side * bench.size // 224), share=None).pixels(
            image := load_image(file)
        )
        return maskcut_annotations(rival.look(view[None], ["keys"])["keys"][0], image)

    calls: dict[str, Callable[[Any], object]] = {
        "segment": lambda file: segmenter(file).boxes,
        "detect": lambda file: detector(file).annotations(),
        "foreground": finder,
    }
    cuts = {f"MaskCut at {side}": partial(cut, side=side) for side in (480, 960)}
    for size, count, chosen in ((SMALL, 8, calls | cuts), (LARGE, 3, calls)):
        times = defaultdict(list)
        for sample in bench.samples(bench.count(count), size):
            for name, call in chosen.items():
                times[name].append(bench.seconds(partial(call, sample.source), 1))
        for name, seconds in times.items():
            yield {
                "name": name,
                "pixels": "{} x {}".format(*size),
                "seconds": float(np.mean(seconds)),
            }


def saliency(bench: Bench) -> Iterator[Row]:
    """A photograph to its mask, and a training step on cached views with the solver."""
    backbone, batch = bench.backbone, bench.count(10, 50)
    (sample,) = bench.samples(1)

    def untrained(method: Callable[[Tensor], Tensor]) -> np.ndarray:
        view = Whole(bench.size, backbone.patch).pixels(image := sample.image())
        return enlarge(method(backbone.look(view[None], ["keys"])["keys"][0]), image.size)

    for name, method in (("LOST", lost), ("TokenCut", tokencut)):
        yield {
            "name": name,
            "parameters": 0,
            "inference": 1 / bench.seconds(partial(untrained, method)),
        }

    recipes = {"FOUND": "found", "PEEKABOO": "peekaboo"}
    cases = {
        name: _settings(bench, recipe, batch).replace(views=1) for name, recipe in recipes.items()
    }
    cases["PEEKABOO + solver"] = cases["PEEKABOO"].replace(refine=True)
    cases["cwlib's default"] = preset("foreground", batch_size=batch, seed_steps=0)
    for name, settings in cases.items():
        if settings.weights:
            finder = Finder(create(settings, backbone.width), backbone=backbone)
        else:
            finder = Finder(device=bench.device)
        yield {
            "name": name,
            "parameters": _parameters(finder.model),
            "training": batch / bench.seconds(stepper(bench, settings, finder.backbone)),
            "inference": 1 / bench.seconds(partial(finder, sample.source)),
        }
