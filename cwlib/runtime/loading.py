"""Decoding and reading that keep up with a GPU."""

import gc
import multiprocessing
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, get_worker_info

from cwlib.errors import CwlibError
from cwlib.runtime.devices import speed_ups

# With fewer images, starting the processes takes longer than the work.
MIN_IMAGES, MAX_WORKERS = 2000, 24
# A worker passes its batches through shared memory, of which a container may have only 64 MB.
SHARED_BYTES = 2**28


def each[T, R](load: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """``load`` for every item, in threads unless this process is one of many already."""
    if get_worker_info():
        return list(map(load, items))
    with ThreadPoolExecutor() as pool:
        return list(pool.map(load, items))


def stack(arrays: Sequence[np.ndarray]) -> Tensor:
    """Arrays of one shape as one tensor."""
    return torch.from_numpy(np.stack(arrays))


def ahead[T, R](
    load: Callable[[T], R], jobs: Sequence[T], device: torch.device, images: int
) -> Iterator[R]:
    """``load`` for each job in order. For a GPU it runs ahead, and so must use no CUDA.

    Many ``images`` get processes, which are forked so that nothing need be picklable.
    """
    if "ahead" not in speed_ups(device):
        return (load(job) for job in jobs)
    if count := min(len(jobs), workers(images)):
        return _in_processes(load, jobs, device, count)
    return _in_a_thread(load, jobs)


def _in_a_thread[T, R](load: Callable[[T], R], jobs: Sequence[T]) -> Iterator[R]:
    with ThreadPoolExecutor(1) as pool:
        started = chain((pool.submit(load, job) for job in jobs), [None])
        for future, _ in pairwise(started):
            assert future
            yield future.result()


def _in_processes[T, R](
    load: Callable[[T], R], jobs: Sequence[T], device: torch.device, count: int
) -> Iterator[R]:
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
        worker_init_fn=_collect_only_new,
    )
    collecting = gc.isenabled()
    gc.disable()  # A child that collected one of its parent's CUDA tensors would crash.
    try:
        with torch.accelerator.device_index(device.index):  # Where the loader pins memory.
            results = iter(loader)
    finally:
        if collecting:
            gc.enable()
    for result in results:
        if isinstance(result, Exception):
            raise result
        yield result


def _collect_only_new(_: int) -> None:
    gc.freeze()
    gc.enable()


def cores() -> int:
    """How many processes may be forked. Those of one ``torchrun`` share a machine's cores."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 0
    return len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def workers(images: int) -> int:
    """How many processes :func:`ahead` starts."""
    if images < MIN_IMAGES or cores() < 2:
        return 0
    room = shutil.disk_usage("/dev/shm").free // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(MAX_WORKERS, cores() - 1, room // SHARED_BYTES)
