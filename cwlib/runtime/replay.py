"""CUDA graphs, which launch hundreds of small kernels for the price of one."""

import gc
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

from cwlib.runtime.devices import speed_ups

# These calls run as they are: they compile kernels and create state, which a graph must not hold.
FIRST_CALLS = 2


class Replayed:
    """A function of tensors that, on a GPU, becomes a graph once its inputs' shapes repeat.

    A replay repeats the kernels and skips the Python. It sees changes to the values in other
    tensors and to the seed of ``generator``, but to nothing else. If the tensors of ``model``
    move, the graph is made again.
    """

    def __init__(
        self,
        function: Callable[..., Tensor],
        device: torch.device,
        generator: torch.Generator | None = None,
        model: nn.Module | None = None,
    ) -> None:
        self.function, self.device, self.generator, self.model = function, device, generator, model
        self._key: list[object] = []
        self._calls = 0
        self._captured: tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor] | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        """The function's result, for inputs on any device."""
        key: list[object] = [(x.shape, x.dtype) for x in inputs]
        if self.model:
            key += [x.data_ptr() for x in (*self.model.parameters(), *self.model.buffers())]
        if key != self._key:
            self._key, self._calls, self._captured = key, 0, None
        self._calls += 1
        if self._calls <= FIRST_CALLS or "graphs" not in speed_ups(self.device):
            return self.function(*(x.to(self.device) for x in inputs))
        with torch.cuda.device(self.device):
            graph, places, output = self._captured = self._captured or self._capture(inputs)
            for place, given in zip(places, inputs, strict=True):
                place.copy_(given, non_blocking=True)
            graph.replay()
        return output.clone()

    def _capture(
        self, inputs: tuple[Tensor, ...]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        graph, places = torch.cuda.CUDAGraph(), [x.to(self.device, copy=True) for x in inputs]
        if self.generator:
            graph.register_generator_state(self.generator)
        stream = _stream(torch.cuda.current_device())
        gc.collect()  # Collecting an earlier graph during the capture would end it.
        torch.clear_autocast_cache()  # A caller's autocast may hold copies that it will free.
        # The loader's thread pins memory meanwhile, which the default mode forbids.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = self.function(*places)
        torch.clear_autocast_cache()
        return graph, places, output


@cache
def _stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # cuBLAS keeps a workspace for each stream it has met.
