"""Keeps the memory that one step of training frees for the next."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from cwlib import training
from cwlib.backbone import Backbone
from cwlib.settings import Settings

# From glibc's malloc.h.
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4
KEEP = {MMAP_MAX: 0, TRIM_THRESHOLD: 2**31 - 1}
# Its default, and the two thresholds at which its own adjustment settles.
USUAL = {MMAP_MAX: 65_536, MMAP_THRESHOLD: 2**25, TRIM_THRESHOLD: 2**26}
# Freed memory is handed back this often, so that gaps in the heap cannot add up.
KEPT_STEPS = 100


@contextmanager
def kept() -> Iterator[None]:
    """Inside this block, glibc does not hand freed memory back to the kernel.

    Otherwise each large tensor is faulted in afresh, which takes as long as a product with it.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option in KEEP.items():
        libc.mallopt(*option)
    try:
        yield
    finally:
        for option in USUAL.items():
            libc.mallopt(*option)
        libc.malloc_trim(0)


def train(settings: Settings, samples: Any, backbone: Backbone, **options: Any) -> training.Run:
    """:func:`cwlib.train`, with the memory of a CPU's steps :func:`kept`."""
    with ExitStack() as stack:
        renewed: list[int] = []
        theirs = options.pop("watch", None)

        def watch(run: training.Run) -> None:
            if not renewed or len(run.losses) >= renewed[-1] + KEPT_STEPS:
                renewed.append(len(run.losses))
                stack.close()
                stack.enter_context(kept())
            if theirs:
                theirs(run)

        on_cpu = backbone.device.type == "cpu"
        return training.train(
            settings, samples, backbone, watch=watch if on_cpu else theirs, **options
        )
