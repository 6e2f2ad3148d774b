"""One style for the book's figures, and glue that hands figures, tables and numbers to its text."""

import base64
import html
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from IPython import display
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from myst_nb import glue
from PIL import Image
from torch import Tensor

from cwlib.book import results

WIDTH = 7.2  # inches, the page's text column
sns.set_theme(
    style="ticks",
    palette="colorblind",
    rc={"axes.spines.top": False, "axes.spines.right": False, "image.cmap": "magma"},
)


def chart(height: float = 3.0, **options: Any) -> tuple[Figure, Any]:
    """``plt.subplots``, at the width of the page."""
    return plt.subplots(figsize=(WIDTH, height), layout="constrained", **options)


def gallery(
    rows: Sequence[Sequence[Any]], titles: Sequence[str] = (), labels: Sequence[str] = ()
) -> Figure:
    """A grid of images and heat maps, with ``titles`` over its columns and ``labels`` beside rows.

    Heat maps run from 0 (black) to 1 (light).
    """
    shapes = [np.shape(row[0]) for row in rows]
    heights = [shape[0] / shape[1] for shape in shapes]
    height = sum(heights) * (WIDTH - 0.3 * bool(labels)) / len(rows[0]) + 0.3 * bool(titles)
    layout = {"nrows": len(rows), "ncols": len(rows[0]), "height_ratios": heights}
    fig, axes = chart(height, squeeze=False, **layout)
    for axis in axes.flat:
        axis.set(xticks=[], yticks=[], frame_on=False)
    for row, line in zip(rows, axes, strict=True):
        for picture, axis in zip(row, line, strict=False):
            axis.imshow(picture.cpu() if isinstance(picture, Tensor) else picture, vmin=0, vmax=1)
    for title, axis in zip(titles, axes[0], strict=False):
        axis.set_title(title, fontsize=10)
    for label, axis in zip(labels, axes[:, 0], strict=False):
        axis.set_ylabel(label, fontsize=10)
    return fig


def claim(table: pd.DataFrame, unit: str) -> Figure:
    """Each method's ``reported`` figure in one panel, and its ``measured`` one in another."""
    fig, axes = chart(0.3 * len(table) + 0.9, ncols=2, sharey=True)
    colours = ["C0", *["0.6"] * (len(table) - 1)]
    for axis, column in zip(axes, ["reported", "measured"], strict=True):
        values, spread = table[column], table.get("spread", 0 * table[column]).fillna(0)
        style: dict[str, Any] = {"color": "white", "edgecolor": colours, "hatch": "///"}
        if column == "measured":
            style = {"color": colours, "xerr": spread}
        bars = axis.barh(table.index, values.fillna(0), **style)
        absent = "no figure" if column == "reported" else "not measured"
        axis.bar_label(bars, values.map("{:,.1f}".format).replace("nan", absent), padding=3)
        # Scores share a scale. Speeds come from different machines, and do not.
        most = table[["reported", "measured"]].max(axis=None) if "spread" in table else values.max()
        axis.set(xlabel=unit, xticks=[], xlim=(0, 1.3 * most), title=column.title())
    axes[0].invert_yaxis()
    return fig


def flow(rows: Mapping[str, Sequence[str]]) -> Figure:
    """Labelled chains of boxes. A leading ``*`` is trained, ``#`` is frozen and ``=`` a loss."""
    styles = {"*": ("#f6d9a8", "Trained"), "#": ("#c5def0", "Frozen"), "=": ("#c3e6d5", "Loss")}
    fig, axis = chart(0.85 * len(rows) + 0.3)
    for y, (label, boxes) in enumerate(rows.items()):
        axis.text(-0.46, y - 0.36, label, fontsize=10, weight="bold")
        for x, text in enumerate(boxes):
            colour = styles.get(text[0], ("white",))[0]
            axis.add_patch(Rectangle((x - 0.43, y - 0.27), 0.86, 0.54, fc=colour, ec="0.3"))
            axis.text(x, y, text.lstrip("*#="), ha="center", va="center", fontsize=9)
            if x:
                arrow = {"arrowstyle": "->", "color": "0.2", "shrinkA": 0, "shrinkB": 0}
                axis.annotate("", (x - 0.43, y), (x - 0.57, y), arrowprops=arrow)
    axis.set(xlim=(-0.5, max(map(len, rows.values())) - 0.5), ylim=(len(rows) - 0.65, -0.55))
    axis.axis("off")
    used = {text[0] for boxes in rows.values() for text in boxes}
    keys = [Patch(fc=c, ec="0.3", label=n) for mark, (c, n) in styles.items() if mark in used]
    fig.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return fig


