"""The inputs of each training step, from the cache or from fresh views."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from cwlib.backbone import Backbone
from cwlib.backbone.cache import CachedFeatures, require_space
from cwlib.datasets import Sample
from cwlib.errors import CwlibError
from cwlib.images import AnyView, Edited, Native, Whole
from cwlib.method import Chunk, Derived, Method, Source
from cwlib.runtime import distributed, loading
from cwlib.runtime.devices import autocast, speed_ups

# An epoch, and the number of a view or image.
Place = tuple[int, int]


class Batches:
    """Shuffled epochs of training views. A step's batch depends only on the seed and the step.

    With ``later``, it has a :attr:`fingerprint` but no batches until :meth:`fill`.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        backbone: Backbone,
        model: Method,
        progress: bool,
        later: bool = False,
    ) -> None:
        if not samples:
            raise CwlibError("There are no images to train on.")
        samples = model.examples(samples, backbone, progress)
        self.samples, self.backbone, self.model = samples, backbone, model
        self.settings = model.settings
        self.kinds = self._sources(samples[0], 0)
        self.ragged = isinstance(self.kinds[0][0], Whole | Native)  # Each image has its own shape.
        self.patches = (self.settings.train_size // backbone.patch) ** 2
        drawn = [(s, self._sources(s, n)) for s in samples for n in range(self.settings.views)]
        items = ([(sample, views[n][0]) for sample, views in drawn] for n in range(len(self.kinds)))
        self.caches = [
            CachedFeatures(backbone, chosen, outputs=outputs, later=True)
            for chosen, (_, outputs) in zip(items, self.kinds, strict=True)
            if drawn
        ]
        self.derived = self._derived()
        self.count = len(drawn) or len(samples)
        self._epoch, self._order = -1, np.arange(0)
        if not later:
            self.fill(progress)

    def fill(self, progress: bool) -> None:
        """Cache the views that are missing."""
        if self.caches:
            sizes = [cache.needed() for cache in self.caches]
            if self.derived:
                sizes.append(self.derived[0].size * self.caches[0].lacking(self.derived[1]))
            require_space(sum(sizes))
        for cache in self.caches:
            if distributed.count() > 1:
                cache.fill(progress, distributed.share(range(self.count)))
                distributed.wait()  # Machines that do not share a disk then compute the rest.
            cache.fill(progress)
        self.resident = self._resident()
        self.held = self._held()

    @property
    def fingerprint(self) -> str:
        """A digest of the images, their order, the backbone and the method's own files."""
        digests = [self.backbone.fingerprint, *(sample.digest for sample in self.samples)]
        digests.append(self.model.files(self.settings))
        return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]

    def step(self, step: int) -> Iterator[Chunk]:
        """This process's share of one step's inputs to the loss, in chunks."""
        return map(self.finish, self._load_step(step))

    def epoch(self) -> Iterator[Chunk]:
        """Every cached view, or one view of every image, once, in order and in chunks."""
        chunks = list(self._split([(0, index) for index in range(self.count)]))
        return map(self.finish, self._ahead(self._load, chunks, self.count))

    def loaded(self, steps: range) -> Iterator[Iterable[Chunk]]:
        """Each step's chunks as the host makes them. :meth:`finish` does the device's part."""
        if self.backbone.device.type == "cpu":
            return map(self._load_step, steps)  # A chunk is read only when it is needed.
        images = len(steps) * self.settings.batch_size
        return self._ahead(lambda step: list(self._load_step(step)), steps, images)

    def finish(self, loaded: Chunk, dtype: torch.dtype = torch.float32) -> Chunk:
        """A chunk of :meth:`loaded` as the loss takes it, with cached outputs in ``dtype``."""
        if not self.caches:
            pairs = zip(loaded, self.kinds, strict=True)
            seen = [self.backbone.look(pixels, outputs) for pixels, (_, outputs) in pairs]
            return tuple(output for outputs in seen for output in outputs.values())
        if self.resident:
            indices = loaded[0].to(self.backbone.device)
            chunk = tuple(each.index_select(0, indices).to(dtype) for each in self.resident)
            return chunk if self.held is None else (*chunk, (self.held, indices))
        device = self.backbone.device
        return tuple(x.to(device).to(dtype) if isinstance(x, Tensor) else x for x in loaded)

    def _derived(self) -> tuple[Derived, str] | None:
        """What the method stores beside each view, and its edition in the cache."""
        stores = self.caches and self.backbone.device.type == "cpu" and not self.ragged
        if not (stores and (derived := self.model.derived(self.patches))):
            return None
        name = f"{next(iter(self.caches[0].editions.values()))}-{derived.name}"
        return derived, self.caches[0].edition(name, derived.example())

    def _outputs(self) -> list[tuple[CachedFeatures, str]]:
        pairs = zip(self.caches, self.kinds, strict=False)  # Fresh views have no caches.
        return [(cache, name) for cache, (_, outputs) in pairs for name in outputs]

    def _resident(self) -> list[Tensor]:
        """Every cached output on the GPU, if they fit in half of its free memory."""
        if "resident" not in speed_ups(self.backbone.device) or self.ragged:
            return []
        if not self._fits(sum(cache.size(name) for cache, name in self._outputs())):
            return []
        return [cache.whole(name) for cache, name in self._outputs()]

    def _held(self) -> Tensor | None:
        """What the method derives from every resident view, if that fits too."""
        if not self.resident:
            return None
        views, size = self.resident[0], self.settings.batch_size
        with autocast(self.backbone.device, self.backbone.dtype):
            first = self.model.held(views[:1])
            if first is None or not self._fits(first.nbytes * len(views)):
                return None
            held = first.new_empty(len(views), *first.shape[1:])
            for start in range(0, len(views), size):
                part = self.model.held(views[start : start + size])
                assert part is not None
                held[start : start + size] = part
        return held

    def _fits(self, size: int) -> bool:
        torch.cuda.empty_cache()  # An earlier run's memory would otherwise count as used.
        return 2 * size <= torch.cuda.mem_get_info(self.backbone.device)[0]

    def _ahead[T, R](self, load: Callable[[T], R], jobs: Sequence[T], images: int) -> Iterator[R]:
        if self.resident:
            return map(load, jobs)
        return loading.ahead(load, jobs, self.backbone.device, images)

    def _load_step(self, step: int) -> Iterator[Chunk]:
        size = self.settings.batch_size
        places = [self._locate(step * size + n) for n in distributed.share(range(size))]
        return map(self._load, self._split(places))

    def _split(self, places: list[Place]) -> Iterator[list[Place]]:
        size = self.settings.batch_size
        if self.ragged:
            size = 1
        elif self.backbone.device.type == "cpu":
            entries = size * self.patches * self.backbone.width
            size = math.ceil(size / math.ceil(entries / self.model.chunk_entries()))
        return (places[start : start + size] for start in range(0, len(places), size))

    def _load(self, places: list[Place]) -> Chunk:
        """Each source's pixels, or the cached outputs, or their indices if they are resident."""
        indices = [index for _, index in places]
        if not self.caches:
            return tuple(map(loading.stack, zip(*loading.each(self._views, places), strict=True)))
        if self.resident:
            # From pinned memory, the copy does not wait for the device.
            return (torch.tensor(indices, pin_memory=self.resident[0].is_cuda),)
        dtype = torch.float32 if self.backbone.device.type == "cpu" else torch.float16
        stored = tuple(cache.stored(indices, name, dtype) for cache, name in self._outputs())
        if not self.derived:
            return stored
        derived, edition = self.derived
        arrays = [self.caches[0].derived(index, edition, derived.compute) for index in indices]
        return *stored, derived.batch(arrays)

    def _views(self, place: Place) -> list[np.ndarray]:
        """The pixels of each source for one image, which is decoded once."""
        epoch, sample = place[0], self.samples[place[1]]
        views = [view for view, _ in self._sources(sample, epoch, self.settings.seed + 1)]
        image, made = sample.image(), dict[AnyView, np.ndarray]()
        for view in views:
            if isinstance(view, Edited) and view.view in made:
                made[view] = view.edit(made[view.view])
            elif view not in made:
                made[view] = view.pixels(image)
        return [made[view] for view in views]

    def _locate(self, position: int) -> Place:
        epoch, offset = divmod(position, self.count)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.settings.seed, epoch])
            self._epoch, self._order = epoch, rng.permutation(self.count)
        return epoch, int(self._order[offset])

    def _sources(self, sample: Sample, *draw: int) -> list[Source]:
        # Cached views leave the seed out of `draw`, so that all runs share them.
        rng = np.random.default_rng([int(sample.digest, 16), *draw])
        return self.model.sources(rng, self.backbone.patch)
