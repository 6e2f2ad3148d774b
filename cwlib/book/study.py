"""An experiment notebook's parameters, turned into recipes, images and experiments."""

import os
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from cwlib.backbone import Backbone
from cwlib.book import RECORDS, ROOT, assigned, check_parameters, given, parameters, run
from cwlib.book.experiments import Experiment, Split, discover
from cwlib.book.parameters import Images
from cwlib.errors import CwlibError
from cwlib.method import Method
from cwlib.runtime import distributed
from cwlib.settings import Settings, preset

# The recipe of methods that need no training, and the only settings that they read.
UNTRAINED, LOOKING = (
    "Untrained",
    "method backbone weights final_norm colours size slots temperature",
)
# The parameters that are settings of the same name.
NAMED = "backbone", "views", "steps", "batch_size", "slots", "holes"


class _Planned(Exception):
    """Ends a notebook's dry run, and carries its study."""


class Study:
    """Makes the experiments of one notebook, and loads each backbone once.

    Args:
        name: The folder below ``records`` that its records go in.
        namespace: The notebook's ``globals()``, or any mapping. Its parameters are checked, and
            put back in their proper types.

    Attributes:
        changes: Settings for every recipe that reads them, from ``changes`` and the parameters.
        recipes: Those that :meth:`experiments` was given.
        trained: The names of those among them that need training.
    """

    def __init__(self, name: str, namespace: MutableMapping[str, Any]) -> None:
        check_parameters(cells := namespace.get("In", []))
        declared = namespace.keys() & (set().union(*map(assigned, cells)) or namespace)
        kinds = {k: kind for k, kind in parameters.KINDS.items() if k in declared}
        typed = {k: parameters.meant(k, namespace[k], kind) for k, kind in kinds.items()}
        paths = {"records", "runs", "model", "model_file", "holes", "photos"} & typed.keys()
        typed |= {k: os.path.expanduser(typed[k]) for k in paths if typed[k]}  # noqa: PTH111
        namespace.update(typed)
        self.values, self.dry = given(**typed), namespace.get("DRY_RUN", False)
        get = self.values.get
        self.folder, self.dataset = Path(get("records", RECORDS), name), get("dataset", "voc")
        self.protocols = get("protocols", "").split()
        self.train_on, self.test_on = (
            Images.parse(get(which, "").replace("{dataset}", self.dataset))
            for which in ("train_on", "tests")
        )

        self.changes = parameters.settings(get("changes"))
        named = given(seed=get("seed") or None, size=get("test_size"), **{k: get(k) for k in NAMED})
        if twice := [k for k in named if self.changes.get(k, named[k]) != named[k]]:
            raise CwlibError(f"{twice[0]} is given both as a parameter and in changes.")
        self.changes = given(size=get("size"), train_size=get("size")) | named | self.changes
        first = self.changes.pop("seed", 0)
        self.seeds = range(first, first + get("seeds", 1))
        if not self.seeds:
            raise CwlibError("seeds must be 1 or more.")
        self.each = {k: parameters.settings(v) for k, v in get("each", {}).items()}
        for recipe, changes in self.each.items():
            if "seed" in changes:
                raise CwlibError("seed cannot be set in each; use the parameter seed.")
            preset(recipe, self.dataset, **changes)
        self.recipes: dict[str, Settings] = {}
        self.trained: list[str] = []
        self._made: dict[Settings, tuple[set[str], dict[str, Any]]] = {}
        self._backbones: dict[tuple[Any, ...], Backbone] = {}

    def recipe(self, base: str | Settings, **variant: Any) -> Settings:
        """A preset or other settings, with this study's changes and then a ``variant``'s."""
        wanted = self.changes | self.each.get(str(base), {})
        wanted = {name: value for name, value in wanted.items() if name not in variant}
        base = (preset(base, self.dataset) if isinstance(base, str) else base).replace(**variant)
        deciding = {name: wanted[name] for name in ("method", "decay") if name in wanted}
        read = wanted.keys() - base.replace(**deciding).unread()
        found = base.replace(**{name: wanted[name] for name in read})
        changed = [name for name in sorted(read) if getattr(found, name) != getattr(base, name)]
        self._made[found] = read, {name: getattr(found, name) for name in changed}
        return found

    @cached_property
    def training(self) -> Split:
        """The images of ``train_on``."""
        data, limit = self.values.get("data"), self.values.get("images")
        return Split.join([images.load(data, limit) for images in self.train_on])

    @cached_property
    def tests(self) -> list[Split]:
        """Each split in ``tests``."""
        return [images.load(self.values.get("data")) for images in self.test_on]

    def backbone(self, settings: Settings) -> Backbone:
        """The one that ``settings`` name."""
        name = settings.backbone, settings.weights, settings.final_norm, settings.colours
        options = {k: self.values[k] for k in ("device", "precision") if k in self.values}
        self._backbones[name] = Backbone.of(settings, self._backbones.get(name), **options)
        return self._backbones[name]

    def experiments(
        self, recipes: Mapping[str, Settings], finished: bool = False
    ) -> list[Experiment]:
        """One for each named recipe and seed, or with the parameter ``model`` one for that file.

        A change that none of them would use is refused. ``finished`` says that the notebook
        scores masks that are split, merged and refined as the settings ask.
        """
        model = Method.load(ROOT / self.values["model"]) if "model" in self.values else None
        only = self.values.get("only", "")
        chosen = {name: settings for name, settings in recipes.items() if only in name}
        if not (model or chosen):
            raise CwlibError(f"No recipe's name holds {only!r}; there are {', '.join(recipes)}.")
        chosen = {} if model else chosen
        used = {k for settings in chosen.values() for k in self._made[settings][0]}
        used -= set() if finished else {"split", "merge", "refine"}
        if unused := sorted(self.changes.keys() - used):
            raise CwlibError(f"{unused[0]} would have no effect on any run of this notebook.")
        changes = {name: self._made[settings][1] for name, settings in chosen.items()}
        if untrained := chosen.get(UNTRAINED):
            values = {k: v for k, v in untrained.values().items() if k in LOOKING.split()}
            method = "peekaboo" if values.pop("method") == "peekaboo" else "walks"
            chosen[UNTRAINED] = Settings(method, **values)
            changes[UNTRAINED] = {k: v for k, v in changes[UNTRAINED].items() if k in values}
        self.recipes = {Path(self.values["model"]).name: model.settings} if model else chosen
        self.trained = [name for name in chosen if name != UNTRAINED]
        if self.dry:
            raise _Planned(self)

        distributed.join()
        _ = self.tests  # A missing dataset should stop the run before any training.
        found, none, shared = [], Split("none", "none", []), dict[str, Any]()
        for name, settings in self.recipes.items():
            trained = name in self.trained
            found += [
                Experiment(
                    self.folder,
                    Path(self.values.get("runs", "runs")),
                    name,
                    settings.replace(seed=seed),
                    self.backbone(settings),
                    self.training if trained else none,
                    changes.get(name, {}),
                    given=model,
                    rehearsals=shared,
                )
                for seed in (self.seeds if trained else [settings.seed])
            ]
        return found

    def discover(self, experiments: Sequence[Experiment], **options: Any) -> Iterator[Any]:
        """Each recipe's discovery records, written with its curves before the next is trained."""
        for _, group in groupby(experiments, lambda experiment: experiment.recipe):
            seeds = list(group)
            for experiment in seeds if seeds[0].training.samples else ():
                experiment.curve()
            for test in self.tests:
                for protocol in self.protocols:
                    yield from discover(seeds, test, protocol, **options)

    def save(self, experiment: Experiment) -> None:
        """Write its model to ``model_file``, if that was given."""
        if "model_file" in self.values:
            experiment.model.save(self.values["model_file"], half=True)


