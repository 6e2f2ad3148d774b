"""The features of each training step, from the cache or from fresh views."""

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from cwlib.backbone import Backbone
from cwlib.cache import CachedFeatures, render
from cwlib.datasets import Sample
from cwlib.errors import CwlibError
from cwlib.images import View
from cwlib.settings import Settings


class Batches:
    """Shuffled epochs of training views. A step's batch depends only on the seed and the step."""

    def __init__(
        self, samples: Sequence[Sample], backbone: Backbone, settings: Settings, progress: bool
    ) -> None:
        if not samples:
            raise CwlibError("There are no images to train on.")
        self.samples, self.backbone, self.settings = samples, backbone, settings
        items = [
            (sample, self._view(sample, number))
            for sample in samples
            for number in range(settings.views)
        ]
        self.cache = CachedFeatures(backbone, items, progress) if items else None
        self.count = len(items) or len(samples)
        self._epoch, self._order = -1, np.arange(0)

    @property
    def fingerprint(self) -> str:
        """A digest of the images, their order and the backbone."""
        digests = [self.backbone.fingerprint, *(sample.digest for sample in self.samples)]
        return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]

    def step(self, step: int) -> Iterator[Tensor]:
        """One step's (B, h, w, D) features, in chunks whose sizes add up to the batch size."""
        size = self.settings.batch_size
        return self._chunks([self._locate(step * size + offset) for offset in range(size)])

    def epoch(self) -> Iterator[Tensor]:
        """Every cached view, or one view of every image, once, in order and in chunks."""
        return self._chunks([(0, index) for index in range(self.count)])

    def _chunks(self, places: list[tuple[int, int]]) -> Iterator[Tensor]:
        size = self.settings.batch_size
        if self.backbone.device.type == "cpu":
            # Larger tensors come fresh from the kernel each time, and page faults then dominate.
            patches = (self.settings.train_size // self.backbone.patch) ** 2
            size = math.ceil(size / math.ceil(size * patches * self.backbone.width / 2_500_000))
        for start in range(0, len(places), size):
            chunk = places[start : start + size]
            if self.cache is not None:
                yield self.cache.read([index for _, index in chunk])
            else:
                chosen = [(self.samples[index], epoch) for epoch, index in chunk]
                seed = self.settings.seed
                yield self.backbone(render([(s, self._view(s, n, seed + 1)) for s, n in chosen]))

    def _locate(self, position: int) -> tuple[int, int]:
        epoch, offset = divmod(position, self.count)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.settings.seed, epoch])
            self._epoch, self._order = epoch, rng.permutation(self.count)
        return epoch, int(self._order[offset])

    def _view(self, sample: Sample, *draw: int) -> View:
        # Cached views leave the seed out of `draw`, so that all runs share them.
        rng = np.random.default_rng([int(sample.digest, 16), *draw])
        return View.random(self.settings.train_size, rng)
