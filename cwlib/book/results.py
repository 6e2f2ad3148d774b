"""The result records and the published figures, as tables for the chapters."""

import re
from typing import Any

import numpy as np
import pandas as pd

from cwlib import records
from cwlib.book import RECORDS, ROOT
from cwlib.devices import SPEED_UPS
from cwlib.experiments import key
from cwlib.settings import Settings

DATASETS = {
    "voc": "VOC",
    "coco": "COCO",
    "ecssd": "ECSSD",
    "duts": "DUTS",
    "dut-omron": "DUT-OMRON",
}
DATASETS |= {"voc07": "VOC07", "voc12": "VOC12", "coco20k": "COCO20k", "clevrtex": "ClevrTex"}
DATASETS |= {"cocostuff27": "COCO-Stuff-27", "cocostuff3": "COCO-Stuff-3"}
DATASETS |= {"movi-c": "MOVi-C", "movi-e": "MOVi-E"}
DATASETS |= {name: name.title() for name in ("birds", "dogs", "cars", "flowers")}
METHODS = {"paper": "Cyclic Walks", "slot-attention": "Slot Attention", "slate": "SLATE"}
METHODS |= {"bo-qsa": "BO-QSA", "dinosaur": "DINOSAUR", "dinosaur-mlp": "DINOSAUR (MLP)"}
UNTRAINED = "Untrained", "k-means"


def load(experiment: str, task: str, repeats: bool = False) -> list[dict[str, Any]]:
    """An experiment's records of one task, oldest first.

    One that repeats an older record in another precision is left out, since it is no new seed.
    With ``repeats``, only such records and those that they repeat are returned.
    """
    found = [records.read(path) for path in sorted((RECORDS / experiment).glob("[!.]*.json"))]
    found = sorted((r for r in found if r["task"] == task), key=lambda record: record["date"])
    if task == "benchmark":
        return found
    named = [(_measurement(record), record["hardware"]["precision"], record) for record in found]
    first = {name: precision for name, precision, _ in reversed(named)}
    again = {name for name, precision, _ in named if precision != first[name]}
    return [r for name, used, r in named if (name in again if repeats else used == first[name])]


def _measurement(record: dict[str, Any]) -> str:
    parts = (record.get(name) for name in ("recipe", "training", "test", "protocol"))
    return key(Settings().replace(**record["settings"]), *parts)


def scores(experiment: str, task: str = "discovery", repeats: bool = False) -> pd.DataFrame:
    """One row for each method in each record of :func:`load`.

    Rows with the same ``run`` differ only in their seed, and ``about`` describes that run.
    Those of one ``series`` may differ in their steps too.
    """
    rows = []
    for record in load(experiment, task, repeats):
        test, training, settings = record["test"], record["training"], record["settings"]
        name = DATASETS.get(test["dataset"], test["dataset"])
        about = (
            f"{record['recipe']} recipe, {settings['backbone']} at {settings['size']} pixels, "
            f"{settings['slots']} slots, {settings['steps']:,} steps of {settings['batch_size']} "
            f"on {training['images']:,} images"
        )
        budget = f"{settings['steps']:,} steps of {settings['batch_size']}"
        recipe = Settings().replace(**settings | {"seed": 0})
        common = {
            "run": key(recipe, training, record["recipe"]),
            "series": key(recipe.replace(steps=1), training, record["recipe"]),
            "about": about + f", on {gpu(record)}" * bool(gpu(record)),
            "recipe": record["recipe"],
            "seed": settings["seed"],
            "checkpoint": record.get("run"),
            "dataset": name,
            "trained on": training["images"],
            "tested on": test["images"],
            "backbone": settings["backbone"],
            "steps": settings["steps"],
            "Input": _input(settings),
            "Budget": None if record["recipe"] in UNTRAINED else budget,
            "Images": f"{name} {test['split']} ({test['images']:,})",
            "Protocol": record["protocol"],
            "precision": record["hardware"]["precision"],
            "GPU": gpu(record),
            "views seen": settings["steps"] * settings["batch_size"],
        }
        rows += [common | {"Method": method} | row for method, row in record["scores"].items()]
    return pd.DataFrame(rows)


def gpu(record: dict[str, Any]) -> str:
    """The name of the GPU that made a record; empty for a CPU."""
    name = record["hardware"].get("device", "")
    # Records from before 0.5.0 have no device type.
    known = re.search("NVIDIA|Tesla|Quadro|GeForce|TITAN|GRID|Instinct", name)
    return name if record.get("device type", "cuda" if known else "cpu") == "cuda" else ""


def _input(settings: dict[str, Any]) -> str:
    if settings.get("method") in ("slot-attention", "slate", "bo-qsa"):
        return f"{settings['size']} pixels"
    name = re.sub(
        r"vit_(.)[a-z]+_patch(\d+)(_reg)?.*(dino(v2)?|mae).*", r"\4 \1/\2\3", settings["backbone"]
    )
    name = name.upper().replace("V2", "v2").replace("_REG", " with registers")
    return f"{'A weights file' if settings.get('weights') else name} at {settings['size']}"


