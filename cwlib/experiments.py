"""What the experiment notebooks share: train once, measure once, and record what was used."""

import dataclasses
import hashlib
import json
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from cwlib import datasets, distributed, holes, protocols, records
from cwlib.backbone import Backbone
from cwlib.datasets import Sample
from cwlib.files import atomic
from cwlib.masks import to_labels
from cwlib.method import Method
from cwlib.settings import Settings
from cwlib.training import Run, train

Measure = Callable[[], Mapping[str, Any]]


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

    @classmethod
    def load(
        cls,
        dataset: str,
        split: str,
        root: str | None = None,
        photos: str | None = None,
        limit: int | None = None,
    ) -> "Split":
        """A dataset's split, or its first ``limit`` images, and any folder of ``photos``.

        That folder is absolute, or below the data root.
        """
        samples = datasets.load(dataset, split, root)[:limit]
        if photos:
            samples += datasets.load("folder", photos, root)
        return cls(dataset, f"{split} + photos" if photos else split, samples)

    @classmethod
    def each(cls, names: str, root: str | None = None, limit: int | None = None) -> "list[Split]":
        """The splits in a list such as ``"ecssd:test voc:val"``."""
        pairs = [name.partition(":") for name in names.split()]
        return [cls.load(dataset, split, root, limit=limit) for dataset, _, split in pairs]

    @classmethod
    def join(cls, splits: "Sequence[Split]") -> "Split":
        """Several splits as one."""
        samples = [sample for split in splits for sample in split.samples]
        datasets, names = zip(*((split.dataset, split.split) for split in splits), strict=True)
        return cls(" + ".join(datasets), " + ".join(names), samples)

    @cached_property
    def description(self) -> dict[str, Any]:
        """Names, the image count and a digest of the images' content."""
        digest = hashlib.sha256("".join(sample.digest for sample in self.samples).encode())
        counted = {"images": len(self.samples), "digest": digest.hexdigest()[:16]}
        return {"dataset": self.dataset, "split": self.split, **counted}

    def tested(self, task: str) -> dict[str, Any]:
        """The description, with a digest of the labels that a task is scored against."""
        if task == "saliency" and self.boxes:
            return {**self.description, "labels": self.boxes}
        return {**self.description, "labels": self.labels}

    @cached_property
    def labels(self) -> str:
        """A digest of the labels."""
        digest = hashlib.sha256()
        for known in (sample.truth() for sample in self.samples if sample.truth):
            for labels in (known.instances, known.classes, known.authors):
                digest.update(labels.tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def boxes(self) -> str:
        """A digest of the boxes; empty if there are none."""
        found = [sample.boxes().tolist() for sample in self.samples if sample.boxes]
        return hashlib.sha256(repr(found).encode()).hexdigest()[:16] if found else ""


@dataclass
class Experiment:
    """One recipe trained on one set of images.

    Attributes:
        folder: Where its records go.
        runs: Where its checkpoint and model go.
        recipe: What the records call it.
        settings: The recipe itself.
        backbone: The one that the settings name.
        training: The images to train on.
        earlier: The same run with fewer steps, from which this one carries on.
    """

    folder: Path
    runs: Path
    recipe: str
    settings: Settings
    backbone: Backbone
    training: Split
    earlier: "Experiment | None" = None

    @property
    def name(self) -> str:
        """The stem of the checkpoint, made from all that decides the weights."""
        inputs = self.backbone.fingerprint, self.training.description["digest"]
        files = filter(None, [holes.digest(self.settings.holes)])
        return f"run-{key(self.settings.for_training(), *inputs, *files)}"

    @cached_property
    def run(self) -> Run:
        """The finished run. Training starts, or resumes, when this is first needed."""
        checkpoint = self.runs / f"{self.name}.checkpoint"
        if self.earlier and not any(distributed.gather([checkpoint.exists()])):
            _ = self.earlier.model  # Its training leaves the checkpoint.
            with atomic(checkpoint) as scratch:
                shutil.copy(self.runs / f"{self.earlier.name}.checkpoint", scratch)
        return train(self.settings, self.training.samples, self.backbone, checkpoint=checkpoint)

    @cached_property
    def model(self) -> Any:
        """The last step's model, read back from float16, so that what is scored is what ships."""
        path = self.runs / f"model-{key(self.settings, self.name)}.safetensors"
        self.run.model.save(path, half=True, overwrite=True)
        del self.run  # Its optimiser would otherwise stay in memory for every run of a sweep.
        print("The model is in", path)
        return Method.load(path).to(self.backbone.device)

    def stages(self, count: int) -> "list[Experiment]":
        """This run, stopped after 1, 1/2, 1/4 ... of its steps, in ``count`` rising stages."""
        stages: list[Experiment] = []
        for steps in sorted({max(1, self.settings.steps >> n) for n in range(count)}):
            changes: dict[str, Any] = {"earlier": stages[-1] if stages else None}
            changes["settings"] = self.settings.replace(steps=steps)
            stages.append(dataclasses.replace(self, **changes))
        return stages

    def record(self, task: str, test: Split, protocol: str, measure: Measure) -> dict[str, Any]:
        """Return the record of a task, and call ``measure`` for its results only if it is new."""
        record = {"task": task, "protocol": protocol, "test": test.tested(task)}
        return self._once(self.record_name(task, test, protocol), record, measure)

    def record_name(self, task: str, test: Split, protocol: str) -> str:
        """The stem of a record's file, made from all that decides its results."""
        digest = key(self.settings, self.name, self.recipe, test.tested(task))
        return f"{task}-{test.dataset}-{protocol}-{digest}"

    def curve(self) -> dict[str, Any]:
        """The record of training: its time, and the mean loss over up to 100 spans of steps."""

        def measure() -> Mapping[str, object]:
            losses = np.array(self.run.losses)
            spans = np.array_split(np.arange(len(losses)), min(len(losses), 100))
            means = {int(span[-1]) + 1: round(losses[span].mean(), 5) for span in spans}
            seconds, used = round(self.run.seconds, 1), self.run.speed_ups
            return {"training_seconds": seconds, "losses": means, "speed-ups": used}

        return self._once(f"training-{self.name}", {"task": "training"}, measure)

    def discovery(
        self, predict: protocols.Predict, test: Split, protocol: str, attention: bool = False
    ) -> dict[str, Any]:
        """The record of :func:`cwlib.protocols.evaluate`."""
        arguments = predict, test.samples, self.backbone, self.settings.size, protocol

        def measure() -> dict[str, Any]:
            return {"scores": protocols.evaluate(*arguments, attention=attention)}

        return self.record("discovery", test, protocol, measure)

    def _once(self, name: str, record: dict[str, Any], measure: Measure) -> dict[str, Any]:
        path = self.folder / f"{name}.json"
        # All processes look before any can write, so that they take the same branch.
        if all(distributed.gather([path.exists()])):
            print("Already measured:", path.name)
        else:
            began = time.perf_counter()
            record |= {"recipe": self.recipe, "training": self.training.description, **measure()}
            record["run"] = self.name
            record["settings"] = dataclasses.asdict(self.settings)
            record["seconds"] = round(time.perf_counter() - began, 1)
            if distributed.rank() == 0:
                records.write(path, record, self.backbone)
            distributed.wait()
        return records.read(path)


def discover(experiments: Sequence[Experiment], test: Split, protocol: str) -> list[dict[str, Any]]:
    """The discovery records of slot methods that share a backbone and an image size."""

    def evaluate(chosen: Sequence[Experiment]) -> dict[Any, dict[str, float]]:
        def predict(case: protocols.Case) -> dict[Any, np.ndarray]:
            # Enlarging waits for its device three times, and on a shared GPU each wait is long.
            masks = (e.model.masks_of(case.features, case.image).cpu() for e in chosen)
            return {(n, "Slots"): to_labels(soft, case.image.size) for n, soft in enumerate(masks)}

        size = chosen[0].settings.size
        return protocols.evaluate(predict, test.samples, chosen[0].backbone, size, protocol)

    return score_together(experiments, "discovery", test, protocol, evaluate)


def score_together(
    experiments: Sequence[Experiment],
    task: str,
    test: Split,
    protocol: str,
    evaluate: Callable[[Sequence[Experiment]], Mapping[tuple[int, str], Mapping[str, float]]],
) -> list[dict[str, Any]]:
    """The records of several experiments, from one pass over the test set for all that lack one.

    ``evaluate`` takes those experiments, and gives scores by (place in that list, method).
    """
    names = {id(e): e.folder / f"{e.record_name(task, test, protocol)}.json" for e in experiments}
    missing = [experiment for experiment in experiments if not names[id(experiment)].exists()]
    found: dict[int, dict[str, Any]] = {id(experiment): {} for experiment in experiments}
    for (place, method), row in (evaluate(missing) if missing else {}).items():
        found[id(missing[place])][method] = row
    return [e.record(task, test, protocol, partial(dict, scores=found[id(e)])) for e in experiments]
