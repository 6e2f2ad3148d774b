"""The freely licensed photographs that the book shows. Its references page credits them."""

from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_image

from cwlib import datasets
from cwlib.datasets import Sample


def photo(name: str) -> Sample:
    """One of astronaut, chelsea, coffee, coins, grass, rocket, china and flower."""
    in_sklearn = name in ("china", "flower")
    pixels = load_sample_image(f"{name}.jpg") if in_sklearn else getattr(data, name)()
    return Sample(name, Image.fromarray(pixels))


def examples(names: str, dataset: str | None = None, root: str | None = None) -> list[Sample]:
    """The named photographs, or as many from the start of the split that a dataset is scored on."""
    if dataset:
        tested = ("ecssd", "duts", "dut-omron", "birds", "dogs", "cars", "flowers", "clevrtex")
        split = "test" if dataset in tested else "val"
        return datasets.load(dataset, split, root)[: len(names.split())]
    return [photo(name) for name in names.split()]
