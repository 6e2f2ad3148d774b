"""Patch features on disk, so that the frozen backbone sees each view only once."""

import hashlib
import io
import json
import math
import shutil
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count, groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from cwlib.backbone import Backbone
from cwlib.datasets import Sample
from cwlib.errors import CwlibError
from cwlib.images import AnyView, View
from cwlib.runtime import loading, probes
from cwlib.runtime.files import atomic, cache_root

Item = tuple[Sample, AnyView]
FORMAT = 4  # Raise it when a file would decode to other pixels, which no probe sees.
# Float16, in which entries are stored, rounds by about as much.
TOLERANCE = 5e-4


def render(items: Sequence[Item]) -> np.ndarray:
    """Decode and crop in threads: (B, size, size, 3) uint8."""
    return np.stack(_pixels(items))


def _pixels(items: Sequence[Item]) -> list[np.ndarray]:
    return loading.each(lambda item: item[1].pixels(item[0].image()), items)


def entry_bytes(output: str, pixels: float, patch: int, width: int) -> float:
    """The size of one stored output for a view of so many ``pixels``, with heads 64 wide."""
    patches = pixels / patch**2
    each = {"heads": width / 64, "attention": patches + 1, "pixels": 3 * patch**2}
    return 2 * patches * each.get(output, width)


def require_space(size: float) -> None:
    """Refuse to start on so many bytes of entries if the cache's disk cannot hold them."""
    cache_root().mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(cache_root()).free):
        raise CwlibError(
            f"The cache needs about {size / 1e9:,.1f} GB more, and {cache_root()} has "
            f"{free / 1e9:,.1f} GB free. Set CWLIB_CACHE to a larger disk, or train with fewer "
            "views; views=0 stores none."
        )


