"""Rendered scenes: MOVi (Greff et al., 2022) and ClevrTex (Karazija et al., 2021)."""

import io
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cwlib.datasets.sample import Sample, Truth, data_root, indices, pick, require
from cwlib.errors import CwlibError

FRAMES, TRAINING_FRAMES = 24, 9


def movi(letter: str, split: str, root: str | Path | None = None) -> list[Sample]:
    """The frames of MOVi-C or MOVi-E, read from their TFRecord files without TensorFlow.

    ``train`` takes nine evenly spaced frames of each video, and the other splits take all 24.
    """
    dataset, place = f"movi-{letter}", f"movi_{letter}/256x256/1.0.0"
    name = pick(dataset, split, {"train": "train", "val": "validation", "test": "test"})
    pattern = f"movi_{letter}-{name}.tfrecord-*"
    folder = data_root(root) / place
    shards = sorted(folder.glob(pattern)) or [
        require(folder / pattern, dataset, f"{place}/{pattern}")
    ]
    if shards[0].name.rpartition("-of-")[2] != f"{len(shards):05}":
        raise CwlibError(f"{folder} holds {len(shards)} of the files like {shards[0].name}.")
    frames = np.linspace(0, FRAMES - 1, TRAINING_FRAMES if split == "train" else FRAMES).round()
    return [
        Sample(
            f"{shard.name}:{number}:{frame}",
            partial(_frame, shard, span, "video", frame),
            partial(_truth, shard, span, frame),
        )
        for shard in shards
        for number, span in enumerate(_spans(shard))
        for frame in frames.astype(int).tolist()
    ]


def _spans(shard: Path) -> Iterator[tuple[int, int]]:
    """Each record is an 8-byte length, a 4-byte checksum, the data, and another checksum."""
    start, end = 0, shard.stat().st_size
    with shard.open("rb") as file:
        while start < end:
            file.seek(start)
            length = int.from_bytes(file.read(8), "little")
            yield start + 12, length
            start += 16 + length
    if start != end:
        raise CwlibError(f"{shard} is cut short or damaged.")


@lru_cache(8)
def _video(shard: Path, span: tuple[int, int]) -> Any:
    from tfrecord.example_pb2 import Example  # Only this dataset needs it, and protobuf.

    with shard.open("rb") as file:
        file.seek(span[0])
        return Example.FromString(file.read(span[1])).features.feature


def _frame(shard: Path, span: tuple[int, int], field: str, frame: int) -> Image.Image:
    try:
        return Image.open(io.BytesIO(_video(shard, span)[field].bytes_list.value[frame])).copy()
    except Exception as error:  # Protobuf and Pillow share no narrower type.
        raise CwlibError(
            f"Cannot read frame {frame} at byte {span[0]} of {shard}: {error}"
        ) from error


def _truth(shard: Path, span: tuple[int, int], frame: int) -> Truth:
    return Truth.of(np.array(_frame(shard, span, "segmentations", frame)))


def clevrtex(split: str, root: str | Path | None = None) -> list[Sample]:
    """By scene number, the first tenth is ``test``, the next ``val`` and the rest ``train``."""
    spans = {"test": range(5_000), "val": range(5_000, 10_000), "train": range(10_000, 50_000)}
    numbers, layout = (
        pick("clevrtex", split, spans),
        "clevrtex_full/**/CLEVRTEX_full_<6 digits>.png",
    )
    folder = require(data_root(root) / "clevrtex_full", "clevrtex", layout)
    files = sorted(folder.rglob(f"CLEVRTEX_full_{'[0-9]' * 6}.png"), key=lambda file: file.name)
    return [
        Sample(file.stem, partial(_opaque, file), partial(_flat, file))
        for file in files
        if int(file.stem[-6:]) in numbers
    ]


def _opaque(file: Path) -> Image.Image:
    try:
        with Image.open(file) as image:
            return image.convert("RGB")  # The alpha channel is dropped, not laid over white.
    except OSError as error:
        raise CwlibError(f"Cannot read the image {file}: {error}") from error


def _flat(file: Path) -> Truth:
    return Truth.of(indices(file.with_name(f"{file.stem}_flat.png")))
