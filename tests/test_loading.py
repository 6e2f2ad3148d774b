import os

import pytest
import torch

from cwlib import CwlibError, datasets, loading
from cwlib.batches import Batches
from cwlib.cache import CachedFeatures, render
from cwlib.images import View
from cwlib.method import create
from cwlib.settings import preset

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.fixture
def two_workers(monkeypatch):
    monkeypatch.setattr(loading, "workers", lambda *_: 2)


def test_workers_keep_the_order_and_leave_the_callers_random_state(two_workers):
    state = torch.get_rng_state()
    results = list(loading.ahead(lambda job: (job, os.getpid()), range(7), CPU, 7))
    jobs, processes = zip(*results, strict=True)
    assert jobs == tuple(range(7))
    assert len(set(processes) - {os.getpid()}) == 2
    assert torch.get_rng_state().equal(state)


def test_workers_fill_the_cache_with_the_same_features(two_workers, backbone):
    items = [(sample, View(32)) for sample in datasets.scenes(26)]
    cached = CachedFeatures(backbone, items).whole("features").float()
    torch.testing.assert_close(cached, backbone(render(items)), atol=1e-3, rtol=1e-3)


def test_a_worker_names_a_damaged_file_in_one_line(two_workers, backbone, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(b"not a photograph")
    with pytest.raises(CwlibError, match=r"\ACannot read the image .*bad\.jpg.*\Z"):
        CachedFeatures(backbone, [(datasets.folder(tmp_path)[0], View(32))])


def test_only_a_gpu_with_many_images_gets_workers_and_processes_share_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    gpu = torch.device("cuda")
    assert [loading.workers(*case) for case in ((CPU, 9999), (gpu, 99), (gpu, 9999))] == [0, 0, 15]
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert loading.workers(gpu, 9999) == 3
    monkeypatch.delenv("CWLIB_UNTESTED_GPU")
    assert loading.workers(gpu, 9999) == 0


def test_sources_that_share_one_decoding_get_their_own_pixels(backbone, scenes):
    settings = preset("peekaboo", backbone=backbone.name, size=48, train_size=48, batch_size=1)
    batches = Batches(scenes[:1], backbone, create(settings, 384), False)
    ((loaded,),) = (list(chunks) for chunks in batches.loaded(range(1)))
    views = [view for view, _ in batches._sources(scenes[0], 0, 1)]
    assert len({pixels.numpy().tobytes() for pixels in loaded}) == 3
    for pixels, view in zip(loaded, views, strict=True):
        assert (pixels.numpy() == render([(scenes[0], view)])).all()
