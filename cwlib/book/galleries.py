"""The papers' galleries of masks, for any images and models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cwlib import protocols, saliency
from cwlib.backbone import Backbone
from cwlib.book import display
from cwlib.datasets import Sample
from cwlib.inference.results import overlay
from cwlib.masks import enlarge, to_labels
from cwlib.semantic import instances
from cwlib.slot_method import SlotMethod


def extraction(model: SlotMethod, backbone: Backbone, samples: Sequence[Sample]) -> Figure:
    """Figures 3a and A2: each of two slots, and what it covers."""
    rows = []
    for case in saliency.cases(samples, backbone, model.settings.size, ["features"]):
        masks = [
            enlarge(m, case.image.size)
            for m in model.masks_of(case.seen["features"][0], case.image)
        ]
        covered = [np.array(case.image) * (mask > 0.5)[..., None] for mask in masks]
        rows.append([case.image, *masks, *covered, *[case.mask] * (case.mask is not None)])
    return display.gallery(rows, ["Image", "Slot 1", "Slot 2", "Region 1", "Region 2", "Truth"])


def discovery(
    models: Mapping[str, SlotMethod], backbone: Backbone, samples: Sequence[Sample], count: int = 3
) -> tuple[Figure, Figure]:
    """Figures 3b, A3, A4 and A6: the images on which the first model's mBO-i is best, and worst.

    Each row has that model's first four slots, every model's masks, and the truth.
    """
    first = next(iter(models.values()))

    def cases(chosen: Sequence[Sample]) -> Any:
        return protocols.cases(chosen, backbone, first.settings.size, "standard")

    def labels(model: SlotMethod, case: protocols.Case) -> np.ndarray:
        return to_labels(model.masks_of(case.features, case.image), case.image.size)

    scores = [
        protocols.score(known, labels(first, case), "standard") for case, known in cases(samples)
    ]
    ranked = sorted((row["mBO-i"], index) for index, row in enumerate(scores) if row["mBO-i"] >= 0)
    slots = [f"Slot {k + 1}" for k in range(min(4, first.settings.slots))]

    def draw(entries: list[tuple[float, int]]) -> Figure:
        rows = []
        for case, known in cases([samples[index] for _, index in entries]):
            maps = [*(labels(model, case) for model in models.values()), known.instances.clip(0)]
            masks = first.masks_of(case.features, case.image)[: len(slots)]
            rows.append([case.image, *masks, *(overlay(case.image, each) for each in maps)])
        titles = ["Image", *slots, *models, "Truth"]
        return display.gallery(rows, titles, [f"{score:.0f}" for score, _ in entries])

    return draw(ranked[::-1][:count]), draw(ranked[:count])


def clustered(model: SlotMethod, backbone: Backbone, samples: Sequence[Sample]) -> Figure:
    """Figure A5: the slots' masks, and as many instances clustered from them."""
    columns = []
    for sample in samples:
        pixels = protocols.view("standard", backbone.fit(model.settings.size)).pixels(
            sample.image()
        )
        image = Image.fromarray(pixels)
        masks = model.masks_of(backbone(pixels[None])[0], image)
        members = np.eye(len(masks))[instances(masks, len(masks))]
        both = masks, masks.new_tensor(members).permute(2, 0, 1)
        columns.append([image, *(overlay(image, to_labels(each, image.size)) for each in both)])
    return display.gallery(list(zip(*columns, strict=True)), labels=["Image", "Slots", "Instances"])
