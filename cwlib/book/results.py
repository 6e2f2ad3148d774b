"""The result records and the published figures, as tables for the chapters."""

from typing import Any

import pandas as pd

from cwlib import records
from cwlib.book import RECORDS, ROOT
from cwlib.experiments import key
from cwlib.settings import Settings

DATASETS = {"voc": "VOC", "coco": "COCO"}


def load(experiment: str, task: str) -> list[dict[str, Any]]:
    """An experiment's records of one task, oldest first."""
    found = [records.read(path) for path in sorted((RECORDS / experiment).glob("[!.]*.json"))]
    return sorted((r for r in found if r["task"] == task), key=lambda record: record["date"])


def scores(experiment: str, task: str = "discovery") -> pd.DataFrame:
    """One row for each method in each record.

    Rows with the same ``run`` differ only in their seed, and ``about`` describes that run.
    """
    rows = []
    for record in load(experiment, task):
        test, training, settings = record["test"], record["training"], record["settings"]
        name = DATASETS.get(test["dataset"], test["dataset"])
        about = (
            f"{record['recipe']} recipe, {settings['backbone']} at {settings['size']} pixels, "
            f"{settings['slots']} slots, {settings['steps']:,} steps of {settings['batch_size']} "
            f"on {training['images']:,} images"
        )
        common = {
            "run": key(Settings().replace(**settings | {"seed": 0}), training, record["recipe"]),
            "about": about,
            "recipe": record["recipe"],
            "seed": settings["seed"],
            "Images": f"{name} {test['split']} ({test['images']:,})",
            "Protocol": record["protocol"],
        }
        rows += [common | {"Method": method} | row for method, row in record["scores"].items()]
    return pd.DataFrame(rows)


def first_run(experiment: str, task: str = "discovery") -> pd.DataFrame:
    """The :func:`scores` of the oldest run, which is the one that the chapters' text discusses."""
    rows = scores(experiment, task)
    return rows[rows["run"] == rows["run"].iloc[0]]


def over_seeds(rows: pd.DataFrame, by: list[str], columns: list[str]) -> pd.DataFrame:
    """Each column's mean as text, with the standard deviation if there are several seeds."""

    def summary(values: pd.Series) -> str | None:
        spread = (
            f"\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}{values.std():.1f}" if len(values) > 1 else ""
        )
        return None if values.isna().all() else f"{values.mean():.1f}{spread}"

    groups = rows.groupby(["run", *by], sort=False)
    table = groups[columns].agg(summary).assign(Masks=groups["masks"].mean())
    return table.reset_index().drop(columns="run")


def reported() -> pd.DataFrame:
    """Figures that papers report. Nothing in this table was measured here."""
    return pd.read_csv(ROOT / "book/reported.csv", encoding="utf-8-sig")
