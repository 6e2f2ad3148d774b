"""Where to compute, and in which number format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from cwlib.errors import CwlibError, expect

Precision = Literal["auto", "float32", "bfloat16"]
# What a GPU does beyond a CPU's code. Each has a row in the book's page on GPUs.
SPEED_UPS = ("ahead", "resident", "gelu", "norms", "kernels", "graphs", "compile", "processes")


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return the named device. ``"auto"`` is CUDA when present, and otherwise the CPU.

    Under ``torchrun``, CUDA without a number is this process's own GPU.
    """
    expect("device", name, str | torch.device, "'auto', 'cpu', 'cuda' or 'cuda:N'")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if str(name) == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise CwlibError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise CwlibError(f"PyTorch finds no CUDA device '{name}'; use device 'cpu'.")
    return torch.device(name)


def choose_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    """Return the format for matrix products: bfloat16 only where the hardware has it.

    Emulated bfloat16 is slower than float32, so asking whether it merely runs is not enough.
    """
    if precision != "auto":
        if precision not in ("float32", "bfloat16"):
            raise CwlibError(f"precision must be auto, float32 or bfloat16, not {precision!r}.")
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def speed_ups(device: torch.device) -> list[str]:
    """The ``SPEED_UPS`` that ``device`` may use, less those in ``$CWLIB_OFF``.

    ``processes`` has not passed its test on a GPU, and needs ``CWLIB_UNTESTED_GPU=1``.
    """
    off = os.environ.get("CWLIB_OFF", "").replace(",", " ").split()
    if unknown := [name for name in off if name not in ("all", *SPEED_UPS)]:
        raise CwlibError(f"CWLIB_OFF takes all, {', '.join(SPEED_UPS)}; not {unknown[0]!r}.")
    if device.type != "cuda" or "all" in off:
        return []
    if os.environ.get("CWLIB_UNTESTED_GPU") != "1":
        off.append("processes")
    return [name for name in SPEED_UPS if name not in off]


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Mixed precision in ``dtype``; float32 turns it off."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


@contextmanager
def no_autocast() -> Iterator[None]:
    """Leave a caller's autocast, since each part of cwlib chooses its own precision."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield
