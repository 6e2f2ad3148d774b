"""The protocols for scoring object discovery."""

from collections.abc import Mapping, Sequence

import numpy as np

from cwlib import metrics
from cwlib.datasets import Truth
from cwlib.errors import CwlibError
from cwlib.images import View

SIDE = 320
# Side of the centre window in native pixels; None is the image's whole short side.
WINDOWS = {"standard": None, "spot": None, "authors": 224}


def view(protocol: str, size: int = SIDE) -> View:
    """The part of an image that a protocol looks at."""
    if protocol not in WINDOWS:
        raise CwlibError(f"There is no protocol {protocol!r}; there are {', '.join(WINDOWS)}.")
    return View(size, window=WINDOWS[protocol])


def framed(full: Truth, protocol: str) -> Truth:
    """An image's labels, as a protocol reads them and in its window."""
    crop = view(protocol).labels
    if protocol == "spot":
        background = Truth(full.instances.clip(0), full.classes.clip(0), full.authors)
        full = full.with_crowds or background
    return Truth(crop(full.instances), crop(full.classes), crop(full.authors))


def score(known: Truth, labels: np.ndarray, protocol: str) -> dict[str, float]:
    """One image's scores in percent, and its mask count.

    With no true object, FG-ARI is 100 and the overlaps are NaN, which leaves them out of a mean.
    """
    scored = known.authors if protocol == "authors" else known.instances
    counts = metrics.contingency(scored, labels, ignored=True)
    table = counts[1:]
    if protocol == "authors":
        overlap = {"mBO": metrics.mbo(table)}
    else:
        by_class = metrics.contingency(known.classes, labels)
        overlap = {"mBO-i": metrics.mbo(table), "mBO-c": metrics.mbo(by_class)}
    scores = {"FG-ARI": metrics.fg_ari(table), **overlap}
    scores |= {"mIoU": metrics.miou(table), "ARI": metrics.ari(table)}
    masks = int(np.count_nonzero(counts.any(axis=0)))
    return {name: 100 * value for name, value in scores.items()} | {"masks": masks}


def summarise(table: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The mean of each score, over the images that have it."""
    columns = {name: np.array([row[name] for row in table]) for name in table[0]}
    return {k: float(np.nanmean(v)) for k, v in columns.items() if not np.isnan(v).all()}
