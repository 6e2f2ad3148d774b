"""Decoding and reading that keep up with a GPU."""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, get_worker_info

from cwlib.devices import untested_paths
from cwlib.errors import CwlibError

T = TypeVar("T")
R = TypeVar("R")
# With fewer images, starting the processes takes longer than the work.
MIN_IMAGES, MAX_WORKERS = 2000, 24


def each(load: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """``load`` for every item, in threads unless this process is one of many already."""
    if get_worker_info():
        return list(map(load, items))
    with ThreadPoolExecutor() as pool:
        return list(pool.map(load, items))


def stack(arrays: Sequence[np.ndarray]) -> Tensor:
    """Arrays of one shape as one tensor."""
    return torch.from_numpy(np.stack(arrays))


def ahead(
    load: Callable[[T], R], jobs: Sequence[T], device: torch.device, images: int
) -> Iterator[R]:
    """``load`` for each job in order. For a GPU and many ``images``, processes run ahead.

    They are forked, so that ``load`` and the samples need not be picklable. It must use no CUDA.
    """
    if not (count := min(len(jobs), workers(device, images))):
        yield from map(load, jobs)
        return

    def attempt(job: T) -> R | Exception:
        try:
            return load(job)
        except (CwlibError, OSError) as error:
            return error  # The loader would bury its message in a traceback.

    dataset: Any = jobs
    loader = DataLoader(
        dataset,
        batch_size=None,
        collate_fn=attempt,  # type: ignore[arg-type]
        num_workers=count,
        prefetch_factor=1,
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork",
        generator=torch.Generator(),  # It would otherwise draw from the caller's.
    )
    gc.freeze()  # A child that collected one of its parent's CUDA tensors would crash.
    results = iter(loader)
    gc.unfreeze()
    for result in results:
        if isinstance(result, Exception):
            raise result
        yield result


def workers(device: torch.device, images: int) -> int:
    """How many processes :func:`ahead` starts. Those of one machine share its cores."""
    if not untested_paths(device) or images < MIN_IMAGES or sys.platform != "linux":
        return 0
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(MAX_WORKERS, max(1, cores - 1))
