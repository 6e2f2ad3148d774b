"""``cwlib evaluate``: anyone's saved masks against anyone's truth."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from cwlib.datasets import Sample
from cwlib.datasets.instances import Entry
from cwlib.errors import CwlibError, expect
from cwlib.scoring import boxes, detection, discovery, files, salient

TASKS = "discovery", "saliency", "detection"
SALIENT_SETS = "ecssd", "duts", "dut-omron", "voc07", "voc12", "coco20k"
# Resamples of the images, for the intervals. One of AP costs far more than one of a mean.
DRAWS, AP_DRAWS = 1000, 200
# What one image gives: its prediction's scores, and those of a single segment.
Rows = tuple[Any, Any]


def evaluate(
    predictions: str | Path,
    truth: str | Path,
    task: str | None = None,
    protocol: str | None = None,
    data: str | Path | None = None,
) -> dict[str, Any]:
    """Score saved masks. :doc:`/book/command` gives the formats.

    Args:
        predictions: A folder of PNGs at the images' own sizes, or a COCO file.
        truth: A folder of PNGs, a COCO file, or a dataset such as ``"voc:val"``.
        task: ``"discovery"``, ``"saliency"`` or ``"detection"``. By default, detection for a COCO
            file with scores, saliency for a dataset of salient objects, and otherwise discovery.
        protocol: For discovery, ``"standard"`` (the default), ``"spot"`` or ``"authors"``.
        data: The root of the datasets.

    Returns:
        The ``task``, the ``protocol``, the counts of ``images`` and of ``masks`` an image, and
        each score in percent under its own name. ``"intervals"`` has each score's 95% bootstrap
        interval over the images, and ``"one segment"`` its value for a mask of the whole image.
    """
    for name, value in {"predictions": predictions, "truth": truth}.items():
        expect(name, value, str | os.PathLike, "a path")
    if task not in (None, *TASKS):
        raise CwlibError(f"There is no task {task!r}; there are {', '.join(TASKS)}.")
    if not (path := Path(predictions).expanduser()).exists():
        raise CwlibError(f"The predictions {path} are missing.")
    if not (samples := files.truth(truth, data, task)):
        raise CwlibError(f"{truth} has no image to score.")
    if not (samples[0].truth or samples[0].boxes):
        raise CwlibError(f"{truth} has no labels to score against.")
    found: Any
    if path.is_dir():
        found, ranked = files.matched(samples, files.pngs(path), path), False
    else:
        found = files.entries(path, samples)
        ranked = any("score" in each for entry in found for each in entry.annotations)
        ranked |= not any(entry.annotations for entry in found)
    dataset = str(truth).partition(":")[0] if ":" in str(truth) else ""
    task = task or (
        "detection" if ranked else "saliency" if dataset in SALIENT_SETS else "discovery"
    )
    if task == "detection" and not ranked:
        raise CwlibError(f"AP needs a COCO file with scores, which {path} is not.")
    fixed = {"saliency": "native", "detection": "class-agnostic"}.get(task)
    if fixed and protocol not in (None, fixed):
        raise CwlibError(f"{task} has only the {fixed} protocol, not {protocol!r}.")
    protocol = protocol or fixed or "standard"

    score: Callable[..., Rows] = _detection
    if task == "discovery":
        discovery.view(protocol)
        score = partial(_discovery, protocol=protocol)
    elif task == "saliency":
        grey = path.is_dir() and files.are_grey(found)
        score = partial(_saliency, grey=grey, boxed=dataset in SALIENT_SETS[3:])
    # pycocotools prints, and silencing it is not safe in threads.
    with ThreadPoolExecutor(1 if task == "detection" else min(4, os.cpu_count() or 1)) as pool:
        rows, baseline = zip(*pool.map(score, samples, found), strict=True)

    summary = detection.summariser if task == "detection" else _means
    once, scores = np.ones(len(rows), int), summary(rows)
    result = scores(once)
    if task == "detection":
        result["masks"] = detection.summarise(rows)["masks"]
    if (task == "detection" and not any(row["box"].objects for row in rows)) or (
        task == "discovery" and "mIoU" not in result
    ):
        raise CwlibError(
            f"{truth} has no object, since 0 is background and 255 is ignored. "
            "For masks in black and white, the task is saliency."
        )
    rng, even = np.random.default_rng(0), once / len(once)
    count = AP_DRAWS if task == "detection" else DRAWS
    draws = [scores(rng.multinomial(len(once), even)) for _ in range(count)]
    head = {
        "task": task,
        "protocol": protocol,
        "images": len(rows),
        "masks": result.pop("masks", 1),
    }
    spread = {name: [draw[name] for draw in draws if name in draw] for name in result}
    intervals = {name: np.percentile(each, [2.5, 97.5]).tolist() for name, each in spread.items()}
    single = summary(baseline)(once)
    return head | result | {"intervals": intervals, "one segment": {k: single[k] for k in result}}


def table(result: Mapping[str, Any]) -> str:
    """A result of :func:`evaluate`, as the command prints it."""
    title = "{task}, {protocol} protocol: {images:,} images, {masks:.1f} masks an image"
    lines = [
        title.format(**result),
        "",
        f"{'':15}{'Score':>6}{'95% interval':>16}{'One segment':>14}",
    ]
    for name, (low, high) in result["intervals"].items():
        interval, single = f"{low:.1f} to {high:.1f}", result["one segment"][name]
        lines.append(f"{name:15}{result[name]:6.1f}{interval:>16}{single:14.1f}")
    return "\n".join(lines)


def _means(rows: Sequence[Mapping[str, Any]]) -> Callable[[np.ndarray], dict[str, float]]:
    """A function from each image's count to the mean scores. Of a curve it takes the highest."""
    columns = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
    known = {
        k: (~np.isnan(v.reshape(len(v), -1)[:, 0]), np.nan_to_num(v)) for k, v in columns.items()
    }
    return lambda counts: {
        name: float(np.max(counts @ values) / total)
        for name, (present, values) in known.items()
        if (total := counts @ present)
    }


