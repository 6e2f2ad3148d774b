"""Result records: one small JSON file for each measurement, named by all that decides it."""

import dataclasses
import hashlib
import json
import os
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from cwlib import protocols
from cwlib.backbone import Backbone
from cwlib.datasets import Sample
from cwlib.errors import CwlibError
from cwlib.files import atomic
from cwlib.settings import Settings

VERSION = 1


def write(path: Path, record: Mapping[str, Any], backbone: Backbone) -> None:
    """Store a record, with the date and the hardware that ``backbone`` runs on."""
    device = backbone.device
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    hardware = {"device": name, "cores": os.cpu_count(), "threads": torch.get_num_threads()}
    hardware |= {"precision": str(backbone.dtype).removeprefix("torch.")}
    context = {"hardware": hardware, "torch": torch.__version__}
    context["date"] = datetime.now(UTC).isoformat(timespec="seconds")
    with atomic(path) as scratch:
        text = json.dumps({"version": VERSION, **record, **context}, indent=1, allow_nan=False)
        scratch.write_text(text + "\n", encoding="utf-8")


def read(path: Path) -> dict[str, Any]:
    """One record."""
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"))
        newer = record["version"] > VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CwlibError(f"{path} is not a readable result record: {error}") from error
    if newer:
        raise CwlibError(f"{path} has record format {record['version']}; upgrade cwlib.")
    return record


def key(settings: Settings, *parts: object) -> str:
    """A short digest of a recipe and anything else that decides a result.

    Settings at their defaults are left out, so that adding a setting renames nothing.
    """
    defaults = dataclasses.asdict(Settings())
    changed = {k: v for k, v in dataclasses.asdict(settings).items() if v != defaults[k]}
    return hashlib.sha256(json.dumps([changed, parts], sort_keys=True).encode()).hexdigest()[:10]


@dataclass
class Split:
    """Named images: the ``split`` of a ``dataset``."""

    dataset: str
    split: str
    samples: Sequence[Sample]

    @cached_property
    def description(self) -> dict[str, Any]:
        """Names, the image count and a digest of the images' content."""
        digest = hashlib.sha256("".join(sample.digest for sample in self.samples).encode())
        counted = {"images": len(self.samples), "digest": digest.hexdigest()[:16]}
        return {"dataset": self.dataset, "split": self.split, **counted}

    @cached_property
    def labels(self) -> str:
        """A digest of the labels."""
        digest = hashlib.sha256()
        for known in (sample.truth() for sample in self.samples if sample.truth):
            for labels in (known.instances, known.classes, known.authors):
                digest.update(labels.tobytes())
        return digest.hexdigest()[:16]


@dataclass
class Experiment:
    """One recipe trained on one set of images, whose results go to ``folder / name``."""

    folder: Path
    name: str
    recipe: str
    settings: Settings
    backbone: Backbone
    training: Split

    @property
    def run(self) -> str:
        """A name for this run's checkpoint and model, which any change to its inputs changes."""
        inputs = self.backbone.fingerprint, self.training.description["digest"]
        return f"run-{key(self.settings, *inputs)}"

    def record(
        self, task: str, test: Split, protocol: str, measure: Callable[[], Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Return the record of a task, and call ``measure`` for its results only if it is new."""
        tested = {**test.description, "labels": test.labels}
        digest = key(self.settings, self.run, self.recipe, tested)
        path = self.folder / self.name / f"{task}-{test.dataset}-{protocol}-{digest}.json"
        if not path.exists():
            began = time.perf_counter()
            record = {"task": task, "recipe": self.recipe, "protocol": protocol, "test": tested}
            record |= {"training": self.training.description, **measure()}
            record |= {"settings": dataclasses.asdict(self.settings)}
            write(path, record | {"seconds": round(time.perf_counter() - began, 1)}, self.backbone)
        return read(path)

    def discovery(self, predict: protocols.Predict, test: Split, protocol: str) -> dict[str, Any]:
        """The record of :func:`cwlib.protocols.evaluate`."""
        arguments = predict, test.samples, self.backbone, self.settings.size, protocol
        return self.record(
            "discovery", test, protocol, lambda: {"scores": protocols.evaluate(*arguments)}
        )
