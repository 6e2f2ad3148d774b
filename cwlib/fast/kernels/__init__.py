"""Triton kernels, for GPUs that compute in bfloat16. Import one only if :func:`usable`.

Each reads its large tensor once, where PyTorch would take several passes. No program writes where
another does, so there are no atomics and results repeat exactly.
"""

import os
import shutil
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from cwlib.runtime.devices import speed_ups

MAX_SLOTS = 32
# Patches in a block, warps, and blocks in flight, for slot attention. The first that fits is used.
STREAMS = (64, 4, 3), (32, 4, 3), (16, 4, 2)
# The shared memory of the smallest GPU that has bfloat16, which the interpreter is given too.
LEAST_SHARED = 99 * 1024


def usable(features: Tensor, slots: int = 0) -> bool:
    """Whether the kernels can take these (..., D) features, under the present autocast.

    With ``slots`` this asks about the head's kernels, and without about the backbone's.
    """
    mixed = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.bfloat16
    if not (features.is_cuda and mixed) or features.requires_grad:
        return False
    return _supported(features.device, features.shape[-1], slots)


def product_dtype(like: Tensor) -> torch.dtype:
    """The format of matrix products. Triton's interpreter has no bfloat16."""
    return torch.bfloat16 if like.is_cuda else torch.float32


def padded(size: int) -> int:
    """The side of a block that holds ``size``: a power of two, and enough for a product."""
    return max(16, 1 << (size - 1).bit_length())


def streams(device: torch.device, width: int, slots: int) -> list[tuple[int, int, int]]:
    """The ``STREAMS`` whose blocks, and two matrices for the slots, fit in shared memory."""
    room = LEAST_SHARED
    if device.type == "cuda":
        properties: Any = torch.cuda.get_device_properties(device)  # Its stub leaves this out.
        room = properties.shared_memory_per_block_optin
    rows = (room - 2048) // (2 * padded(width)) - 2 * padded(slots)
    return [(block, warps, stages) for block, warps, stages in STREAMS if block * stages <= rows]


@torch.compiler.assume_constant_result
def _supported(device: torch.device, width: int, slots: int) -> bool:
    wanted = ("kernels" if slots else "norms") in speed_ups(device)
    if not (wanted and _installed()) or torch.cuda.get_device_capability(device)[0] < 8:
        return False
    return not slots or (slots <= MAX_SLOTS and bool(streams(device, width, slots)))


@cache
def _installed() -> bool:
    # PyTorch brings Triton only on Linux, and Triton builds its launchers with a C compiler.
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(find_spec("triton") and compiler and torch.version.cuda)
