"""What the experiment notebooks share: train once, measure once, and record what was used."""

import copy
import dataclasses
import hashlib
import json
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cwlib import protocols, records
from cwlib.backbone import Backbone
from cwlib.baselines import kmeans_masks, one_segment
from cwlib.cli.heap import train
from cwlib.datasets import Sample
from cwlib.masks import to_labels
from cwlib.method import Method
from cwlib.methods import kind
from cwlib.runtime import distributed, probes, storage
from cwlib.runtime.files import atomic
from cwlib.settings import Settings
from cwlib.training import Run
from cwlib.training.runs import rehearse

# A record's probe scores this many test images, and the scores may move by this many points.
PROBED_IMAGES, TOLERANCE = 6, 0.02
# Takes experiments and test images, and gives scores by (place among those experiments, method).
Evaluate = Callable[[Sequence["Experiment"], Sequence[Sample]], Mapping[Any, Mapping[str, float]]]


def key(settings: Settings, *parts: object) -> str:
    """A short digest of a recipe and anything else that decides a result.

    Settings at their defaults are left out, so that adding a setting renames nothing.
    """
    defaults = Settings().values()
    changed = {k: v for k, v in settings.values().items() if v != defaults.get(k)}
    return hashlib.sha256(json.dumps([changed, parts], sort_keys=True).encode()).hexdigest()[:10]


def stops(last: int, stages: int | Sequence[int]) -> list[int]:
    """Rising steps up to ``last``: those listed, or so many of 1, 1/2, 1/4 ... of it."""
    listed = [max(1, last >> n) for n in range(stages)] if isinstance(stages, int) else stages
    return sorted({last, *(steps for steps in listed if steps < last)})