def saliency(experiment: str) -> pd.DataFrame:
    """:func:`scores` for the salient object, with each run's ``Outcome`` and published ``Name``."""
    rows = scores(experiment, "saliency").rename(columns={"area": "Area"})
    hit, wrong = rows["on objects"], rows["on background"]
    rules = [hit.isna(), wrong > hit, (hit < 25) | (wrong > 75)]
    rows["Outcome"] = np.select(rules, ["", "Inverted", "Collapsed"], "Found")
    names = {"Random start, as released": "PEEKABOO", "FOUND's start, no hidden branch": "FOUND"}
    names |= {"FOUND's start, as released": "PEEKABOO, FOUND's start"}
    rows["Name"] = rows["recipe"].map(names) + rows["Method"].str.removeprefix("Head")
    rows.loc[rows["Method"].isin(["LOST", "TokenCut"]), "Name"] = rows["Method"]
    rows.loc[rows["Method"] == "Default", "Name"] = "cwlib"
    return rows


def each_seed(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """The :func:`saliency` rows of one method on ECSSD, with a ``Seed`` column."""
    rows = rows[(rows["Name"] == name) & (rows["dataset"] == "ECSSD")]
    return rows.assign(Seed=rows["seed"]).sort_values("seed", kind="stable")


def last_stage(rows: pd.DataFrame) -> pd.DataFrame:
    """Of the scores taken during each run, those after its last step."""
    runs = rows.groupby(["series", "Images"])
    return rows[rows["steps"] == runs["steps"].transform("max")]


def at_book_scale(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows trained on as many images as the oldest one, which the chapters' text discusses."""
    return rows[rows["trained on"] == rows["trained on"].iloc[0]]


def timings(*groups: str) -> pd.DataFrame:
    """The benchmark's rows for some groups, with the ``Hardware`` that each was timed on.

    The machines come in rising order of interest: CPUs, GPUs with speed-ups ``off``, other GPUs.
    """
    rows = [
        row | _hardware(record) | {"group": group}
        for group in groups
        for record in load("speed", "benchmark")
        if record["group"] == group
        for row in record["rows"]
    ]
    return pd.DataFrame(sorted(rows, key=lambda row: (bool(row["GPU"]), not row["off"])))


def _hardware(record: dict[str, Any]) -> dict[str, Any]:
    if not (name := gpu(record)):
        text = "{device}, {threads} threads, {precision}".format(**record["hardware"])
        return {"Hardware": text, "GPU": "", "off": []}
    on = record.get("speed-ups", SPEED_UPS if record.get("untested paths") else ())
    off = [speed_up for speed_up in SPEED_UPS if speed_up not in on]
    without = f", without {', '.join(off) if on else 'the speed-ups'}" if off else ""
    return {
        "Hardware": f"{name}, {record['hardware']['precision']}{without}",
        "GPU": name,
        "off": off,
    }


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

    groups = rows.groupby(["run", *by], sort=False, dropna=False)
    table = groups[columns].agg(summary)
    if "masks" in rows:
        table["Masks"] = groups["masks"].mean()
    return table.reset_index().drop(columns="run")


def by_precision(experiment: str, task: str, method: str, *names: str) -> pd.DataFrame:
    """A method's scores of these ``names``, over the seeds that ran in both precisions."""
    if (rows := scores(experiment, task, repeats=True)).empty:
        return rows
    by = ["run", "Input", "Images", "Protocol", "Score", "Seeds"]
    rows = rows[rows["Method"] == method].melt(
        [*by[:4], "seed", "precision"], rows.columns.intersection(names), "Score"
    )
    rows = rows.dropna().assign(Seeds=lambda r: r.groupby(by[:5])["seed"].transform("nunique"))
    wide = rows.pivot_table("value", [*by, "seed"], "precision", sort=False).reset_index()
    return over_seeds(wide, by[1:], ["float32", "bfloat16"])


def reported(item: str) -> pd.DataFrame:
    """Figures that papers report for an item, one in each row. None was measured here."""
    rows = pd.read_csv(ROOT / "book/reported.csv", encoding="utf-8-sig")
    return rows[rows["Item"] == item]


def reported_by_score(item: str) -> pd.DataFrame:
    """:func:`reported`, with a row for each method and dataset and a column for each score."""
    index = ["Method", "Dataset", "Source"]
    return reported(item).pivot_table("Value", index, "Score", sort=False).reset_index()


def reported_by_dataset(item: str, *scores: str) -> pd.DataFrame:
    """:func:`reported`, with a row for each method and a column for each dataset and score."""
    rows = reported(item)
    rows = rows[rows["Score"].isin(scores)]
    names = rows["Dataset"] + (" " + rows["Score"] if len(scores) > 1 else "")
    return rows.pivot_table("Value", "Method", names, sort=False).reset_index()
