import resource
from pathlib import Path

import pytest
from torch import nn
from torch.nn.functional import avg_pool2d
from torch.testing import assert_close

from cwlib import CwlibError, datasets
from cwlib.backbone import Backbone
from cwlib.backbone.cache import CachedFeatures, render
from cwlib.datasets import Sample
from cwlib.images import View
from cwlib.runtime.files import cache_root, cached_files


def stored():
    return {path: path.stat().st_mtime_ns for path in cache_root().rglob("*.npy")}


def test_cached_features_are_the_backbones(backbone, scenes):
    items = [(sample, View(48, share=0.5, x=0.2)) for sample in scenes]
    cached = CachedFeatures(backbone, items).read([3, 0])
    assert_close(cached, backbone(render(items))[[3, 0]], atol=1e-3, rtol=1e-3)


def test_entries_follow_content_and_view_but_not_names(backbone, scenes, tmp_path):
    def cache(name, scene, view):
        scene.image().save(tmp_path / name)
        CachedFeatures(backbone, [(Sample(name, tmp_path / name), view)])
        return stored()

    first = cache("a.png", scenes[0], View(32))
    assert cache("renamed.png", scenes[0], View(32)) == first
    assert len(cache("a.png", scenes[1], View(32))) == 2
    assert len(cache("a.png", scenes[1], View(32, flip=True))) == 3


def test_a_full_disk_leaves_no_partial_entry(backbone, scenes, monkeypatch):
    def fail(path, content, real=Path.write_bytes):
        real(path, content[:9])
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail)
    with pytest.raises(CwlibError, match=r"Cannot write .*features-1\.npy: No space"):
        CachedFeatures(backbone, [(scenes[0], View(32))])
    assert not stored()


class KnowsItsBatch(nn.Module):
    """Magnifies the way that a product's rounding depends on its batch."""

    def forward(self, images):
        return avg_pool2d(images + images.mean(dim=0), 16)


@pytest.mark.parametrize("unwritten", [[0], [3, 7], [11], [12, 13], [26]])
def test_a_fill_that_was_stopped_ends_as_an_unbroken_one(unwritten, monkeypatch, tmp_path):
    backbone = Backbone(KnowsItsBatch(), device="cpu", precision="float32")
    items = [(sample, View(16)) for sample in datasets.scenes(27)]
    unbroken = CachedFeatures(backbone, items).whole("features")
    monkeypatch.setenv("CWLIB_CACHE", str(tmp_path / "stopped"))
    cache = CachedFeatures(backbone, items, later=True)

    def save(path, array, real=cache._save):
        if any(cache.keys[index] in path.name for index in unwritten):
            raise KeyboardInterrupt
        real(path, array)

    monkeypatch.setattr(cache, "_save", save)
    with pytest.raises(KeyboardInterrupt):
        cache.fill(False)
    before = stored()
    assert set(cached_files()) == set(cache.folder.iterdir())
    assert CachedFeatures(backbone, items).whole("features").equal(unbroken)
    assert before.items() < stored().items()
    assert [path.name for path in cache.folder.glob("*.json")] == ["features-1.json"]


def test_adding_an_output_leaves_the_stored_ones_alone(backbone, scenes):
    items = [(sample, View(32)) for sample in scenes]
    CachedFeatures(backbone, items)
    before = stored()
    CachedFeatures(backbone, items, outputs=("features", "keys"))
    assert before.items() < stored().items()


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:999],
        lambda b: b"",
        lambda b: bytes(len(b)),
        lambda b: b[:999].ljust(len(b), b"\0"),
    ],
)
@pytest.mark.parametrize("files", ["*.npy", "*.json"])
def test_a_damaged_entry_is_computed_again(backbone, scenes, damage, files):
    items = [(scenes[0], View(32))]
    before = CachedFeatures(backbone, items).read([0])
    for path in cache_root().rglob(files):
        path.write_bytes(damage(path.read_bytes()))
    assert CachedFeatures(backbone, items).read([0]).equal(before)


def test_the_whole_cache_is_its_views_in_order(backbone, scenes):
    cache = CachedFeatures(backbone, [(sample, View(32)) for sample in scenes])
    assert cache.whole("features")[[4, 1]].float().equal(cache.read([4, 1]))
    assert cache.size("features") == 2 * 5 * 4 * 384


def test_more_views_than_open_files_can_be_read_at_once(backbone, scenes):
    cache = CachedFeatures(backbone, [(scenes[0], View(32))])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert cache.read([0] * 300)[-1].equal(cache.read([0])[0])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