@dataclass
class Split:
    """Named images: the ``split`` of a ``dataset``."""

    dataset: str
    split: str
    samples: Sequence[Sample]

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

    @property
    def probed(self) -> Sequence[Sample]:
        """The few images that a record's probe scores."""
        return self.samples[:: len(self.samples) // PROBED_IMAGES or 1][:PROBED_IMAGES]

    def tested(self, task: str) -> dict[str, Any]:
        """The description, with a digest of the labels that a task is scored against."""
        if task in ("saliency", "detection") and self.boxes:
            return {**self.description, "labels": self.boxes}
        return {**self.description, "labels": self.labels}

    @cached_property
    def labels(self) -> str:
        """A digest of the labels."""
        digest = hashlib.sha256()
        for known in (sample.truth() for sample in self.samples if sample.truth):
            crowds = known.with_crowds or known
            for labels in (known.instances, known.classes, known.authors, crowds.instances):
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
        training: The images to train on; none for a method that needs no training.
        changes: The settings in which the reader departed from the recipe.
        earlier: The same run with fewer steps, from which this one carries on.
        given: A finished model, which is scored in place of training one.
        rehearsals: Shared among experiments, so that all seeds and stages rehearse once.
    """

    folder: Path
    runs: Path
    recipe: str
    settings: Settings
    backbone: Backbone
    training: Split
    changes: Mapping[str, Any] = field(default_factory=dict)
    earlier: "Experiment | None" = None
    given: Method | None = None
    rehearsals: "dict[str, tuple[Method, list[float]]]" = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        """The stem of the checkpoint, made from all that decides the weights but the code."""
        inputs = self.backbone.fingerprint, self.training.description["digest"]
        weights = self.given and storage.digest(self.given.state_dict())
        files = filter(None, [kind(self.settings).files(self.settings), weights])
        return f"run-{key(self.settings.for_training(), *inputs, *files)}"

    @cached_property
    def rehearsal(self) -> "tuple[Experiment, list[float]]":
        """This experiment with the model of :func:`cwlib.training.rehearse`, and its probe."""
        model, probe = self.given and copy.deepcopy(self.given).cpu(), list[float]()
        if self.training.samples:
            inputs = self.backbone.fingerprint, self.training.description["digest"]
            if (name := key(self.settings.replace(seed=0, steps=1), inputs)) not in self.rehearsals:
                run = rehearse(self.settings, self.training.samples, self.backbone)
                self.rehearsals[name] = run.model, run.probe
            model, probe = self.rehearsals[name]
        twin: dict[str, Any] = {"backbone": self.backbone.reference}
        twin["settings"] = model.settings if model else self.settings
        return dataclasses.replace(self, given=model, **twin), probe

    @cached_property
    def run(self) -> Run:
        """The finished run. Training starts, or resumes, when this is first needed."""
        path = self.runs / f"{self.name}.checkpoint"
        stored = storage.read(path, "checkpoint")[1] if path.exists() else None
        if not _holds(stored and self._trained_alike(stored.get("probe"))):
            _set_aside(path)
            if self.earlier:
                _ = self.earlier.model  # Its training leaves the checkpoint.
                with atomic(path) as scratch:
                    shutil.copy(self.runs / f"{self.earlier.name}.checkpoint", scratch)
        options = {"checkpoint": path, "probe": self.rehearsal[1]}
        return train(self.settings, self.training.samples, self.backbone, **options)

    @cached_property
    def model(self) -> Any:
        """The last step's model, read back from float16, so that what is scored is what ships."""
        if self.given:
            return self.given.to(self.backbone.device)
        path = self.runs / f"model-{key(self.settings, self.name)}.safetensors"
        self.run.model.save(path, half=True, overwrite=True)
        del self.run  # Its optimiser would otherwise stay in memory for every run of a sweep.
        print("The model is in", path, file=sys.stderr)
        return kind(self.settings).load(path).to(self.backbone.device)

    def stages(self, stages: int | Sequence[int]) -> "list[Experiment]":
        """This run, stopped at each of its :func:`stops`.

        A cosine depends on the run's length, so each of its stages is a whole run of its own.
        """
        carries_on = self.settings.decay != "cosine"
        found: list[Experiment] = []
        for steps in stops(self.settings.steps, stages):
            changes: dict[str, Any] = {"earlier": found[-1] if found and carries_on else None}
            changes["settings"] = self.settings.replace(steps=steps)
            found.append(dataclasses.replace(self, **changes))
        return found

    def path(self, task: str, test: Split, protocol: str) -> Path:
        """A record's file, whose name is made from all that decides its results but the code."""
        digest = key(self.settings, self.name, self.recipe, test.tested(task))
        return self.folder / f"{task}-{test.dataset}-{protocol}-{digest}.json"

    def curve(self) -> dict[str, Any]:
        """The record of training: its time, and the mean loss over up to 100 spans of steps."""
        path = self.folder / f"training-{self.name}.json"
        if not self.has(path, {}):
            losses = np.array(self.run.losses)
            spans = np.array_split(np.arange(len(losses)), min(len(losses), 100))
            means = {int(span[-1]) + 1: round(losses[span].mean(), 5) for span in spans}
            record = {"task": "training", "training_seconds": round(self.run.seconds, 1)}
            self.write(path, record | {"losses": means, "speed-ups": self.run.speed_ups}, {})
        return records.read(path)

    def has(self, path: Path, scores: Mapping[str, Any]) -> bool:
        """Whether there is a record whose probe agrees with the rehearsal and its ``scores``."""
        stored = records.read(path).get("probe") if path.exists() else None
        same = stored and self._trained_alike(stored["losses"])
        if held := _holds(stored and same and probes.agree(stored["scores"], scores, TOLERANCE)):
            print("Already measured:", path.name)
        elif path.exists():
            print("Measuring again, since other code made", path.name)
        return held

    def write(self, path: Path, record: Mapping[str, Any], scores: Mapping[str, Any]) -> None:
        """Store a record with what made it, and its probe's ``scores``."""
        made = {"recipe": self.recipe, "changes": self.changes, "run": self.name}
        made |= {"training": self.training.description}
        made |= {"settings": self.settings.values()}
        probe = {"losses": self.rehearsal[1], "scores": scores}
        _set_aside(path)
        if distributed.rank() == 0:
            records.write(path, {**record, **made, "probe": probe}, self.backbone)
        distributed.wait()

    def _trained_alike(self, probe: Any) -> bool:
        return probes.agree(probe, self.rehearsal[1], kind(self.settings).tolerance)


def _holds(here: object) -> bool:
    # All processes look before any can write, so that they take the same branch.
    return all(distributed.gather([bool(here)]))


def _set_aside(path: Path) -> None:
    """Move a file that other code made into a folder beside it, where nothing reads it."""
    if distributed.rank() == 0 and path.exists():
        (folder := path.parent / "superseded").mkdir(exist_ok=True)
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:10]
        print("Moved to", path.replace(folder / f"{path.stem}-{digest}{path.suffix}"))
    distributed.wait()


