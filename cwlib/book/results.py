"""The result records and the published figures, as tables for the chapters."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cwlib import records
from cwlib.book import RECORDS, ROOT, experiments, run
from cwlib.book.experiments import key
from cwlib.book.study import Study, dry_run
from cwlib.errors import CwlibError
from cwlib.method import Method
from cwlib.methods import BUILT_IN
from cwlib.runtime import probes
from cwlib.runtime.devices import SPEED_UPS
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
METHODS |= {"as-written": "Cyclic Walks, as written"}
METHODS |= {"bo-qsa": "BO-QSA", "dinosaur": "DINOSAUR", "dinosaur-mlp": "DINOSAUR (MLP)"}
# Changes that a row's input or budget already shows.
SHOWN = "backbone", "size", "train_size", "steps", "batch_size"
# A run has learned once its mBO-i is this many points above that of a single segment.
LEARNED = 10
# A head has collapsed unless its shares of the objects and of the background differ by more.
DECIDED = 25
# What tells one row from all others.
DISTINCT = ["run", "seed", "test", "Protocol", "Method"]
_COLUMNS = "series identity outdated faithful recipe curve dataset split steps precision"
_COLUMNS += " batch_size Input Budget Changes Images GPU"


_readers: list[Path] = []


def include(folder: str | None) -> None:
    """Have this notebook's tables show the records in a reader's folder beside the book's."""
    path = Path(folder or "").expanduser()
    if folder and not any(path.glob("*/[!.]*.json")):
        raise CwlibError(f"{path.resolve()} has no records; give an experiment's records.")
    _readers[:] = [path] if folder else []


def load(experiment: str, task: str, folder: Path | None = None) -> list[dict[str, Any]]:
    """An experiment's records of one task: those in ``folder``, or the book's and the reader's."""
    folders = [folder] if folder else [RECORDS, *_readers]
    paths = [path for each in folders for path in sorted((each / experiment).glob("[!.]*.json"))]
    return [record for record in map(records.read, paths) if record["task"] == task]


def scores(experiment: str, task: str = "discovery", folder: Path | None = None) -> pd.DataFrame:
    """One row for each method in each record. Copies of a record count once.

    Rows with the same ``run`` and ``Images`` differ only in their seed, and those of one
    ``series`` may differ in their steps too. Of a seed that ran in both precisions, only float32
    is kept. Records that other code made than the newest one's are ``outdated`` runs of their own.
    A ``faithful`` run changed nothing in its recipe but the steps and the cached views.
    """
    rows = _rows(experiment, task, folder).sort_values("precision", ascending=False, kind="stable")
    return rows.drop_duplicates(DISTINCT).sort_index()


def _rows(experiment: str, task: str, folder: Path | None = None) -> pd.DataFrame:
    rows, editions = [], defaultdict[Any, list[Any]](list)
    for record in sorted(load(experiment, task, folder), key=lambda r: r["date"], reverse=True):
        test, images = record["test"], record["training"]
        settings, recipe = _recipe(json.dumps(record["settings"]), record["recipe"])
        name = DATASETS.get(test["dataset"], test["dataset"])
        series, tested = f"{recipe} {images['digest']}", f"{test['dataset']} {test['digest']}"
        known = editions[series, tested, record["protocol"]]
        known += [record] * (not any(_alike(record, other) for other in known))
        edition = [_alike(record, other) for other in known].index(True)
        changed = record.get("changes", {}) | dict(settings.own or ())
        changes = [f"{name}={value}" for name, value in changed.items() if name not in SHOWN]
        if "probe" not in record:
            changes.append("made before cwlib 0.6")
        elif edition:
            changes.append(f"the code of {record['date'][:10]}")
        budget = f"{settings.steps:,} steps of {settings.batch_size}"
        common = {
            "run": f"{series} {edition} {settings.steps}",
            "series": f"{series} {edition}",
            "identity": recipe,
            "outdated": bool(edition),
            "faithful": "probe" in record and record["changes"].keys() <= {"steps", "views"},
            "recipe": record["recipe"],
            "seed": settings.seed,
            "curve": f"{experiment}/training-{record.get('run')}.json",
            "dataset": "DUTS-TE" if (name, test["split"]) == ("DUTS", "test") else name,
            "test": tested,
            "split": f"{test['dataset']}:{test['split']}",
            "trained on": images["images"],
            "tested on": test["images"],
            "steps": settings.steps,
            "batch_size": settings.batch_size,
            "Input": _input(settings),
            "Budget": budget if images["images"] else None,
            "Changes": ", ".join(changes) or None,
            "Images": f"{name} {test['split']} ({test['images']:,})",
            "Protocol": record["protocol"],
            "precision": record["hardware"]["precision"],
            "GPU": gpu(record),
            "views seen": settings.steps * settings.batch_size,
        }
        rows += [common | {"Method": method} | row for method, row in record["scores"].items()]
    empty = [*DISTINCT, *_COLUMNS.split(), "trained on", "tested on", "views seen"]
    found = pd.DataFrame(rows, columns=None if rows else empty)
    found = found.sort_values(["split", "recipe", "identity", "steps", "seed"], kind="stable")
    return found.reset_index(drop=True).astype({"outdated": bool, "faithful": bool})


