"""The inputs of each training step, from the cache or from fresh views."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cwlib import distributed, holes
from cwlib.backbone import Backbone
from cwlib.cache import CachedFeatures, Item, render
from cwlib.datasets import Sample
from cwlib.devices import untested_paths
from cwlib.errors import CwlibError
from cwlib.images import Whole
from cwlib.method import Chunk, Method, Source


class Batches:
    """Shuffled epochs of training views. A step's batch depends only on the seed and the step."""

    def __init__(
        self, samples: Sequence[Sample], backbone: Backbone, model: Method, progress: bool
    ) -> None:
        if not samples:
            raise CwlibError("There are no images to train on.")
        self.samples, self.backbone, self.model = samples, backbone, model
        self.settings = model.settings
        self.kinds = self._sources(samples[0], 0)
        drawn = [(s, self._sources(s, n)) for s in samples for n in range(self.settings.views)]
        self.caches = [
            self._cache([(sample, views[n][0]) for sample, views in drawn], outputs, progress)
            for n, (_, outputs) in enumerate(self.kinds)
            if drawn
        ]
        on_cpu = self.caches and backbone.device.type == "cpu"
        self.targets = model.cached_targets(self.caches[0]) if on_cpu else None
        self.count = len(drawn) or len(samples)
        self._epoch, self._order = -1, np.arange(0)

    @property
    def fingerprint(self) -> str:
        """A digest of the images, their order, the backbone and any files of holes."""
        digests = [self.backbone.fingerprint, *(sample.digest for sample in self.samples)]
        digests.append(holes.digest(self.settings.holes))
        return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]

    def step(self, step: int) -> Iterator[Chunk]:
        """This process's share of one step's inputs to the loss, in chunks."""
        size = self.settings.batch_size
        return self._chunks([self._locate(step * size + n) for n in distributed.share(range(size))])

    def epoch(self) -> Iterator[Chunk]:
        """Every cached view, or one view of every image, once, in order and in chunks."""
        return self._chunks([(0, index) for index in range(self.count)])

    def _cache(self, items: list[Item], outputs: Sequence[str], progress: bool) -> CachedFeatures:
        if distributed.join():
            CachedFeatures(self.backbone, distributed.share(items), progress, outputs)
            distributed.wait()  # Machines that do not share a disk then compute the rest.
        cache, device = (
            CachedFeatures(self.backbone, items, progress, outputs),
            self.backbone.device,
        )
        if untested_paths(device) and not isinstance(items[0][1], Whole):
            for output in outputs:
                cache.keep(output, torch.cuda.mem_get_info(device)[0] // 2)
        return cache

    def _chunks(self, places: list[tuple[int, int]]) -> Iterator[Chunk]:
        size = self.settings.batch_size
        if isinstance(self.kinds[0][0], Whole):
            size = 1  # Each image has its own shape.
        elif self.backbone.device.type == "cpu":
            # Larger tensors come fresh from the kernel each time, and page faults then dominate.
            patches = (self.settings.train_size // self.backbone.patch) ** 2
            size = math.ceil(size / math.ceil(size * patches * self.backbone.width / 2_500_000))
        for start in range(0, len(places), size):
            chunk = places[start : start + size]
            yield tuple(self._cached(chunk) if self.caches else self._fresh(chunk))

    def _cached(self, chunk: list[tuple[int, int]]) -> Iterator[Any]:
        indices = [index for _, index in chunk]
        for cache, (_, outputs) in zip(self.caches, self.kinds, strict=True):
            yield from (cache.read(indices, name) for name in outputs)
        if self.targets:
            yield self.targets.read(indices)

    def _fresh(self, chunk: list[tuple[int, int]]) -> Iterator[Tensor]:
        chosen = [(self.samples[index], epoch) for epoch, index in chunk]
        drawn = [(s, self._sources(s, epoch, self.settings.seed + 1)) for s, epoch in chosen]
        for n, (_, outputs) in enumerate(self.kinds):
            pixels = render([(sample, views[n][0]) for sample, views in drawn])
            yield from self.backbone.look(pixels, outputs).values()

    def _locate(self, position: int) -> tuple[int, int]:
        epoch, offset = divmod(position, self.count)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.settings.seed, epoch])
            self._epoch, self._order = epoch, rng.permutation(self.count)
        return epoch, int(self._order[offset])

    def _sources(self, sample: Sample, *draw: int) -> list[Source]:
        # Cached views leave the seed out of `draw`, so that all runs share them.
        rng = np.random.default_rng([int(sample.digest, 16), *draw])
        return self.model.sources(rng, self.backbone.patch)
