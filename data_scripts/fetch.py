"""Download, verify and unpack a dataset: ``python data_scripts/fetch.py voc``."""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import pooch

from cwlib.datasets import data_root


class Download(NamedTuple):
    url: str
    sha256: str
    result: str  # The file or folder that it provides, below the data root.
    unpack_in: str | None = None  # Where an archive's own paths start; None for a plain file.


COCO = "http://images.cocodataset.org"
DATASETS = {
    "voc": [
        Download(
            "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar",
            "e14f763270cf193d0b5f74b169f44157a4b0c6efa708f4dd0ff78ee691763bcb",
            "VOCdevkit/VOC2012",
            unpack_in=".",
        ),
        Download(
            "https://raw.githubusercontent.com/gkakogeorgiou/spot/HEAD/trainaug.txt",
            "855dff350b7f447bf43cb98ea626a32e0d0b3b7c5786e03b2712a21355b635bf",
            "VOCdevkit/VOC2012/ImageSets/Segmentation/trainaug.txt",
        ),
    ],
    "coco": [
        Download(
            f"{COCO}/annotations/annotations_trainval2017.zip",
            "113a836d90195ee1f884e704da6304dfaaecff1f023f49b6ca93c4aaae470268",
            "coco/annotations",
            unpack_in="coco",
        ),
        Download(
            f"{COCO}/zips/val2017.zip",
            "4f7e2ccb2866ec5041993c9cf2a952bbed69647b115d0f74da7ce8f4bef82f05",
            "coco/val2017",
            unpack_in="coco",
        ),
        Download(
            f"{COCO}/zips/train2017.zip",
            "69a8bb58ea5f8f99d24875f21416de2e9ded3178e903f1f7603e283b9e06d929",
            "coco/train2017",
            unpack_in="coco",
        ),
    ],
}


def fetch(download: Download, root: Path) -> None:
    """Put one download in place, whole or not at all. What is already there is left alone."""
    target = root / download.result
    if target.exists():
        print(f"{target} is already there.")
        return
    file = pooch.retrieve(download.url, download.sha256, path=root / ".downloads", progressbar=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    if download.unpack_in is None:
        Path(file).replace(target)
        return
    with tempfile.TemporaryDirectory(dir=root / ".downloads") as scratch:
        options = {} if file.endswith(".zip") else {"filter": "data"}
        shutil.unpack_archive(file, Path(scratch, download.unpack_in), **options)
        Path(scratch, download.result).replace(target)
    Path(file).unlink()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=DATASETS)
    parser.add_argument("--root", help="the data root (default: CWLIB_DATA, or ./data)")
    arguments = parser.parse_args()
    for item in DATASETS[arguments.dataset]:
        fetch(item, data_root(arguments.root))
