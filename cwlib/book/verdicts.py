"""Sets each claim of the papers beside the records, and gives a verdict by a fixed rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cwlib.book import results

TOLERANCE = 2.0
# The number of images in each full set. Sets whose size we could not confirm take any.
TESTED = {"VOC": 1_449, "COCO": 5_000, "COCO-Stuff-27": 2_175, "COCO-Stuff-3": 1_432}
TESTED |= {"MOVi-C": 6_000, "MOVi-E": 6_000, "ClevrTex": 5_000, "Birds": 1_000, "Flowers": 1_020}
TESTED |= {"ECSSD": 1_000, "DUTS-TE": 5_019}
TRAINED = {"VOC": 10_582, "COCO": 118_287, "ECSSD": 10_553, "DUTS-TE": 10_553}


@dataclass(frozen=True)
class Outcome:
    """What became of one claim.

    Attributes:
        verdict: By the rule of :func:`judge`.
        measured: The first method's score, with its spread.
        reported: The claimed one.
        setting: The data, backbone, budget and protocol of ``measured``.
        order: Whether the methods came in the claimed order.
        table: Each method's ``reported``, ``measured`` and ``spread``.
    """

    verdict: str
    measured: str = ""
    reported: str = ""
    setting: str = ""
    order: str = ""
    table: pd.DataFrame | None = None


def judge(
    item: str,
    dataset: str,
    score: str,
    methods: Sequence[str],
    rows: pd.DataFrame,
    own: pd.DataFrame,
    steps: int,
) -> Outcome:
    """Compare some methods' figures in ``reported.csv`` with the one run of each that counts.

    A run is at full size if it changed nothing in its recipe, and had at least ``steps`` steps and
    the whole training and test sets. If the first method has one, the longest counts, and the item
    is *reproduced* when each method that has one is within ``TOLERANCE`` of its claim, and
    otherwise *differs*. With the book's own runs alone it is *stand-in only*, and with none
    *not run*. Of each other method, a run with the first one's input and budget is preferred.

    Args:
        item: Its name in ``reported.csv``.
        dataset: Likewise.
        score: Likewise, and the column to compare.
        methods: The paper's own, and then those that it is said to lead.
        rows: All :func:`~cwlib.book.results.scores` under the paper's protocol, with ``Method``
            as that file has it.
        own: The same, for the book's runs on this dataset or on its stand-in.
        steps: The fewest that count as the paper's budget.
    """
    claims = results.reported(item)
    claims = claims[(claims["Score"] == score) & (claims["Dataset"] == dataset)]
    claimed = claims.set_index("Method")["Value"].reindex(methods)
    reported = "" if claimed.isna().iloc[0] else f"{claimed.iloc[0]:.1f}"
    full = rows[
        rows["faithful"]
        & ~rows["outdated"]
        & (rows["dataset"] == dataset)
        & (rows["tested on"] >= TESTED.get(dataset, 0))
        & (
            ((rows["steps"] >= steps) & (rows["trained on"] >= TRAINED.get(dataset, 0)))
            | rows["Budget"].isna()
        )
    ]
    at_full_size = full["Method"].eq(methods[0]).any()
    chosen = full if at_full_size else own
    if not chosen["Method"].eq(methods[0]).any():
        return Outcome("not run", reported=reported)

    # A mean over runs of several lengths or settings would describe none of them.
    chosen = chosen[chosen["Method"].isin(methods)].sort_values(["steps", "run", "test"])
    # A rival's longer run would stand under the first method's setting.
    lead = chosen.loc[chosen["Method"] == methods[0], ["Input", "Budget"]].iloc[-1]
    alike = chosen[lead.index].eq(lead).sum(axis=1)
    chosen = chosen.assign(alike=alike).sort_values("alike", kind="stable")
    last = chosen.groupby("Method")[["run", "test"]].transform("last")
    chosen = chosen[chosen[["run", "test"]].eq(last).all(axis=1)]
    table = chosen.groupby("Method")[score].agg(measured="mean", spread="std")
    table = table.reindex(methods).assign(reported=claimed)
    gaps = (table["measured"] - table["reported"]).abs().dropna()
    verdict = "reproduced" if (gaps <= TOLERANCE).all() else "differs"
    first = chosen[chosen["Method"] == methods[0]]
    seeds = f"{len(first)} seed{'s' * (len(first) > 1)}"
    ranking = order(table["measured"], claimed) if len(methods) > 1 else ""
    leads = (table["measured"].iloc[0] - table["measured"].iloc[1:]).abs()
    if close := [name for name, lead in leads.items() if lead < table["spread"].iloc[0]]:
        ranking += f"; seeds vary by more than the gap to {', '.join(map(str, close))}"
    return Outcome(
        verdict if at_full_size else "stand-in only",
        results.summary(first[score]) or "",
        reported,
        "{Images}, {Input}, {Budget}, ".format(**first.iloc[0]) + seeds,
        ranking,
        table,
    )


def timed(
    group: str,
    column: str,
    methods: Sequence[str],
    least: bool = False,
    reported: pd.Series | None = None,
) -> Outcome:
    """Judge a claim that the first method has the most, or ``least``, in a benchmark's column.

    The benchmark's best machine counts, and only a GPU can settle the claim.
    """
    rows = results.timings(group)
    machine = rows.iloc[-1]
    rows = rows[rows["Hardware"] == machine["Hardware"]].drop_duplicates("name", keep="last")
    values = rows.set_index("name")[column].rename(results.METHODS).reindex(methods)
    text = order(values, reported, least)
    verdict = "reproduced" if text.startswith("held") else "differs"
    return Outcome(
        verdict if machine["GPU"] else "stand-in only",
        f"{values.iloc[0]:,.1f}",
        setting=machine["Hardware"],
        order=text,
        table=values.to_frame("measured").assign(reported=reported),
    )


def order(measured: pd.Series, reported: pd.Series | None = None, least: bool = False) -> str:
    """Whether the first method leads the others that were measured, and who does if not.

    A lead holds only in part if the others do not follow in their ``reported`` order.
    """
    others = measured.iloc[1:].dropna().sort_values(ascending=least)
    if others.empty:
        return "is untested"
    missing = measured.index[measured.isna()]
    absent = missing[0] if len(missing) == 1 else f"{len(missing)} others"
    note = f"; {absent} not measured" if len(missing) else ""
    ahead = others[others <= measured.iloc[0] if least else others >= measured.iloc[0]]
    if len(ahead):
        return f"did not hold, behind {_list(ahead)}{note}"
    claimed = others if reported is None else reported.reindex(others.index).dropna()
    if claimed.is_monotonic_increasing if least else claimed.is_monotonic_decreasing:
        return f"held, ahead of {_list(others[:1])}{note}"
    return f"held for the lead only, ahead of {_list(others)}{note}"


def _list(values: pd.Series) -> str:
    return ", ".join(f"{name} ({value:,.1f})" for name, value in values.items())
