"""What the benchmarks share: images, backbones, a clock and a memory gauge."""

import hashlib
import io
import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors.torch import save_file

from cwlib import datasets, records
from cwlib.backbone import Backbone
from cwlib.backbone.vit import grid, standardised
from cwlib.datasets import Sample
from cwlib.runtime.devices import speed_ups
from cwlib.runtime.replay import FIRST_CALLS
from cwlib.settings import Settings

Row = dict[str, Any]
# Photographs as in PASCAL VOC, and as from a phone.
SMALL, LARGE = (500, 375), (4032, 3024)


@dataclass
class Bench:
    """The setting of one run of the benchmark.

    Attributes:
        scratch: A folder for its files.
        photos: A folder of photographs; ``None`` takes generated scenes.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        size: Side of ViT-S/8's input.
        repeats: Timed calls, after the warm-up.
        scale: Multiplies every count of images and steps.
    """

    scratch: Path
    photos: str | None = None
    device: str = "auto"
    size: int = 224
    repeats: int = 5
    scale: float = 1.0

    @cached_property
    def settings(self) -> Settings:
        """The paper's, for ViT-S/8 with random weights, which time the same as trained ones."""
        settings, file = (
            Settings(size=self.size, train_size=self.size),
            self.scratch / "vit.safetensors",
        )
        torch.manual_seed(0)
        save_file(timm.create_model(settings.backbone, num_classes=0).state_dict(), file)
        return settings.replace(weights=str(file))

    @cached_property
    def backbone(self) -> Backbone:
        """ViT-S/8 as users get it."""
        return Backbone.of(self.settings, device=self.device)

    @cached_property
    def float32(self) -> Backbone:
        """ViT-S/8 in float32, as timm gives it."""
        return Backbone.of(self.settings, device=self.device, precision="float32")

    def plain_features(self, pixels: np.ndarray, explicit: bool = True) -> torch.Tensor:
        """timm's ViT-S/8 in float32, on a whole batch. The authors' has ``explicit`` attention."""
        backbone = self.float32
        vit: Any = backbone.vit
        images = standardised(
            torch.tensor(pixels, device=backbone.device), backbone.mean, backbone.std
        )
        for block in vit.blocks:
            block.attn.fused_attn = not explicit
        return grid(vit, vit.forward_features(images), self.size // backbone.patch)

    @property
    def gpu(self) -> bool:
        """Whether this runs on one."""
        return self.backbone.device.type == "cuda"

    @property
    def warm_up(self) -> int:
        """Calls that are not timed. On a GPU, the last of them captures any graph."""
        return FIRST_CALLS + 1 if self.gpu else 1

    @property
    def description(self) -> dict[str, Any]:
        """What a record says of this run."""
        options = {"size": self.size, "repeats": self.repeats, "scale": self.scale}
        images = "photographs" if self.photos else "generated scenes"
        return {"images": images, **options}

    @property
    def name(self) -> str:
        """A digest of the description and the hardware."""
        text = repr(
            [self.description, records.hardware(self.backbone), *speed_ups(self.backbone.device)]
        )
        return hashlib.sha256(text.encode()).hexdigest()[:10]

    def count(self, cpu: int, gpu: int | None = None) -> int:
        """A number of images or steps, for this device and scale."""
        return max(1, round(self.scale * (gpu if gpu and self.gpu else cpu)))

    def samples(self, count: int, size: tuple[int, int] = SMALL) -> list[Sample]:
        """So many JPEG files of this ``size``, in a folder of their own, all different."""
        if not (folder := self.scratch / f"photos-{count}-{size[0]}").exists():
            folder.mkdir()
            sources = (
                datasets.folder(self.photos) if self.photos else datasets.scenes(min(count, 128))
            )
            files = []
            for sample in sources[: min(count, 128)]:
                sample.image().resize(size).save(file := io.BytesIO(), "JPEG", quality=90)
                files.append(file.getvalue())
            for number, content in zip(range(count), itertools.cycle(files)):
                # Decoders ignore what follows the image, and the cache does not.
                (folder / f"{number:05}.jpg").write_bytes(content + b"%d" % number)
        return datasets.folder(folder)

    def seconds(
        self, call: Callable[[], object], repeats: int | None = None, burst: int = 1
    ) -> float:
        """The median time of a call, once warm, waiting for the device after each ``burst``."""
        times = []
        for _ in range(self.warm_up + min(repeats or self.repeats, self.repeats)):
            began = time.perf_counter()
            for _ in range(burst):
                call()
            if self.gpu:
                torch.cuda.synchronize(self.backbone.device)
            times.append((time.perf_counter() - began) / burst)
        return statistics.median(times[self.warm_up :])

    def peak_mib(self, call: Callable[[], object], calls: int = 1) -> float:
        """The most that PyTorch holds during a call, or a GPU's ``calls``, beyond what it held."""
        # Weights are loaded and cast on first use, which must not count against the call.
        for backbone in self.backbone, self.float32:
            backbone(np.zeros((1, backbone.patch, backbone.patch, 3), np.uint8))
        if self.gpu:
            # Reserved memory, since what a CUDA graph keeps does not count as allocated.
            device = self.backbone.device
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(device)
            before = torch.cuda.memory_reserved(device)
            for _ in range(calls):
                call()
            return (torch.cuda.max_memory_reserved(device) - before) / 2**20
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            call()
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        changes = [event.nbytes() for event in events if event.name() == "[memory]"]
        return max(itertools.accumulate(changes)) / 2**20


def row(name: str, unit: str, ours: float, plain: float | None = None) -> Row:
    """One measurement, with the plain implementation's from the same run."""
    return {"name": name, "unit": unit, "cwlib": ours, "plain": plain}