class CachedFeatures:
    """The backbone's outputs for (sample, view) pairs; creating it computes any that are missing.

    Each of the ``outputs`` of :meth:`cwlib.backbone.Backbone.look` is one float16 ``.npy`` file,
    named by image content, backbone, view and :meth:`edition`. Files appear whole or not at all,
    so runs can be killed and can share a cache. Each ends in a checksum, and one that is damaged
    is computed again. They are read only when needed, so memory does not grow with the dataset.
    With ``later``, nothing is computed until :meth:`fill`.
    """

    def __init__(
        self,
        backbone: Backbone,
        items: Sequence[Item],
        progress: bool = True,
        outputs: Sequence[str] = ("features",),
        later: bool = False,
    ) -> None:
        self.backbone, self.items, self.device = backbone, items, backbone.device
        self.folder = cache_root() / f"features-v{FORMAT}/{backbone.label}"
        self._sound: set[Path] = set()
        kinds = {type(view) for _, view in items}
        drawn = {kind: kind.example().pixels(probes.image()).tobytes() for kind in kinds}
        code = {kind: hashlib.sha256(pixels).hexdigest() for kind, pixels in drawn.items()}
        names = (f"{sample.digest} {view} {code[type(view)]}" for sample, view in items)
        self.keys = [hashlib.sha256(name.encode()).hexdigest()[:32] for name in names]
        seen = backbone.reference.look(
            View(3 * backbone.patch).pixels(probes.image())[None], outputs
        )
        self.editions = {name: self.edition(name, seen[name]) for name in outputs}
        if not later:
            require_space(self.needed())
            self.fill(progress)

    def edition(self, name: str, example: Tensor | np.ndarray) -> str:
        """``name`` and a number, which is new if the code now gives another ``example``."""
        now = probes.summary(example)
        for edition in (f"{name}-{number}" for number in count(1)):
            if not (path := self.folder / f"{edition}.json").exists():
                with atomic(path) as scratch:
                    scratch.write_text(json.dumps(now))
            with suppress(ValueError):  # A damaged file vouches for no entry.
                if probes.agree(json.loads(path.read_bytes()), now, TOLERANCE):
                    break
        return edition

    def missing(self, among: Sequence[int] | None = None) -> list[int]:
        """The items, of all or of some, that lack an output. Repeated views count once."""
        distinct = {self.keys[n]: n for n in (range(len(self.keys)) if among is None else among)}
        indices, names = list(distinct.values()), self.editions.values()
        held = loading.each(lambda n: all(self._has(self._path(n, e)) for e in names), indices)
        return [index for index, whole in zip(indices, held, strict=True) if not whole]

    def needed(self) -> float:
        """About how many bytes :meth:`fill` would write."""
        missing, shape = self.missing(), (self.backbone.patch, self.backbone.width)
        some = _pixels([self.items[index] for index in missing[:: len(missing) // 8 + 1]])
        sizes = [entry_bytes(name, x.size / 3, *shape) for x in some for name in self.editions]
        return sum(sizes) * len(missing) / max(len(some), 1)

    def fill(self, progress: bool, among: Sequence[int] | None = None) -> None:
        """Compute what is :meth:`missing`.

        Products round differently in batches of different sizes. So a note names the chunk that
        is being written, and a fill that was stopped computes all of that chunk again.
        """
        if not (missing := self.missing(among)):
            return
        outputs, job = list(self.editions), repr((self.keys, self.editions, among))
        note = self.folder / f"writing-{zlib.crc32(job.encode())}.json"
        with suppress(FileNotFoundError, ValueError):
            missing = list(dict.fromkeys([*json.loads(note.read_bytes()), *missing]))
        size = 64 if self.device.type == "cuda" else 12
        chunks = [missing[start : start + size] for start in range(0, len(missing), size)]

        def stacks(indices: list[int]) -> list[Tensor]:
            groups = groupby(_pixels([self.items[index] for index in indices]), np.shape)
            return [loading.stack(list(alike)) for _, alike in groups]

        loaded = loading.ahead(stacks, chunks, self.device, len(missing))
        bar = tqdm(total=len(missing), desc="Features", disable=not progress)
        # Files are written while the backbone works on the next chunk.
        with bar, ThreadPoolExecutor() as writers:
            writing: list[Future[None]] = []
            for indices, groups in zip(chunks, loaded, strict=True):
                seen = [self.backbone.look(pixels, outputs) for pixels in groups]
                arrays = {name: [a for s in seen for a in _half(s[name])] for name in outputs}
                _finish(writing)
                with atomic(note) as scratch:
                    scratch.write_text(json.dumps(indices))
                writing = [
                    writers.submit(self._save, path, array)
                    for name, edition in self.editions.items()
                    for index, array in zip(indices, arrays[name], strict=True)
                    if not self._has(path := self._path(index, edition))
                ]
                bar.update(len(indices))
            _finish(writing)
        note.unlink(missing_ok=True)

    def stored(
        self, indices: Sequence[int], output: str = "features", dtype: torch.dtype = torch.float16
    ) -> Tensor:
        """One output for views of the same shape, on the CPU."""
        stacked = torch.empty(0, dtype=dtype)
        for place, index in enumerate(indices):
            view = torch.from_numpy(np.load(self._path(index, self.editions[output])))
            stacked = stacked if place else stacked.new_empty(len(indices), *view.shape)
            stacked[place] = view
        return stacked

    def read(self, indices: Sequence[int], output: str = "features") -> Tensor:
        """One output for views of the same shape, in float32 on the backbone's device."""
        return self.stored(indices, output).to(self.device).float()

    def size(self, output: str) -> int:
        """The bytes in one output of every view, if all have the same shape."""
        return len(self.keys) * self.stored([0], output).nbytes

    def whole(self, output: str) -> Tensor:
        """One output of every view, in float16 on the backbone's device."""
        first, count = self.stored([0], output), len(self.keys)
        held = first.new_empty(count, *first.shape[1:], device=self.device)
        size = math.ceil(2**24 / first.nbytes)
        chunks = [range(count)[start : start + size] for start in range(0, count, size)]
        loaded = loading.ahead(lambda part: [self.stored(part, output)], chunks, self.device, count)
        for part, (values,) in zip(chunks, loaded, strict=True):
            held[part.start : part.stop] = values
        return held

    def derived(
        self, index: int, edition: str, compute: Callable[[Tensor], np.ndarray]
    ) -> np.ndarray:
        """An array made of a view's first output, which is computed if it is not yet stored."""
        if not self._has(path := self._path(index, edition)):
            self._save(path, compute(self.read([index], next(iter(self.editions)))[0]))
        return np.load(path)

    def lacking(self, edition: str) -> int:
        """How many views have no :meth:`derived` array of this edition yet."""
        paths = {self._path(index, edition) for index in range(len(self.keys))}
        return sum(not path.exists() for path in paths)

    def _path(self, index: int, edition: str) -> Path:
        return self.folder / f"{self.keys[index]}.{edition}.npy"

    def _has(self, path: Path) -> bool:
        if path not in self._sound and path.exists():
            content = memoryview(path.read_bytes())
            if len(content) > 4 and _checksum(content[:-4]) == content[-4:]:
                self._sound.add(path)
        return path in self._sound

    def _save(self, path: Path, array: np.ndarray) -> None:
        np.save(buffer := io.BytesIO(), array)
        buffer.write(_checksum(buffer.getvalue()))
        with atomic(path) as scratch:
            scratch.write_bytes(buffer.getvalue())
        self._sound.add(path)


def _half(output: Tensor) -> np.ndarray:
    if not (output := output.half()).isfinite().all():
        raise CwlibError("This backbone's features do not fit in float16; use views=0.")
    return output.cpu().numpy()


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _finish(writing: list[Future[None]]) -> None:
    for future in writing:
        future.result()
