"""What chapters show. Each is an ordinary output, so Jupyter and the book draw the same."""

import base64
import hashlib
import html
import inspect
import io
import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from IPython import display
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from cwlib.book import results

# In inches. A phone shows 10 points at 9 pixels or more, and a tap enlarges the figure.
WIDTH = 5.2
sns.set_theme(
    context="paper",
    font_scale=1.1,
    style="ticks",
    palette="colorblind",
    rc={"axes.spines.top": False, "axes.spines.right": False, "image.cmap": "magma"},
)


def chart(height: float = 2.4, **options: Any) -> tuple[Figure, Any]:
    """A figure at the width of the page, and its ``subplots``."""
    fig = Figure((WIDTH, height), layout="constrained")
    return fig, fig.subplots(**options)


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
    fig.set_layout_engine("constrained", w_pad=0.02, h_pad=0.02, wspace=0, hspace=0)
    return fig


def claim(table: pd.DataFrame, unit: str) -> Figure:
    """Each method's ``reported`` figure in one panel, and its ``measured`` one in another."""
    fig, axes = chart(0.27 * len(table) + 0.7, ncols=2, sharey=True)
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
        axis.set(xlabel=unit, xticks=[], xlim=(0, 1.45 * most), title=column.title())
    axes[0].invert_yaxis()
    return fig


def flow(rows: Mapping[str, Sequence[str]], caption: str) -> None:
    """Labelled chains of boxes. A leading ``*`` is trained, ``#`` is frozen and ``=`` a loss."""
    styles = {"*": ("#f6d9a8", "Trained"), "#": ("#c5def0", "Frozen"), "=": ("#c3e6d5", "Loss")}

    def box(text: str) -> str:
        colour = styles.get(text[0], ("white",))[0]
        style = f"background: {colour}; color: black; border: 1px solid grey; padding: 0.2em 0.5em"
        return f'<span style="{style}; display: inline-block">{text.lstrip("*#=")}</span>'

    lines = [f"<b>{label}</b><br>{' → '.join(map(box, boxes))}" for label, boxes in rows.items()]
    used = {text[0] for boxes in rows.values() for text in boxes}
    keys = [box(mark + name) for mark, (_, name) in styles.items() if mark in used]
    lines += [f"<small>Key: {' '.join(keys)}</small>"] * bool(keys)
    say(f'<div class="flow"><p>{"</p><p>".join(lines)}</p></div>\n\n{_caption(caption)}')


