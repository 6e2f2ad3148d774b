"""The groups that the slots learn from: the ranked things that fit together, and the rest."""

from collections.abc import Mapping

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cwlib.masks import to_labels
from cwlib.things import ThingHead
from cwlib.things.ranking import find
from cwlib.things.teacher import fitting, packed

# At most so many things are kept, and none that scores less.
KEPT, LEAST = 15, 0.01
# A thing's score is scaled by this power of its area, in tenths of the picture.
SMALL = -0.2
# The background's value, beside masks that run from -0.5 to 0.5.
BACKGROUND = -0.1


def teach(image: Image.Image, seen: Mapping[str, Tensor], head: ThingHead) -> np.ndarray:
    """The teacher's groups in one image, from its features, keys and attention.

    Returns:
        (8 h, 8 w, 2) uint8: each pixel's thing, from 1 with the best first, or 0, and the root of
        that thing's score times 255.
    """
    scores, masks = find(head, image, seen, torch.float32)
    inside = masks > 0
    areas = inside.sum(axis=(1, 2))
    scores = (scores * (10 * areas.clip(1) / masks[0].size) ** SMALL).clip(max=1)
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > LEAST)]
    kept = fitting(inside, order, KEPT, 2)
    rivals = torch.from_numpy(np.concatenate([np.full_like(masks[:1], BACKGROUND), masks[kept]]))
    labels = to_labels(rivals, (2 * masks.shape[2], 2 * masks.shape[1]))
    return packed(labels, np.sqrt(scores[kept]))
