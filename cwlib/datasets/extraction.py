"""Birds, Dogs, Cars and Flowers, as prepared for BO-QSA (Jia et al., 2023): 128 x 128 pixels."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import loadmat

from cwlib.datasets.sample import Sample, Truth, data_root, lines, pick, require
from cwlib.images import load_image

SIDE = 128
Box = tuple[int, int, int, int] | None


def birds(split: str, root: str | Path | None = None) -> list[Sample]:
    """CUB-200-2011 (Wah et al., 2011), cropped to a square round the annotated box."""
    wanted = pick("birds", split, {"train": "0", "val": "1", "test": "2"})
    base, files = data_root(root) / "Birds", ("images", "bounding_boxes", "train_val_test_split")
    layout = f"Birds/ with images/, segmentations/ and {', '.join(f'{n}.txt' for n in files)}"
    names, boxes, splits = (
        {row[0]: row[1:] for row in map(str.split, lines(require(path, "birds", layout)))}
        for path in (base / f"{name}.txt" for name in files)
    )
    samples = []
    for number in (number for number in names if splits[number] == [wanted]):
        x, y, width, height = map(float, boxes[number])
        x, y, reach = int(x + width / 2), int(y + height / 2), int(0.75 * max(width, height))
        name, box = Path(names[number][0]), (x - reach, y - reach, x + reach, y + reach)
        mask = base / "segmentations" / name.with_suffix(".png")
        samples.append(_sample(base / "images" / name, mask, _bright, box))
    return samples


def predicted(dataset: str, split: str, root: str | Path | None = None) -> list[Sample]:
    """Stanford ``"dogs"`` or ``"cars"``, whose masks were predicted by Mask R-CNN."""
    lists = {
        "dogs": {"train": "data_tr_sel.npy", "test": "data_te_sel.npy"},
        "cars": {"train": "data_mrcnn_train_select.npy", "test": "data_mrcnn_test_select.npy"},
    }
    base, listing = data_root(root) / dataset.title(), pick(dataset, split, lists[dataset])
    layout = f"{dataset.title()}/ with {listing} and data_mrcnn/{split}/resized/"
    folder = base / f"data_mrcnn/{split}/resized"
    return [
        _sample(folder / f"{token}_resized.png", folder / f"{token}_maskresized.png", _bright)
        for token in np.load(require(base / listing, dataset, layout)).astype(str)
    ]


def flowers(split: str, root: str | Path | None = None) -> list[Sample]:
    """Oxford Flowers-102 (Nilsback and Zisserman, 2008), with train and test swapped."""
    key = pick("flowers", split, {"train": "tstid", "val": "valid", "test": "trnid"})
    base = data_root(root) / "Flowers"
    sets = loadmat(require(base / "setid.mat", "flowers", "Flowers/ with jpg/, segmim/, setid.mat"))
    return [
        _sample(base / f"jpg/image_{n:05}.jpg", base / f"segmim/segmim_{n:05}.jpg", _not_blue)
        for n in sets[key].ravel()
    ]


def _bright(mask: Image.Image) -> np.ndarray:
    return np.array(mask.convert("L")) > 127


def _not_blue(mask: Image.Image) -> np.ndarray:
    return (np.array(mask) != (0, 0, 254)).all(axis=-1)


def _sample(
    file: Path, mask: Path, decide: Callable[[Image.Image], np.ndarray], box: Box = None
) -> Sample:
    def truth() -> Truth:
        inside = Image.fromarray(decide(_cropped(mask, box)))
        return Truth.of(np.array(inside.resize((SIDE, SIDE), Image.Resampling.NEAREST)))

    return Sample(file.stem, partial(_square, file, box), truth, upright=False)


def _square(file: Path, box: Box) -> Image.Image:
    return _cropped(file, box).resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def _cropped(file: Path, box: Box) -> Image.Image:
    image = load_image(file, upright=False)
    return image.crop(np.clip(box, 0, image.size * 2).tolist()) if box else image
