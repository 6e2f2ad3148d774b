"""The inputs of each training step, from the cache or from fresh views."""

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from cwlib import holes
from cwlib.backbone import Backbone
from cwlib.cache import CachedFeatures, render
from cwlib.datasets import Sample
from cwlib.errors import CwlibError
from cwlib.images import Whole
from cwlib.method import Method, Source

Chunk = tuple[Tensor, ...]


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
            CachedFeatures(backbone, [(s, views[n][0]) for s, views in drawn], progress, outputs)
            for n, (_, outputs) in enumerate(self.kinds)
            if drawn
        ]
        self.count = len(drawn) or len(samples)
        self._epoch, self._order = -1, np.arange(0)

    @property
    def fingerprint(self) -> str:
        """A digest of the images, their order, the backbone and any files of holes."""
        digests = [self.backbone.fingerprint, *(sample.digest for sample in self.samples)]
        digests.append(holes.digest(self.settings.holes))
        return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]

    def step(self, step: int) -> Iterator[Chunk]:
        """One step's inputs to the loss, in chunks whose sizes add up to the batch size."""
        size = self.settings.batch_size
        return self._chunks([self._locate(step * size + offset) for offset in range(size)])

    def epoch(self) -> Iterator[Chunk]:
        """Every cached view, or one view of every image, once, in order and in chunks."""
        return self._chunks([(0, index) for index in range(self.count)])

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

    def _cached(self, chunk: list[tuple[int, int]]) -> Iterator[Tensor]:
        for cache, (_, outputs) in zip(self.caches, self.kinds, strict=True):
            yield from (cache.read([index for _, index in chunk], name) for name in outputs)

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