@cache
def _recipe(stored: str, name: str) -> tuple[Settings, str]:
    """A record's settings from their JSON, and a digest that leaves out the seed and the steps."""
    settings = Settings.stored(json.loads(stored))
    return settings, key(settings.replace(seed=0, steps=1), name)


def _alike(record: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether the same code and labels made two records of one recipe."""
    if "probe" not in record or "probe" not in other:
        return ("probe" in record) == ("probe" in other)
    mine, theirs = record["probe"], other["probe"]
    method = BUILT_IN.get(record["settings"]["method"], Method)
    return (
        record["test"]["labels"] == other["test"]["labels"]
        and probes.agree(mine["losses"], theirs["losses"], method.tolerance)
        and probes.agree(mine["scores"], theirs["scores"], experiments.TOLERANCE)
    )


def of_study(study: Study, rows: pd.DataFrame) -> pd.DataFrame:
    """Those of the :func:`scores` that a study makes: its recipes, seeds, stages and images."""
    sizes = [images.size or np.nan for images in study.train_on]
    count = sum(min(size, study.values.get("images", np.inf)) for size in sizes)
    tested, made = (pd.Series(False, rows.index) for _ in range(2))
    for dataset, split, size in study.test_on:
        name, whole = f"{dataset}:{split}", rows["tested on"].eq(size) | (size is None)
        tested |= (rows["split"].eq(name) & whole) | rows["split"].str.startswith(f"{name}, ")
    for name, settings in study.recipes.items():
        same = rows["identity"] == key(settings.replace(seed=0, steps=1), name)
        if name in study.trained:
            stops = experiments.stops(settings.steps, study.values.get("stages", 1))
            same &= rows["steps"].isin(stops) & rows["seed"].isin(study.seeds)
            same &= rows["trained on"].eq(count) | np.isnan(count)
        made |= same
    return rows[made & tested & ~rows["outdated"]]


@cache
def planned(name: str) -> Study:
    """The study of a ``book`` run in ``experiments.yml``."""
    return dry_run(*run.plan("book", [name])[name])


def own(*names: str, task: str = "discovery") -> pd.DataFrame:
    """The :func:`scores` of some ``book`` runs, which are what the chapters' text describes."""
    studies = list(map(planned, names))
    rows = {name: scores(name, task, RECORDS) for name in {s.folder.name for s in studies}}
    found = (of_study(study, rows[study.folder.name]) for study in studies)
    return pd.concat(found, ignore_index=True).drop_duplicates(DISTINCT)


def curve(name: str) -> dict[str, Any]:
    """The record of training that one of the book's rows names as its ``curve``."""
    return records.read(RECORDS / name)


def about(rows: pd.DataFrame) -> str:
    """The input, budget and training images of rows that share them."""
    ((shown, budget, count),) = set(rows[["Input", "Budget", "trained on"]].itertuples(False))
    return f"{shown}, {budget} on {count:,} images"


def gpu(record: dict[str, Any]) -> str:
    """The name of the GPU that made a record; empty for a CPU."""
    name = record["hardware"].get("device", "")
    # Records from before 0.5.0 have no device type.
    known = re.search("NVIDIA|Tesla|Quadro|GeForce|TITAN|GRID|Instinct", name)
    return name if record.get("device type", "cuda" if known else "cpu") == "cuda" else ""


def _input(settings: Settings) -> str:
    if settings.method in ("slot-attention", "slate", "bo-qsa"):
        return f"{settings.size} pixels"
    pattern = r"vit_(.)[a-z]+_patch(\d+)(_reg)?.*(dino(v2)?|mae).*"
    name = re.sub(pattern, r"\4 \1/\2\3", settings.backbone).upper().replace("V2", "v2")
    name = "A weights file" if settings.weights else name.replace("_REG", " with registers")
    return f"{name}, tested at {settings.size or 'native size'}"


def saliency(rows: pd.DataFrame) -> pd.DataFrame:
    """:func:`scores` for the salient object, with each run's ``Outcome`` and published ``Name``."""
    rows = rows.reindex(columns=rows.columns.union(["on objects", "on background"], sort=False))
    rows = rows.rename(columns={"area": "Area"}).reset_index(drop=True)
    lead = rows["on objects"] - rows["on background"]
    rules = [lead.isna(), lead > DECIDED, lead < -DECIDED]
    rows["Outcome"] = np.select(rules, ["", "Found", "Inverted"], "Collapsed")
    names = {"Random start, as released": "PEEKABOO", "FOUND's start, no hidden branch": "FOUND"}
    names |= {"FOUND's start, as released": "PEEKABOO, FOUND's start"}
    suffix = rows["Method"].astype(str).str.removeprefix("Head")
    rows["Name"] = rows["recipe"].map(names).astype(object) + suffix
    rows.loc[rows["Method"].isin(["LOST", "TokenCut"]), "Name"] = rows["Method"]
    rows.loc[rows["Method"] == "Default", "Name"] = "cwlib"
    return rows


def own_saliency(*names: str) -> pd.DataFrame:
    """The :func:`saliency` rows of some ``book`` runs."""
    return saliency(own(*names, task="saliency"))


def named(rows: pd.DataFrame) -> pd.DataFrame:
    """:func:`scores` of slot methods, with each ``Method`` as the papers name it."""
    names = [METHODS.get(recipe, recipe) for recipe in rows["recipe"]]
    trained = rows["Method"].isin(["Slots", "Cyclic Walks"])
    return rows.assign(Method=rows["Method"].mask(trained, np.array(names, object)))


def learned(rows: pd.DataFrame) -> pd.Series:
    """For each row, whether its run ends ``LEARNED`` or more above a single segment in mBO-i."""
    final = last_stage(rows[rows["Protocol"] == "standard"]).reindex(
        columns=[*DISTINCT, "series", "mBO-i"]
    )
    floor = final[final["Method"] == "One segment"].groupby("test")["mBO-i"].mean()
    gains = (final["mBO-i"] - final["test"].map(floor)).groupby(final["series"]).mean()
    return rows["series"].map(gains).ge(LEARNED) | rows["Budget"].isna()


def each_seed(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """The :func:`saliency` rows of one method on ECSSD, with a ``Seed`` column."""
    rows = rows[(rows["Name"] == name) & (rows["dataset"] == "ECSSD")]
    return rows.assign(Seed=rows["seed"]).sort_values("seed", kind="stable")


def last_stage(rows: pd.DataFrame) -> pd.DataFrame:
    """Of the scores taken during each run, those after its last step."""
    runs = rows.groupby(["series", "Images", "seed"])
    return rows[rows["steps"] == runs["steps"].transform("max")]


def timings(*groups: str) -> pd.DataFrame:
    """The benchmark's rows for some groups, with the ``Hardware`` that each was timed on.

    The machines come in rising order of interest: CPUs, GPUs with speed-ups ``off``, other GPUs.
    """
    rows = [
        row | _hardware(record) | {"group": group}
        for group in groups
        for record in sorted(load("speed", "benchmark"), key=lambda record: record["date"])
        if record["group"] == group
        for row in record["rows"]
    ]
    return pd.DataFrame(sorted(rows, key=lambda row: (bool(row["GPU"]), not row["off"])))


def _hardware(record: dict[str, Any]) -> dict[str, Any]:
    if not (name := gpu(record)):
        known = record["hardware"]
        threads = f"{known['threads']} thread{'s' * (known['threads'] > 1)}"
        parts = known["device"], known.get("instructions"), threads, known["precision"]
        text = ", ".join(filter(None, parts))
        return {"Hardware": text, "GPU": "", "off": []}
    on = record.get("speed-ups", SPEED_UPS if record.get("untested paths") else ())
    off = [speed_up for speed_up in SPEED_UPS if speed_up not in on]
    without = f", without {', '.join(off) if on else 'the speed-ups'}" if off else ""
    return {
        "Hardware": f"{name}, {record['hardware']['precision']}{without}",
        "GPU": name,
        "off": off,
    }


def summary(values: pd.Series) -> str | None:
    """The mean as text, with the standard deviation if there are several seeds."""
    spread = f" ±\N{NO-BREAK SPACE}{values.std():.1f}" if len(values) > 1 else ""
    return None if values.isna().all() else f"{values.mean():.1f}{spread}"


def over_seeds(rows: pd.DataFrame, by: list[str], columns: list[str]) -> pd.DataFrame:
    """The :func:`summary` of each column, for each run."""
    groups = rows.groupby(["run", *by], sort=False, dropna=False)
    table = groups[columns].agg(summary)
    if "masks" in rows:
        table["Masks"] = groups["masks"].mean()
    return table.reset_index().drop(columns="run")


def by_precision(experiment: str, task: str, method: str, *names: str) -> pd.DataFrame:
    """A method's scores of these ``names``, over the seeds that ran in both precisions."""
    rows, by = _rows(experiment, task), ["run", "Input", "Images", "Protocol", "Score", "Seeds"]
    rows = rows[rows["Method"] == method].sort_values("outdated", kind="stable")
    rows["run"] = list(map(str, rows[["identity", "steps", "trained on"]].itertuples(False)))
    fixed = [*by[:4], "seed"]
    rows = rows.drop_duplicates([*fixed, "precision"])
    if (rows := rows[rows.duplicated(fixed, keep=False)]).empty:
        return rows
    rows = rows.melt([*fixed, "precision"], rows.columns.intersection(names), "Score")
    rows = rows.dropna().assign(Seeds=lambda r: r.groupby(by[:5])["seed"].transform("nunique"))
    wide = rows.pivot_table("value", [*by, "seed"], "precision", sort=False).reset_index()
    return over_seeds(wide, by[1:], ["float32", "bfloat16"])


def reported(item: str) -> pd.DataFrame:
    """Figures that papers report for an item, one in each row. None was measured here."""
    rows = pd.read_csv(ROOT / "book/reported.csv", encoding="utf-8-sig", keep_default_na=False)
    return rows[rows["Item"] == item]


def reported_by_score(item: str) -> pd.DataFrame:
    """:func:`reported`, with a row for each method and dataset and a column for each score."""
    index = ["Method", "Dataset", "Protocol", "Source"]
    return reported(item).pivot_table("Value", index, "Score", sort=False).reset_index()


def reported_by_dataset(item: str, *scores: str) -> pd.DataFrame:
    """:func:`reported`, with a row for each method and a column for each dataset and score."""
    rows = reported(item)
    rows = rows[rows["Score"].isin(scores)]
    names = rows["Dataset"] + (" " + rows["Score"] if len(scores) > 1 else "")
    return rows.pivot_table("Value", "Method", names, sort=False).reset_index()
