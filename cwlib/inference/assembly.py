"""What both ways of segmenting share: batches of photographs, and the numbering of results."""

import math
from collections.abc import Iterator, Sequence
from itertools import batched, groupby

import numpy as np
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from cwlib.inference.results import Segmentation, label_areas


def batches(sizes: Sequence[tuple[int, ...]], room: int) -> Iterator[tuple[int, ...]]:
    """The places of equal ``sizes``, in batches of at most ``room`` pixels, or of one."""
    order = sorted(range(len(sizes)), key=sizes.__getitem__)
    for size, places in groupby(order, sizes.__getitem__):
        yield from batched(places, max(1, room // math.prod(size)))


def assemble(
    image: Image.Image,
    labels: np.ndarray,
    slot_of: Tensor,
    slots: Tensor,
    features: Tensor,
    salience: Tensor,
    scores: Tensor | None = None,
) -> Segmentation:
    """Number the M ``labels`` that cover any pixel. ``slot_of`` picks their regions' ``slots``."""
    areas = label_areas(labels, len(slot_of))
    kept, object_number = _largest_first(areas)
    slot = slot_of.numpy()
    used, region_number = _largest_first(np.bincount(slot, areas))
    return Segmentation(
        image=image,
        objects=object_number[labels],
        region_of=region_number[slot[kept]],
        slots=slots.cpu().numpy()[used],
        features=normalize(features, dim=-1).cpu().numpy()[kept],
        salience=salience.cpu().numpy()[kept],
        scores=None if scores is None else scores.cpu().numpy()[kept],
    )


def _largest_first(areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels that cover any pixel, largest first, and each label's place in that order."""
    order = np.argsort(-areas, kind="stable")
    return order[: np.count_nonzero(areas)], order.argsort().astype(np.uint8)
