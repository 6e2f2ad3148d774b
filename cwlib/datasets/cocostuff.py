"""COCO-Stuff (Caesar et al., 2018), in 27 coarse classes or in three."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from pycocotools import mask as rle

from cwlib.datasets.instances import Entry, read_instances
from cwlib.datasets.sample import IGNORE, Sample, Truth, data_root, indices, lines, pick, require

# The PNG values of each coarse class, in the order that IIC and STEGO share. Twelve are things.
_COARSE = (
    "71-76; 77-82; 51-60; 61-70; 83-90; 43-50; 25-32; 15-24; 9-14; 0; 33-42; 1-8; "
    "101-102; 100 113-117; 120-121 152 169; 97 106-107 109 111 122 129 132 155 160 164; "
    "99 131 138 142; 91-92 103-104 108 130 136 140 151 166-167; 170-176; 179-180; "
    "94-95 127 150 157 165; 110 124-125 135 139 143-144 146 148 153 158; "
    "93 96 118 123 128 133 141 162 168; 105 156; 126 134 149 159 161 181; "
    "98 112 137 145 163; 119 147 154 177-178"
)
_SKY_PLANT_GROUND = 23, 22, 21
_LISTS = {
    27: {"train": "Coco164kFull_Stuff_Coarse", "val": "Coco164kFull_Stuff_Coarse_7"},
    3: dict.fromkeys(("train", "val"), "Coco164kFew_Stuff_6"),
}
_UNLABELLED, _OTHER = 255, 183


def table(classes: int) -> np.ndarray:
    """(256,) the class, of 27 or 3, for each PNG value; -1 where it is not scored."""
    result = np.full(256, IGNORE)
    groups = _COARSE.split(";")
    for number, group in enumerate(
        groups if classes == 27 else map(groups.__getitem__, _SKY_PLANT_GROUND)
    ):
        for span in (part.split("-") for part in group.split()):
            result[int(span[0]) : int(span[-1]) + 1] = number
    return result


def cocostuff(classes: int, split: str, root: str | Path | None = None) -> list[Sample]:
    """The curated ``train`` or ``val`` list; ``all``, every validation image; or ``json``.

    ``json`` paints the same maps from ``instances_val2017.json`` and ``stuff_val2017.json`` in the
    ``coco`` folder. Every class is scored here, so 0 is not a background.
    """
    lookup, name = table(classes), f"cocostuff{classes}"
    year = pick(
        name, split, {"train": "train2017", **dict.fromkeys(("val", "all", "json"), "val2017")}
    )

    def sample(file: Path, values: Callable[[], np.ndarray]) -> Sample:
        return Sample(file.stem, file, lambda: Truth.of(lookup[values()]), upright=False)

    if split == "json":
        base, layout = data_root(root) / "coco", "coco/annotations/{instances,stuff}_val2017.json"
        files = (base / f"annotations/{kind}_val2017.json" for kind in ("stuff", "instances"))
        stuff, things = (read_instances(require(file, "cocostuff", layout)) for file in files)
        return [
            sample(base / year / entry.name, partial(_painted, things.get(number), entry))
            for number, entry in sorted(stuff.items())
        ]
    base = data_root(root) / "cocostuff"
    layout = f"cocostuff/ with images/{year}/, annotations/{year}/ and curated/{year}/"
    maps = require(base / "annotations" / year, "cocostuff", layout)
    if split == "all":
        names = sorted(file.stem for file in maps.glob("[0-9]*.png"))
    else:
        names = lines(
            require(base / f"curated/{year}/{_LISTS[classes][split]}.txt", "cocostuff", layout)
        )
    return [
        sample(base / f"images/{year}/{name}.jpg", partial(indices, maps / f"{name}.png"))
        for name in names
    ]


def _painted(things: Entry | None, stuff: Entry) -> np.ndarray:
    values = np.full(stuff.shape, _UNLABELLED)
    for annotation in (*(things.annotations if things else ()), *stuff.annotations):
        if annotation["category_id"] != _OTHER:
            values[rle.decode(stuff.mask(annotation)) > 0] = annotation["category_id"] - 1
    return values
