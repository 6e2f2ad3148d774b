"""Download, verify and unpack datasets: ``python data_scripts/fetch.py voc ecssd``."""

import argparse
import shutil
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import pooch
from PIL import Image
from tqdm import tqdm

from cwlib import CwlibError
from cwlib.datasets import data_root
from cwlib.datasets.sample import lines
from cwlib.images import load_image


class Download(NamedTuple):
    url: str
    digest: str | None  # SHA-256, or "md5:..."; None where the publishers give none.
    result: str  # The file or folder that it provides, below the data root.
    inside: str | None = None  # The pattern of an archive's part that is kept; None for a file.


class Manual(NamedTuple):
    result: str
    steps: str


class Photos(NamedTuple):
    result: str
    source: str  # The folder of the originals, below the data root.
    names: Path = Path(__file__).with_name("subsets") / "folder-photos-1200.txt"


COCO = "http://images.cocodataset.org"
OXFORD, VGG = "https://thor.robots.ox.ac.uk", "https://www.robots.ox.ac.uk/~vgg/data"
GITHUB, SALIENCY = "https://raw.githubusercontent.com", "http://saliencydetection.net"
ECSSD = "https://www.cse.cuhk.edu.hk/leojia/projects/hsaliency/data/ECSSD"
DRC = "https://drive.google.com/drive/folders/1zEzsKV2hOlwaNRzrEXc9oGdpTBrrVIVk"


def _coco(name: str, digest: str, folder: str) -> Download:
    kind, inside = ("annotations",) * 2 if name.startswith("annotations") else ("zips", name)
    return Download(f"{COCO}/{kind}/{name}.zip", digest, f"{folder}/{inside}", inside)


VOC12 = Download(
    f"{OXFORD}/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar",
    "e14f763270cf193d0b5f74b169f44157a4b0c6efa708f4dd0ff78ee691763bcb",
    "VOCdevkit/VOC2012",
    "VOCdevkit/VOC2012",
)
COCO_IMAGES = {
    "val2017": "4f7e2ccb2866ec5041993c9cf2a952bbed69647b115d0f74da7ce8f4bef82f05",
    "train2017": "69a8bb58ea5f8f99d24875f21416de2e9ded3178e903f1f7603e283b9e06d929",
}
DATASETS: dict[str, list[Download | Manual | Photos]] = {
    "voc": [
        VOC12,
        Download(
            f"{GITHUB}/gkakogeorgiou/spot/HEAD/trainaug.txt",
            "855dff350b7f447bf43cb98ea626a32e0d0b3b7c5786e03b2712a21355b635bf",
            "VOCdevkit/VOC2012/ImageSets/Segmentation/trainaug.txt",
        ),
    ],
    "voc12": [VOC12],
    "voc07": [
        Download(
            f"{OXFORD}/pascal/VOC/voc2007/VOCtrainval_06-Nov-2007.tar",
            "7d8cd951101b0957ddfd7a530bdc8a94f06121cfc1e511bb5937e973020c7508",
            "VOCdevkit/VOC2007",
            "VOCdevkit/VOC2007",
        )
    ],
    "coco": [
        _coco(
            "annotations_trainval2017",
            "113a836d90195ee1f884e704da6304dfaaecff1f023f49b6ca93c4aaae470268",
            "coco",
        ),
        *(_coco(name, digest, "coco") for name, digest in COCO_IMAGES.items()),
    ],
    "coco20k": [
        Download(
            f"{GITHUB}/hasibzunair/peekaboo/b0b3ae9/data/coco_20k_filenames.txt",
            "74637e9b4f93f2ebef9b1f664aff53edd1f41ef08dad97bd22ce8e455052b335",
            "coco20k/coco_20k_filenames.txt",
        ),
        _coco(
            "annotations_trainval2014",
            "031296bbc80c45a1d1f76bf9a90ead27e94e99ec629208449507a4917a3bf009",
            "coco20k",
        ),
        _coco(
            "train2014",
            "ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775",
            "coco20k",
        ),
    ],
    "cocostuff": [
        Download(
            "https://www.robots.ox.ac.uk/~xuji/datasets/COCOStuff164kCurated.tar.gz",
            None,
            "cocostuff/curated",
            "*/*/curated",  # Below COCO/CocoStuff164k, in a letter case on which sources disagree.
        ),
        Download(
            "http://calvin.inf.ed.ac.uk/wp-content/uploads/data/cocostuffdataset/"
            "stuffthingmaps_trainval2017.zip",
            None,
            "cocostuff/annotations",
            ".",
        ),
        *(_coco(name, digest, "cocostuff/images") for name, digest in COCO_IMAGES.items()),
    ],
    "birds": [
        Download(
            "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
            "0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
            "Birds",
            "CUB_200_2011",
        ),
        Download(
            "https://data.caltech.edu/records/w9d68-gec53/files/segmentations.tgz",
            "dc77f6cffea0cbe2e41d4201115c8f29a6320ecb04fffd2444f51b8066e4b84f",
            "Birds/segmentations",
            "segmentations",
        ),
        Download(
            f"{GITHUB}/mickaelChen/ReDO/HEAD/datasplits/cub/train_val_test_split.txt",
            "7620961c0d472a9721d9f2e5541a6dba2a6009e21caadb3861c5c7b64270764c",
            "Birds/train_val_test_split.txt",
        ),
    ],
    **{
        name: [Manual(f"{name.title()}/data_mrcnn", f"Save {file} from {DRC}, and unpack it.")]
        for name, file in (("dogs", "dogs.zip"), ("cars", "cars.tar"))
    },
    "flowers": [
        Download(f"{VGG}/flowers/102/{file}", f"md5:{md5}", f"Flowers/{inside or file}", inside)
        for file, md5, inside in (
            ("102flowers.tgz", "52808999861908f626f3c1f4e79d11fa", "jpg"),
            ("102segmentations.tgz", "51375996b6c4f367a4b9f4492d7ecef5", "segmim"),
            ("setid.mat", "a5357ecc9cb78c4bef273ce3793fc85c", None),
        )
    ],
    **{
        name.replace("_", "-"): [
            Manual(
                f"{name}/256x256/1.0.0",
                f"In {name}/, run: gsutil -m cp -r gs://kubric-public/tfds/{name}/256x256 .",
            )
        ]
        for name in ("movi_c", "movi_e")
    },
    "clevrtex": [
        Download(
            f"{OXFORD}/datasets/clevrtex/clevrtex_full_part{part}.tar.gz",
            None,
            f"clevrtex_full/part{part}",
            ".",
        )
        for part in range(1, 6)
    ],
    "duts": [
        Download(f"{SALIENCY}/duts/download/{name}.zip", None, name, name)
        for name in ("DUTS-TR", "DUTS-TE")
    ],
    "ecssd": [
        Download(f"{ECSSD}/{name}.zip", None, f"ECSSD/{name}", name)
        for name in ("images", "ground_truth_mask")
    ],
    "dut-omron": [
        Download(f"{SALIENCY}/dut-omron/download/{file}", None, f"DUT-OMRON/{inside}", inside)
        for file, inside in (
            ("DUT-OMRON-image.zip", "DUT-OMRON-image"),
            ("DUT-OMRON-gt-pixelwise.zip.zip", "pixelwiseGT-new-PNG"),
        )
    ],
    "holes": [
        Download(
            "https://github.com/hasibzunair/masksup-segmentation/releases/download/v1.0/"
            "SCRIBBLES.zip",
            None,
            "SCRIBBLES",
            "SCRIBBLES",
        )
    ],
}
DATASETS["photos"] = [*DATASETS["voc07"], Photos("photos", "VOCdevkit/VOC2007/JPEGImages")]
DATASETS["stuff-json"] = [
    Download(
        f"{COCO}/annotations/stuff_annotations_trainval2017.zip",
        None,
        "coco/annotations/stuff_val2017.json",
        "annotations/stuff_val2017.json",
    )
]
DATASETS["book"] = [
    item
    for name in ("voc", "photos", "coco", "stuff-json", "duts", "ecssd")
    for item in DATASETS[name]
]