def measure(
    experiments: Sequence[Experiment], task: str, test: Split, protocol: str, evaluate: Evaluate
) -> list[dict[str, Any]]:
    """The records of several experiments, from one pass over the test set for all that need one.

    ``evaluate`` first scores their rehearsals on a few images. A record is reused only if it
    holds the same scores for those, so it must take models and backbones from its arguments.
    """

    def scores(chosen: Sequence[Experiment], samples: Sequence[Sample]) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = [{} for _ in chosen]
        for (place, method), row in (evaluate(chosen, samples) if chosen else {}).items():
            found[place][method] = row
        return found

    twins = [experiment.rehearsal[0] for experiment in experiments]
    distinct = {(twin.recipe, twin.name, twin.settings): twin for twin in twins}
    with distributed.alone():
        probed = dict(zip(distinct, scores(list(distinct.values()), test.probed), strict=True))
    jobs = [
        (experiment, experiment.path(task, test, protocol), probed[t.recipe, t.name, t.settings])
        for experiment, t in zip(experiments, twins, strict=True)
    ]
    missing = [job for job in jobs if not job[0].has(*job[1:])]
    began = time.perf_counter()
    found = scores([experiment for experiment, _, _ in missing], test.samples)
    record: dict[str, Any] = {"task": task, "protocol": protocol, "test": test.tested(task)}
    record["seconds"] = round((time.perf_counter() - began) / max(len(missing), 1), 1)
    for (experiment, path, probe), rows in zip(missing, found, strict=True):
        experiment.write(path, record | {"scores": rows}, probe)
    return [records.read(path) for _, path, _ in jobs]


def needs(settings: Settings) -> dict[str, bool]:
    """Which outputs of the backbone, besides the features, a recipe is scored from."""
    keys = settings.method == "objects"
    return {"attention": bool(keys or settings.split or settings.refine), "keys": keys}


def discover(
    experiments: Sequence[Experiment],
    test: Split,
    protocol: str,
    predict: Callable[[Experiment, protocols.Case], Mapping[str, np.ndarray]] | None = None,
) -> list[dict[str, Any]]:
    """The discovery records of experiments that share a backbone and an image size.

    ``predict`` gives one experiment's labels by method. By default those are its slots', or
    with no training those of k-means and of a single segment.
    """

    def evaluate(chosen: Sequence[Experiment], samples: Sequence[Sample]) -> Any:
        def each(case: protocols.Case) -> dict[Any, np.ndarray]:
            found = ((predict or _labels)(experiment, case) for experiment in chosen)
            return {(n, name): v for n, labels in enumerate(found) for name, v in labels.items()}

        backbone, settings = chosen[0].backbone, chosen[0].settings
        options = needs(settings) | {"progress": len(samples) > PROBED_IMAGES}
        return protocols.evaluate(each, samples, backbone, settings.size, protocol, **options)

    return measure(experiments, "discovery", test, protocol, evaluate)


def _labels(experiment: Experiment, case: protocols.Case) -> dict[str, np.ndarray]:
    # Enlarging waits for its device three times, and on a shared GPU each wait is long.
    if experiment.given or experiment.training.samples:
        masks = {"Slots": experiment.model.masks_of(case.features, case.image).cpu()}
    else:
        features, settings = case.features.cpu(), experiment.settings
        masks = {"k-means": kmeans_masks(features, settings.slots, settings.temperature)}
        masks["One segment"] = one_segment(features)
    return {method: to_labels(soft, case.image.size) for method, soft in masks.items()}
