"""Several processes under ``torchrun``. In a single process, each function does the obvious."""

import atexit
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

_ALONE = ContextVar("alone", default=False)
_joined = 1


@contextmanager
def alone() -> Iterator[None]:
    """Inside this block, each process works as if there were no other."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


def rank() -> int:
    """This process's number, from 0."""
    return distributed.get_rank() if count() > 1 else 0


def count() -> int:
    """The number of processes that share the work."""
    return 1 if _ALONE.get() else _joined


def join() -> None:
    """Under ``torchrun``, share all later training and scoring with the other processes.

    The command and the notebooks call this. Without it, cwlib ignores any job that it runs in.
    """
    global _joined
    _joined = int(os.environ.get("WORLD_SIZE", 1))
    if _joined > 1 and not distributed.is_initialized():
        # NCCL starts with the first tensor that is on a GPU, and on that tensor's own.
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        # One process may wait a long while for the others to fill the cache.
        distributed.init_process_group(backend, timeout=timedelta(hours=6))
        atexit.register(distributed.destroy_process_group)


def share[T](items: Sequence[T]) -> Sequence[T]:
    """This process's run of the items. Shares differ in length by at most one, with no padding."""
    return items[len(items) * rank() // count() : len(items) * (rank() + 1) // count()]


def gather[T](items: list[T]) -> list[T]:
    """Every process's items, in order of process. It returns once all have called it."""
    if count() == 1:
        return items
    lists: list[Any] = [None] * count()
    distributed.all_gather_object(lists, items)
    return [item for each in lists for item in each]


def add_up(tensors: list[torch.Tensor]) -> None:
    """Replace each tensor by its sum over the processes, in one exchange."""
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    distributed.all_reduce(flat)
    parts = flat.split([tensor.numel() for tensor in tensors])
    torch._foreach_copy_(tensors, [p.view_as(t) for p, t in zip(parts, tensors, strict=True)])


def wait() -> None:
    """Return once every process has come this far."""
    gather([])
