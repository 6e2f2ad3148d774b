"""Several photographs at once, so that no core waits while one is decoded, grouped or saved."""

import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import torch

from cwlib.devices import untested_paths
from cwlib.images import MAX_PIXELS, pixel_count

R = TypeVar("R")
# Each worker holds its own masks. With fewer files for each, cores would idle at the end.
MAX_WORKERS, MIN_FILES = 4, 4


def share(files: Sequence[Path], device: torch.device) -> tuple[int, int]:
    """How many files to work on at once, and PyTorch's threads for each.

    Together they hold no more pixels than one image may.
    """
    threads = torch.get_num_threads()
    if device.type != "cpu" and not untested_paths(device):
        return 1, threads
    largest = max((n for n in map(pixel_count, files) if 0 < n <= MAX_PIXELS), default=1)
    most = max(1, min(MAX_WORKERS, len(files) // MIN_FILES, MAX_PIXELS // largest))
    workers = threads // math.ceil(threads / most)
    return workers, threads // workers


def started(
    work: Callable[[Path], R], files: Sequence[Path], device: torch.device
) -> Generator[Future[R], None, None]:
    """The future of ``work`` for each file, in order. Only a few are started ahead of the caller.

    Closing the iterator finishes the files in hand and drops the rest.
    """
    before, (workers, threads) = torch.get_num_threads(), share(files, device)
    waiting: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads,))
    try:
        for file in files:
            waiting.append(pool.submit(work, file))
            if len(waiting) == 2 * workers - 1:
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)  # The workers also set the default for later threads.
