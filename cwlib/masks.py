"""Soft masks on the patch grid, to labels on pixels."""

import numpy as np
from torch import Tensor
from torch.nn.functional import interpolate


def to_labels(masks: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """Enlarge (K, h, w) soft masks bilinearly, then take the argmax: (H, W) integers."""
    channels_last = masks.float().permute(1, 2, 0).contiguous().permute(2, 0, 1)
    enlarged = interpolate(channels_last[None], shape[:2], mode="bilinear")[0]
    return enlarged.permute(1, 2, 0).cpu().numpy().argmax(axis=-1)