def reduce(source: Path, target: Path, names: list[str]) -> None:
    """Copy photographs at a short side of at most 336 pixels, as the book's models saw them."""
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        (made := Path(scratch, "made")).mkdir()
        for name in tqdm(names, target.name):
            image = load_image(source / name, upright=False)
            scale = min(1, 336 / min(image.size))
            size = round(image.width * scale), round(image.height * scale)
            image.resize(size, Image.Resampling.BICUBIC).save(
                made / name, quality=65, optimize=True
            )
        made.replace(target)


def fetch(item: Download | Manual | Photos, root: Path) -> None:
    """Put one download in place, whole or not at all. What is already there is left alone."""
    target = root / item.result
    if target.exists():
        print(f"{target} is already there.")
        return
    if isinstance(item, Manual):
        raise ValueError(f"{target} has to be fetched by hand. {item.steps}")
    if isinstance(item, Photos):
        return reduce(root / item.source, target, lines(item.names))
    file = Path(pooch.retrieve(item.url, item.digest, path=root / ".downloads", progressbar=True))
    if item.inside is None:
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)
        return
    with tempfile.TemporaryDirectory(dir=root / ".downloads") as scratch:
        # Python passes over zip members that point outside, and this filter refuses such tars.
        options = {} if file.suffix == ".zip" else {"filter": "data"}
        try:
            shutil.unpack_archive(file, unpacked := Path(scratch, "all"), **options)
        except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            file.unlink()  # With no checksum, a rerun would otherwise trust it.
            raise ValueError(f"{item.url} is damaged or unsafe: {error}") from error
        found = [unpacked] if item.inside == "." else list(unpacked.glob(item.inside))
        found = [path for path in found if "__MACOSX" not in path.parts]
        if len(found) != 1:
            raise ValueError(f"{file} has no single {item.inside}; unpack it by hand as {target}.")
        target.parent.mkdir(parents=True, exist_ok=True)
        found[0].replace(target)
    file.unlink()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", choices=DATASETS)
    parser.add_argument("--root", help="the data root (default: CWLIB_DATA, or ./data)")
    arguments = parser.parse_args()
    try:
        for dataset in arguments.datasets:
            for entry in DATASETS[dataset]:
                fetch(entry, data_root(arguments.root))
    except (CwlibError, OSError, ValueError) as failure:
        sys.exit(str(failure))
