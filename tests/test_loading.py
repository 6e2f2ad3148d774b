import gc
import os
import shutil
import threading
from types import SimpleNamespace

import pytest
import torch

from cwlib import CwlibError, datasets
from cwlib.backbone.cache import CachedFeatures, render
from cwlib.images import View
from cwlib.methods import create
from cwlib.runtime import loading
from cwlib.runtime.devices import speed_ups
from cwlib.settings import preset
from cwlib.training.batches import Batches

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.fixture
def two_workers(monkeypatch):
    monkeypatch.setattr(loading, "workers", lambda _: 2)


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(loading, "speed_ups", lambda _: speed_ups(torch.device("cuda")))


def test_workers_keep_the_order_and_leave_the_caller_as_it_was(two_workers):
    state, frozen = torch.get_rng_state(), gc.get_freeze_count()
    results = list(loading.ahead(lambda job: (job, os.getpid()), range(7), CPU, 7))
    jobs, processes = zip(*results, strict=True)
    assert jobs == tuple(range(7))
    assert len(set(processes) - {os.getpid()}) == 2
    assert torch.get_rng_state().equal(state)
    assert gc.isenabled() and gc.get_freeze_count() == frozen


def test_a_few_images_are_loaded_one_job_ahead_unless_that_is_off(monkeypatch):
    begun = [threading.Event() for _ in range(3)]
    results = loading.ahead(lambda job: begun[job].set() or job, range(3), CPU, 3)
    assert next(results) == 0 and begun[1].wait(30) and not begun[2].is_set()
    assert list(results) == [1, 2]
    monkeypatch.setenv("CWLIB_OFF", "ahead")
    assert list(loading.ahead(lambda _: threading.get_ident(), [0], CPU, 9999)) == [
        threading.get_ident()
    ]


def test_workers_fill_the_cache_with_the_same_features(two_workers, backbone):
    items = [(sample, View(32)) for sample in datasets.scenes(26)]
    cached = CachedFeatures(backbone, items).whole("features").float()
    torch.testing.assert_close(cached, backbone(render(items)), atol=1e-3, rtol=1e-3)


def test_a_worker_names_a_damaged_file_in_one_line(two_workers, backbone, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(b"not a photograph")
    with pytest.raises(CwlibError, match=r"\ACannot read the image .*bad\.jpg.*\Z"):
        CachedFeatures(backbone, [(datasets.folder(tmp_path)[0], View(32))])


@pytest.mark.parametrize(
    ("images", "ranks", "shared", "expected"),
    [(99, 1, 2**36, 0), (9999, 1, 2**36, 15), (9999, 4, 2**36, 3), (9999, 1, 2**26, 0)],
)
def test_workers_fit_the_job_the_cores_and_the_shared_memory(
    images, ranks, shared, expected, monkeypatch
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=shared))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert loading.workers(images) == expected


def test_sources_that_share_one_decoding_get_their_own_pixels(backbone, scenes):
    settings = preset("peekaboo", backbone=backbone.name, size=48, train_size=48, batch_size=1)
    batches = Batches(scenes[:1], backbone, create(settings, 384), False)
    ((loaded,),) = (list(chunks) for chunks in batches.loaded(range(1)))
    views = [view for view, _ in batches._sources(scenes[0], 0, 1)]
    assert len({pixels.numpy().tobytes() for pixels in loaded}) == 3
    for pixels, view in zip(loaded, views, strict=True):
        assert (pixels.numpy() == render([(scenes[0], view)])).all()