def mark_starts(fig: Figure, starts: Sequence[tuple[int, int]], patch: int) -> None:
    """Dot one (row, column) of ``patch`` pixels on the first picture of each row of a gallery."""
    for axis, (row, column) in zip(fig.axes[:: len(fig.axes) // len(starts)], starts, strict=True):
        x, y = patch * (column + 0.5), patch * (row + 0.5)
        axis.plot(x, y, "o", color="tab:cyan", mec="black", ms=9)


def figure(name: str, fig: Figure) -> None:
    """Glue a figure: as JPEG if it holds pictures, which keeps the stored notebooks small."""
    kind = "jpeg" if any(axis.images for axis in fig.axes) else "png"
    fig.savefig(buffer := io.BytesIO(), format=kind, dpi=150)
    plt.close(fig)
    glue(name, display.Image(buffer.getvalue(), format=kind), display=False)


def table(name: str, frame: pd.DataFrame, decimals: int = 1) -> None:
    """Glue a table as Markdown. Missing values become dashes, and text stays text."""
    glue(name, display.Markdown(_markdown(frame, decimals)), display=False)


def measured(name: str, rows: pd.DataFrame, by: Sequence[str], columns: Sequence[str]) -> None:
    """Glue :func:`cwlib.book.results.scores` as one captioned table for each setting on record.

    The input, budget and changes go in the caption if all trained rows share them, and otherwise
    in columns. Rows that needed no training join each table of their images.
    """
    blocks = []
    for (images, protocol), both in rows.groupby(["Images", "Protocol"], sort=False):
        fixed = both["Budget"].isna()
        groups = list(both[~fixed].groupby(["trained on", "GPU"], sort=False))
        for (count, gpu), trained in groups or [((0, ""), both)]:
            part = pd.concat([trained, both[fixed]]) if groups else both.copy()
            part["Seeds"] = part.groupby(["run", *by])["seed"].transform("nunique")
            trained = part[: len(trained)]
            kinds = {"Input": part, "Budget": trained, "Changes": trained, "Seeds": trained}
            varied = [c for c, among in kinds.items() if among[c].nunique(dropna=False) > 1]
            shared = {c: trained[c].iloc[0] for c in kinds if c not in varied}
            spread = f"mean and standard deviation of {shared.get('Seeds', 'the')} seeds"
            spread = "one seed" + " a row" * ("Seed" in by) if part["Seeds"].max() == 1 else spread
            facts = [f"{images}, {protocol} protocol", *map(shared.get, ("Input", "Budget"))]
            facts += [count and f"{count:,} training images", shared.get("Changes")]
            facts += [count and spread, gpu]
            caption = "; ".join(fact for fact in facts if fact and not pd.isna(fact))
            present = [name for name in columns if name in part and part[name].notna().any()]
            frame = results.over_seeds(part, [*by, *varied], present)
            frame = frame[[*frame.columns.drop(varied), *varied]]
            blocks.append(
                f":::{{table}} **Measured** on {plain(caption)}.\n{_markdown(frame)}\n:::"
            )
    glue(name, display.Markdown("\n\n".join(blocks)), display=False)


def timed(name: str, rows: pd.DataFrame, caption: str, decimals: int = 1) -> None:
    """Glue :func:`cwlib.book.results.timings` as a tab for each machine, the last first."""
    tabs = [
        f"::::{{tab-item}} {plain(machine)}\n:sync: {machine}\n\n"
        f":::{{table}} **Measured**. {caption}\n"
        f"{_markdown(part.drop(columns='Hardware'), decimals)}\n:::\n::::"
        for machine, part in rows.groupby("Hardware", sort=False)
    ]
    text = "\n".join([":::::{tab-set}", *reversed(tabs), ":::::"])
    glue(name, display.Markdown(text), display=False)


class Markup(str):
    """A cell that is already Markdown."""


def passage(name: str, markdown: str) -> None:
    """Glue a passage that depends on the records."""
    glue(name, display.Markdown(markdown), display=False)


def plain(value: Any, decimals: int = 1) -> str:
    """A value as Markdown that shows it as it is."""
    if isinstance(value, Markup):
        return value
    if pd.isna(value):
        return "\N{EN DASH}"
    if isinstance(value, float):
        return f"{value:,.{decimals}f}"
    return "".join(f"\\{c}" if c in "\\|*_`<>[]{}$&" else c for c in str(value).replace("\n", " "))


def _markdown(frame: pd.DataFrame, decimals: int = 1) -> str:
    lines = [frame.columns, ["---"] * frame.shape[1], *frame.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(plain(cell, decimals) for cell in line)} |" for line in lines)


def numbers(**values: float | str) -> None:
    """Glue values for ``{glue:text}``, with floats at one decimal."""
    for name, value in values.items():
        glue(name, f"{value:.1f}" if isinstance(value, float) else str(value), display=False)


def walk_figure(
    name: str,
    photos: Mapping[str, tuple[Image.Image, Tensor]],
    temperature: float,
    threshold: float | None = None,
) -> None:
    """Glue the figure that ``walk.js`` animates: the walk, or with a ``threshold`` its target.

    Args:
        name: The glue key.
        photos: By caption, an image and the (K, h, w) cosines between its slots and patches. For
            the target, the (N, h, w) cosines between its patches.
        temperature: Where that slider starts.
        threshold: Where that slider starts.
    """
    entries = []
    for caption, (image, cosines) in photos.items():
        levels = (127 * cosines).round().cpu().numpy().astype(np.int8)
        entry = {"caption": caption, "source": _inline(image), "shape": levels.shape}
        entries.append(entry | {"cosines": base64.b64encode(levels.tobytes()).decode()})
    _live(name, "walk", {"photos": entries, "temperature": temperature, "threshold": threshold})


def film(name: str, frames: Mapping[int, Image.Image], alt: str) -> None:
    """Glue pictures by training step, with a slider that moves through them."""
    _live(name, "film", {"alt": alt, "frames": [(n, _inline(f)) for n, f in frames.items()]})


def _inline(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _live(name: str, kind: str, content: Mapping[str, Any]) -> None:
    element = f'<div class="{kind}" data-{kind}="{html.escape(json.dumps(content))}"></div>'
    glue(name, display.HTML(element), display=False)