def _sized(found: np.ndarray | Entry, shape: tuple[int, ...], sample: Sample, source: Any) -> None:
    if found.shape != shape:
        name = source.source if isinstance(source, Entry) else source
        raise CwlibError(
            f"The prediction for {sample.name} in {name} is {found.shape[1]} x {found.shape[0]}, "
            f"and its truth is {shape[1]} x {shape[0]}."
        )


def _labels(source: Path | Entry) -> np.ndarray:
    """A PNG's labels, or an entry's masks painted from the lowest score to the highest."""
    if isinstance(source, Path):
        return files.small(files.values(source))
    labels = np.zeros(source.shape, np.int32, "F")
    rising = sorted(source.annotations, key=lambda each: source.score(each, 0))
    for number, annotation in enumerate(rising, 1):
        labels[rle.decode(source.mask(annotation)).view(bool)] = number
    return labels


def _discovery(sample: Sample, source: Path | Entry, protocol: str) -> Rows:
    if not sample.truth:
        raise CwlibError(f"{sample.name} has no masks to score discovery against.")
    full, labels = sample.truth(), _labels(source)
    _sized(labels, full.instances.shape, sample, source)
    known, labels = discovery.framed(full, protocol), discovery.view(protocol).labels(labels)
    rows = [discovery.score(known, each, protocol) for each in (labels, 0 * labels)]
    if full.classes is full.instances:  # The truth has no classes.
        rows[0].pop("mBO-c", None)
    return rows[0], rows[1]


def _saliency(sample: Sample, source: Path | Entry, grey: bool, boxed: bool) -> Rows:
    if grey and isinstance(source, Path):
        soft = files.shades(files.values(source))
    else:
        soft = _labels(source) > 0
    if sample.boxes and (boxed or not sample.truth):
        _sized(soft, files.shape(sample), sample, source)
        drawn = boxes.largest_box(soft > 0.5), (0, 0, soft.shape[1], len(soft))
        true = sample.boxes()
        hits = [100 * boxes.located(true, box) if len(true) else np.nan for box in drawn]
        return {"CorLoc": hits[0]}, {"CorLoc": hits[1]}
    known = sample.truth()  # type: ignore[misc]
    _sized(soft, known.instances.shape, sample, source)
    # In a COCO file, the ignored pixels are those where objects overlap.
    inside, counted = known.instances != 0, (known.instances >= 0) | bool(sample.entry)
    white = inside if sample.entry else known.authors > 0

    def row(mask: np.ndarray) -> dict[str, Any]:
        scores = salient.score(inside[counted][None], mask[None])
        scores |= {"maxF": scores["F"], "IoU (authors)": salient.authors_iou(white[counted], mask)}
        names = "IoU", "IoU (authors)", "Acc", "Dice", "MAE", "maxF", "maxF (authors)"
        return {name: 100 * scores[name] for name in names}

    return row(soft[counted]), row(np.ones(counted.sum(), np.float32))


def _detection(sample: Sample, entry: Entry) -> Rows:
    _sized(entry, files.shape(sample), sample, entry)
    found = [{"score": entry.score(each), "bbox": entry.box(each)} for each in entry.annotations]
    if sample.truth and any(each.get("segmentation") for each in entry.annotations):
        for each, annotation in zip(found, entry.annotations, strict=True):
            each["segmentation"] = entry.mask(annotation)
    whole = {"score": 1, "bbox": [0, 0, *entry.shape[::-1]]}
    whole["segmentation"] = entry.mask(
        {"segmentation": {"size": entry.shape, "counts": [0, np.prod(entry.shape)]}}
    )
    return detection.score(sample, found), detection.score(sample, [whole])
