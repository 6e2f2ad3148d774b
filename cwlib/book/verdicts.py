"""Sets each claim of the papers beside the records, and gives a verdict by a fixed rule."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from cwlib.book import results
from cwlib.settings import Settings

TOLERANCE = 2.0
# The number of images in each full test set. Sets whose size we could not confirm take any.
FULL = {"VOC": 1_449, "COCO": 5_000, "COCO-Stuff-27": 2_175, "COCO-Stuff-3": 1_432}
FULL |= {"MOVi-C": 6_000, "MOVi-E": 6_000, "ClevrTex": 5_000, "Birds": 1_000, "Flowers": 1_020}
FULL |= {"ECSSD": 1_000}


@dataclass(frozen=True)
class Outcome:
    """What was claimed, what was measured and on what, and the verdict."""

    claimed: str
    measured: str
    verdict: str


def judge(
    item: str, rows: pd.DataFrame, score: str, shown: str, steps: int, protocol: str | None = None
) -> Outcome:
    """Compare an item of ``reported.csv`` with the rows that measure it.

    A row is at full size if it has the paper's backbone, at least ``steps`` steps, the whole
    test set and the paper's protocol. If any is, the item is *reproduced* when all such rows are
    within ``TOLERANCE`` of their claims, and otherwise *differs*. With other rows alone it is
    *stand-in only*, and with none *not run*.

    Args:
        item: Its name in ``reported.csv``.
        rows: From :func:`cwlib.book.results.scores`, with ``Method`` as that file has it.
        score: The column to compare.
        shown: The methods whose figures go in the text, separated by semicolons.
        steps: The fewest that count as the paper's budget.
        protocol: The paper's, for the datasets that have two.
    """
    claims = results.reported(item).query("Score == @score")
    names = shown.split("; ")
    stated = claims[claims["Method"].isin(names)].groupby("Dataset", sort=False)
    claimed = f"{score}. " + " ".join(f"{d}: {_list(part, 'Value', names)}." for d, part in stated)
    rows = rows[rows[score].notna()] if score in rows else rows[:0]
    if rows.empty:
        return Outcome(claimed, "Nothing.", "not run")

    two = rows["dataset"].isin(["VOC", "COCO"]) & (protocol is not None)
    full = rows[
        (rows["backbone"] == Settings().backbone)
        & (rows["steps"] >= steps)
        & (rows["tested on"] >= rows["dataset"].map(FULL).fillna(0))
        & (~two | (rows["Protocol"] == protocol))
    ]
    means = full.groupby(["Method", "dataset"])[score].mean()
    gaps = (
        means - claims.set_index(["Method", "Dataset"])["Value"].rename_axis(means.index.names)
    ).dropna()
    verdict = "reproduced" if (gaps.abs() <= TOLERANCE).all() else "differs"
    best = full if len(gaps) else rows
    best = best[best["Method"].isin(names)] if best["Method"].isin(names).any() else best
    # A mean over runs of several lengths would describe none of them.
    longest = best.groupby(["Images", "Protocol", "Method"])["views seen"].transform("max")
    settings = ["Images", "Protocol", "Input", "Budget"]
    sentences = [
        "{}, {} protocol, {}, {}: {}.".format(*setting, _list(part, score, names))
        for setting, part in best[best["views seen"] == longest].groupby(settings, sort=False)
    ]
    return Outcome(claimed, " ".join(sentences), verdict if len(gaps) else "stand-in only")


def timed(claim: str, group: str, task: str, holds: Callable[[pd.DataFrame], bool]) -> Outcome:
    """Judge a claim about speed, which only a GPU can settle, on the benchmark's best machine."""
    rows = results.timings(group)
    machine = rows.iloc[-1]
    rows = rows[rows["Hardware"] == machine["Hardware"]].drop_duplicates("name", keep="last")
    rates = (rows := rows.set_index("name"))[task].rename(results.METHODS)
    text = ", ".join(f"{name} {rate:,.1f}" for name, rate in rates.items())
    verdict = ("reproduced" if holds(rows) else "differs") if machine["GPU"] else "stand-in only"
    return Outcome(claim, f"On {machine['Hardware']}, images a second in {task}: {text}.", verdict)


def _list(rows: pd.DataFrame, column: str, order: list[str]) -> str:
    means = rows.groupby("Method")[column].mean()
    names = sorted(means.index, key=lambda name: [*order, name].index(name))
    labels = {name: "" if order == [name] else f"{name} " for name in names}
    return ", ".join(f"{labels[name]}{means[name]:.1f}" for name in names)
