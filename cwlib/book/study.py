"""The setting of an experiment notebook: its folders, device and changes to every recipe."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cwlib.backbone import Backbone
from cwlib.book import RECORDS, given
from cwlib.experiments import Experiment, Split, discover
from cwlib.settings import Settings, preset


class Study:
    """Makes the experiments of one notebook, and loads each backbone once.

    Args:
        name: The folder below ``records`` that its records go in.
        records: ``None`` is the book's folder.
        runs: Where checkpoints and models go.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        changes: Settings for every recipe.
        **named: More of them, where ``None`` keeps the recipe's value. ``size`` also sets
            ``train_size``.
    """

    def __init__(
        self,
        name: str,
        records: str | None,
        runs: str,
        device: str,
        changes: Mapping[str, Any],
        **named: Any,
    ) -> None:
        self.folder, self.runs, self.device = Path(records or RECORDS, name), Path(runs), device
        self.changes = given(**{"train_size": named.get("size"), **named}) | dict(changes)
        self._backbones: dict[tuple[str, str, bool], Backbone] = {}

    def settings(self, recipe: str, dataset: str = "voc") -> Settings:
        """A preset, with this study's changes."""
        return preset(recipe, dataset, **self.changes)

    def backbone(self, settings: Settings) -> Backbone:
        """The one that ``settings`` name."""
        name = settings.backbone, settings.weights, settings.final_norm
        self._backbones[name] = Backbone.of(settings, self._backbones.get(name), device=self.device)
        return self._backbones[name]

    def experiments(
        self, recipes: Mapping[str, Settings], training: Split, seeds: Iterable[int]
    ) -> list[Experiment]:
        """One for each named recipe and seed."""
        seeds = list(seeds)
        return [
            Experiment(
                self.folder, self.runs, name, each.replace(seed=seed), self.backbone(each), training
            )
            for name, each in recipes.items()
            for seed in seeds
        ]

    def discover(
        self,
        recipes: Mapping[str, Settings],
        training: Split,
        seeds: Sequence[int],
        test: Split,
        protocols: Sequence[str],
    ) -> Iterator[dict[str, Any]]:
        """The discovery records of each recipe, written before the next one is trained."""
        for name, settings in recipes.items():
            experiments = self.experiments({name: settings}, training, seeds)
            for protocol in protocols:
                yield from discover(experiments, test, protocol)


def means(found: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Records' scores, averaged over seeds."""
    rows = [
        {"test": "{dataset} {split}".format(**record["test"]), "protocol": record["protocol"]}
        | {"recipe": record["recipe"], "steps": record["settings"]["steps"], "method": method}
        | row
        for record in found
        for method, row in record["scores"].items()
    ]
    return pd.DataFrame(rows).groupby(list(rows[0])[:5], sort=False).mean().round(1)
