"""Several photographs at once, so that no core waits while one is decoded, grouped or saved."""

import math
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch

from cwlib.images.folders import Header
from cwlib.images.reading import MAX_PIXELS
from cwlib.runtime import loading
from cwlib.runtime.devices import choose_device, speed_ups

# Loads a model, and returns the work for one file.
type Load[R] = Callable[[], Callable[[Path], R]]
# Each thread holds its own masks. With fewer files for each, cores would idle at the end.
MAX_WORKERS, MIN_FILES = 4, 4
# A process loads the model for itself, which takes this many files to earn back, and this much
# of the GPU's memory.
MAX_PROCESSES, PROCESS_FILES, PROCESS_BYTES = 16, 32, 3 * 2**30


def share(files: Sequence[Path]) -> tuple[int, int]:
    """How many files to work on at once in threads, and PyTorch's threads for each."""
    threads = torch.get_num_threads()
    most = max(1, min(MAX_WORKERS, len(files) // MIN_FILES, _fitting(files)))
    workers = threads // math.ceil(threads / most)
    return workers, threads // workers


@contextmanager
def processes(files: Sequence[Path], device: str) -> Iterator[Callable[[], int]]:
    """Yield a call that says how many processes should share a GPU. The block runs meanwhile.

    Threads would only queue for Python's lock. A child asks the GPU, since a process that has
    asked CUDA anything can no longer fork.
    """
    most = min(MAX_PROCESSES, len(files) // PROCESS_FILES, loading.cores())
    if most < MAX_WORKERS or device == "cpu" or not torch.backends.cuda.is_built():
        yield lambda: 0
        return
    with _forked(1) as probe:
        yield probe.submit(_count, files, device, most).result


def started[R](
    load: Load[R], files: Sequence[Path], count: int = 0
) -> Generator[Future[R], None, None]:
    """The future of the work for each file, in order, from threads or from ``count`` processes.

    Only a few are started ahead of the caller. Closing the iterator finishes the files in hand
    and drops the rest.
    """
    before = torch.get_num_threads()
    pool: Executor
    work: Callable[[Path], R]
    if count > 1:
        pool, work = _forked(count, _adopt, load), _work
        loads = [pool.submit(_ready) for _ in range(count)]
    else:
        work, loads, (count, threads) = load(), [], share(files)
        pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(threads,))
    try:
        for future in loads[:1]:
            future.result()  # A model that cannot be loaded is one error, not one for each file.
        yield from _window((pool.submit(work, file) for file in files), 2 * count - 1)
        pool.shutdown()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)  # The workers also set the default for later threads.


def _window[R](futures: Iterator[Future[R]], size: int) -> Iterator[Future[R]]:
    waiting: deque[Future[R]] = deque()
    for future in futures:
        waiting.append(future)
        if len(waiting) == size:
            yield waiting.popleft()
    yield from waiting


def _fitting(files: Sequence[Path]) -> int:
    """How many of the files hold no more pixels together than one image may."""
    counts = (Header.of(file).pixels for file in files)
    return MAX_PIXELS // max((n for n in counts if 0 < n <= MAX_PIXELS), default=1)


def _forked(count: int, start: Callable[..., None] | None = None, *given: Any) -> Executor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("fork"), start, given)


def _count(files: Sequence[Path], name: str, most: int) -> int:
    if "processes" not in speed_ups(device := choose_device(name)):
        return 0
    return min(most, _fitting(files), torch.cuda.mem_get_info(device)[0] // PROCESS_BYTES)


_loaded: Load[Any]  # Set only in a forked process.


def _adopt(load: Load[Any]) -> None:
    global _loaded
    _loaded = cache(load)
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops it, after the file in hand.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _ready() -> None:
    _loaded()


def _work(file: Path) -> Any:
    return _loaded()(file)
