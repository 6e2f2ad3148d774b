import os

import pytest
import torch

# Triton reads this when it is first imported, which timm causes.
os.environ.setdefault("TRITON_INTERPRET", str(int(not torch.cuda.is_available())))

from cwlib import datasets
from cwlib.backbone import Backbone
from cwlib.settings import preset

DINO = "vit_small_patch16_224.dino"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A notebook's cells share a kernel, so they share a worker. The longest files start first."""
    for item in items:
        if item.path.suffix == ".ipynb":
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    items.sort(key=lambda item: item.path.stem not in ("test_experiments", "test_make_gpu"))


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CWLIB_CACHE", str(tmp_path / ".cache"))
    monkeypatch.delenv("CWLIB_OFF", raising=False)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def backbone():
    return Backbone(DINO, device="cpu", precision="float32")


@pytest.fixture(scope="session")
def scenes():
    return datasets.scenes(5)


@pytest.fixture(scope="session")
def tiny():
    sizes = {"size": 48, "train_size": 48, "views": 2, "batch_size": 4}
    return preset("paper", backbone=DINO, steps=20, warmup=5, **sizes)


@pytest.fixture(scope="session")
def benchmarks():
    root = datasets.data_root()
    if not (os.environ.get("CWLIB_DATA") and (root / "VOCdevkit").exists()):
        pytest.skip("CWLIB_DATA holds no benchmarks")
    return root