def mark_starts(fig: Figure, starts: Sequence[tuple[int, int]], patch: int) -> None:
    """Dot one (row, column) of ``patch`` pixels on the first picture of each row of a gallery."""
    for axis, (row, column) in zip(fig.axes[:: len(fig.axes) // len(starts)], starts, strict=True):
        x, y = patch * (column + 0.5), patch * (row + 0.5)
        axis.plot(x, y, "o", color="tab:cyan", mec="black", ms=9)


def say(markdown: str) -> None:
    """Text that depends on what was computed."""
    display.display(display.Markdown(markdown))


def source(function: Any) -> None:
    """The library's own code."""
    say(f"```python\n{textwrap.dedent(inspect.getsource(function))}```")


def figure(fig: Figure, alt: str, caption: str = "") -> None:
    """A figure: as JPEG if it holds pictures, which keeps the stored notebooks small."""
    kind = "jpeg" if any(axis.images for axis in fig.axes) else "png"
    fig.savefig(buffer := io.BytesIO(), format=kind, dpi=220)
    display.display(display.Image(buffer.getvalue(), format=kind, alt=alt, width=640))
    if caption:
        say(_caption(caption))


def table(frame: pd.DataFrame, caption: str = "", decimals: int = 1) -> None:
    """A table. Missing values become dashes, and text stays text."""
    say(_captioned(frame, caption, decimals))


def measured(rows: pd.DataFrame, by: Sequence[str], columns: Sequence[str]) -> None:
    """:func:`cwlib.book.results.scores` as one captioned table for each setting on record.

    The input, budget and changes go in the caption if all trained rows share them, and otherwise
    in numbered notes. Rows that needed no training join each table of their images.
    """
    for (images, protocol), both in rows.groupby(["Images", "Protocol"], sort=False):
        fixed = both["Budget"].isna()
        images_seen = both["trained on"].map(" on {:,} images".format)
        both["Budget"] = (both["Budget"].astype(str) + images_seen).mask(fixed)
        groups = list(both[~fixed].groupby("GPU", sort=False))
        for gpu, trained in groups or [("", both)]:
            part = pd.concat([trained, both[fixed]]) if groups else both
            part["Seeds"] = part.groupby(["run", *by])["seed"].transform("nunique")
            trained = part[: len(trained)]
            kinds = {"Input": part, "Budget": trained, "Changes": trained, "Seeds": trained}
            varied = [c for c, among in kinds.items() if among[c].nunique(dropna=False) > 1]
            shared = {c: trained[c].iloc[0] for c in kinds if c not in varied}
            spread = f"mean and standard deviation of {shared.get('Seeds', 'the')} seeds"
            spread = "one seed" + " a row" * ("Seed" in by) if part["Seeds"].max() == 1 else spread
            facts = [f"{images}, {protocol} protocol", *map(shared.get, ("Input", "Budget"))]
            facts += [shared.get("Changes"), groups and spread, gpu]
            caption = "; ".join(fact for fact in facts if fact and not pd.isna(fact))
            present = [name for name in columns if name in part and part[name].notna().any()]
            frame = results.over_seeds(part, [*by, *varied], present)
            noted(frame, varied, f"**Measured** on {plain(caption)}.")


def noted(frame: pd.DataFrame, details: list[str], caption: str) -> None:
    """A table whose ``details`` become notes below it, since a phone has no room for them."""
    if "Seeds" in details:
        frame["Seeds"] = [f"{count} seed{'s' * (count > 1)}" for count in frame["Seeds"]]
    texts = ["; ".join(row.dropna()) for _, row in frame[details].iterrows()]
    # Brackets, since a bare mark after a name such as "Temperature 0.3" reads as a power.
    notes = {text: f"<sup>({n})</sup>" for n, text in enumerate(dict.fromkeys(texts), 1) if text}
    names = zip(frame.iloc[:, 0], texts, strict=True)
    frame[frame.columns[0]] = [Markup(plain(name) + notes.get(text, "")) for name, text in names]
    table(frame.drop(columns=details), caption)
    if notes:
        say(_caption("<br>".join(f"{mark} {plain(text)}" for text, mark in notes.items())))


def timed(rows: pd.DataFrame, caption: str, decimals: int = 1) -> None:
    """:func:`cwlib.book.results.timings` as a tab for each machine, the last first.

    The tabs are sphinx-design's. Jupyter lacks their style, and shows one below another.
    """
    group, tabs = hashlib.sha256(caption.encode()).hexdigest()[:8], list[str]()
    for machine, part in reversed(list(rows.groupby("Hardware", sort=False))):
        name, label = f"{group}-{len(tabs)}", html.escape(str(machine))
        tabs.append(
            f'<input type="radio" name="{group}" id="{name}"{" checked" * (not tabs)}>'
            f'<label class="sd-tab-label" for="{name}" data-sync-group="tab" '
            f'data-sync-id="{label}">{label}</label><div class="sd-tab-content">\n\n'
            f"{_captioned(part.drop(columns='Hardware'), f'**Measured**. {caption}', decimals)}"
            "\n\n</div>"
        )
    say(f'<div class="sd-tab-set">{"".join(tabs)}</div>')


class Markup(str):
    """A cell that is already Markdown."""


def plain(value: Any, decimals: int = 1) -> str:
    """A value as Markdown that shows it as it is."""
    if isinstance(value, Markup):
        return value
    if pd.isna(value):
        return "\N{EN DASH}"
    if isinstance(value, float):
        return f"{value:,.{decimals}f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "".join(f"\\{c}" if c in "\\|*_`<>[]{}$&" else c for c in str(value).replace("\n", " "))


def markdown(frame: pd.DataFrame, decimals: int = 1) -> str:
    """A table as Markdown."""
    lines = [frame.columns, ["---"] * frame.shape[1], *frame.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(plain(cell, decimals) for cell in line)} |" for line in lines)


def _captioned(frame: pd.DataFrame, caption: str, decimals: int) -> str:
    # The caption is outside the table, so that it stays in view when that scrolls.
    return f"{_caption(caption)}\n\n" * bool(caption) + markdown(frame, decimals)


def _caption(text: str) -> str:
    return f'<div class="legend">\n\n{text}\n\n</div>'


def walk_figure(
    photos: Mapping[str, tuple[Image.Image, Tensor]],
    still: Tensor,
    caption: str,
    temperature: float,
    threshold: float | None = None,
) -> None:
    """The figure that ``walk.js`` animates: the walk, or with a ``threshold`` its target.

    Args:
        photos: By name, an image and the (K, h, w) cosines between its slots and patches. For
            the target, the (N, h, w) cosines between its patches.
        still: (h, w) chances on the first image, which are shown where there is no script.
        caption: Markdown.
        temperature: Where that slider starts.
        threshold: Where that slider starts.
    """
    entries = []
    for name, (image, cosines) in photos.items():
        levels = (127 * cosines).round().cpu().numpy().astype(np.int8)
        entry = {"caption": name, "source": _inline(image), "shape": levels.shape}
        entries.append(entry | {"cosines": base64.b64encode(levels.tobytes()).decode()})
    first = next(iter(photos.values()))[0]
    light = Image.fromarray((55 + 200 * still / still.max()).byte().cpu().numpy())
    shaded = Image.composite(first, Image.new("RGB", first.size), light.resize(first.size))
    content = {"photos": entries, "temperature": temperature, "threshold": threshold}
    _live("walk", content, shaded, "A photograph, bright where a walk lands", caption)


def film(frames: Mapping[int, Image.Image], alt: str, caption: str) -> None:
    """Pictures by training step, with a slider that moves through them."""
    content = {"alt": alt, "frames": [(n, _inline(f)) for n, f in frames.items()]}
    _live("film", content, frames[max(frames)], alt, caption)


def _inline(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _live(kind: str, content: Any, still: Image.Image, alt: str, caption: str) -> None:
    inside = f'<img src="{_inline(still)}" alt="{alt}"><p>This figure moves in the built book.</p>'
    data = html.escape(json.dumps(content))
    display.display(display.HTML(f'<div class="{kind}" data-{kind}="{data}">{inside}</div>'))
    say(_caption(caption))
