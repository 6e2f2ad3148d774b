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
from myst_nb import glue
from PIL import Image
from torch import Tensor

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

    def cell(value: Any) -> str:
        if pd.isna(value):
            return "\N{EN DASH}"
        if isinstance(value, float):
            return f"{value:.{decimals}f}"
        return "".join(
            f"\\{c}" if c in "\\|*_`<>[]{}$&" else c for c in str(value).replace("\n", " ")
        )

    lines = [map(cell, frame.columns), ["---"] * frame.shape[1]]
    lines += [map(cell, row) for row in frame.itertuples(index=False)]
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    glue(name, display.Markdown(text), display=False)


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