def compare(settings: Settings, train_on: str, tests: str, **values: Any) -> pd.DataFrame:
    """Train and score a slot method of your own, and record it among the baselines.

    Args:
        settings: From the class's ``recipe``.
        train_on: ``dataset:split``, or several.
        tests: Likewise.
        **values: Other parameters of the comparison experiment, such as ``records`` or ``seeds``.

    Returns:
        The mean scores.
    """
    if unknown := sorted(values.keys() - parameters.KINDS):
        raise CwlibError(f"There is no parameter {unknown[0]!r}.")
    values = {"train_on": train_on, "tests": tests, "protocols": "standard", **values}
    study = Study("comparison", {"seed": settings.seed, **values})
    recipes = dict.fromkeys([settings.method, UNTRAINED], study.recipe(settings))
    experiments = study.experiments(recipes)
    stages = [s for e in experiments[:-1] for s in e.stages(study.values.get("stages", 1))]
    return means(record for e in [*stages, experiments[-1]] for record in study.discover([e]))


def dry_run(notebook: str, values: dict[str, Any]) -> Study:
    """The study that an experiment would make of these parameters. No data or weights are read."""
    try:
        run.in_python(run.source(notebook), values, dry=True)
    except _Planned as planned:
        return planned.args[0]
    raise CwlibError(f"The notebook {notebook} makes no experiments.")


def means(found: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Records' scores, averaged over seeds."""
    rows = [
        {"test": "{dataset} {split}".format(**record["test"]), "protocol": record["protocol"]}
        | {"recipe": record["recipe"], "steps": record["settings"]["steps"], "method": method}
        | row
        | ({} if record["training"]["images"] else {"steps": 0})
        for record in found
        for method, row in record["scores"].items()
    ]
    return pd.DataFrame(rows).groupby(list(rows[0])[:5], sort=False).mean().round(1)
