"""Triton kernels, for GPUs that compute in bfloat16. Import one only if :func:`usable`.

Each reads its large tensor once, where PyTorch would take several passes. No program writes where
another does, so there are no atomics and results repeat exactly.
"""

import os
import shutil
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

# The most slots for features up to each width. More would not fit the smallest shared memory.
MAX_SLOTS = {512: 32, 1024: 16}


def usable(features: Tensor, slots: int = 1) -> bool:
    """Whether the kernels can take these (..., D) features, under the present autocast."""
    mixed = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.bfloat16
    fits = any(features.shape[-1] <= width and slots <= most for width, most in MAX_SLOTS.items())
    return features.is_cuda and mixed and fits and not features.requires_grad and _triton()


def product_dtype(like: Tensor) -> torch.dtype:
    """The format of matrix products. Triton's interpreter has no bfloat16."""
    return torch.bfloat16 if like.is_cuda else torch.float32


@torch.compiler.assume_constant_result
def _triton() -> bool:
    return _installed()


@cache
def _installed() -> bool:
    # PyTorch brings Triton only on Linux, and Triton builds its launchers with a C compiler.
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(find_spec("triton") and compiler and torch.version.cuda)
