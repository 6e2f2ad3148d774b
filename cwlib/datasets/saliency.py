"""The salient object sets: DUTS (Wang et al., 2017), ECSSD (Shi et al., 2016) and DUT-OMRON."""

from functools import partial
from pathlib import Path

import numpy as np

from cwlib.datasets.sample import Sample, Truth, data_root, pick, require
from cwlib.images import load_image


def duts(split: str, root: str | Path | None = None) -> list[Sample]:
    """DUTS-TR (``train``) or DUTS-TE (``test``)."""
    name = pick("duts", split, {"train": "DUTS-TR", "test": "DUTS-TE"})
    return _pairs("duts", root, f"{name}/{name}-Image", f"{name}/{name}-Mask")


def ecssd(split: str = "test", root: str | Path | None = None) -> list[Sample]:
    """ECSSD, which is one ``test`` split."""
    name = pick("ecssd", split, {"test": "ECSSD"})
    return _pairs("ecssd", root, f"{name}/images", f"{name}/ground_truth_mask")


def dut_omron(split: str = "test", root: str | Path | None = None) -> list[Sample]:
    """DUT-OMRON, which is one ``test`` split."""
    name = pick("dut-omron", split, {"test": "DUT-OMRON"})
    return _pairs("dut-omron", root, f"{name}/DUT-OMRON-image", f"{name}/pixelwiseGT-new-PNG")


def _pairs(dataset: str, root: str | Path | None, images: str, masks: str) -> list[Sample]:
    base, layout = data_root(root), f"{images}/<stem>.jpg and {masks}/<stem>.png"
    # Old copies of DUTS have stray masks among the images.
    files = sorted(require(base / images, dataset, layout).glob("[!.]*.jpg"))
    return [
        Sample(file.stem, file, partial(binary, base / masks / f"{file.stem}.png"), upright=False)
        for file in files
    ]


def binary(path: Path) -> Truth:
    """A grey or RGB mask, cut at one half. The authors' code counts only pure white."""
    grey = np.array(load_image(path, upright=False).convert("L"))
    inside = (grey > 127).astype(np.int32)
    return Truth(inside, inside, (grey == 255).astype(np.int32))
