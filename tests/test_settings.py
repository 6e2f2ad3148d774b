import numpy as np
import pytest
import torch
from torch.testing import assert_close

from cwlib.errors import CwlibError
from cwlib.methods import create
from cwlib.settings import Settings, preset


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        ("voc", (4, 1, 100, 320, False)),
        ("coco", (7, 0.1, 100, 320, False)),
        ("birds", (2, 1, 10, 128, False)),
        ("movi-c", (10, 0, 100, 128, True)),
        ("movi-e", (11, 0, 100, 128, True)),
    ],
)
def test_paper_presets_are_the_released_settings(dataset, expected):
    s = preset("paper", dataset)
    assert (s.slots, s.alpha, s.beta, s.size, s.position_target) == expected
    assert (s.backbone, s.temperature, s.threshold) == ("vit_small_patch8_224.dino", 0.1, 0.7)
    assert (s.steps, s.batch_size, s.learning_rate, s.warmup) == (250_000, 128, 4e-4, 5_000)


@pytest.mark.parametrize(
    ("dataset", "places", "flips", "share"),
    [("voc", 20, 2, 0.875), ("coco", 1, 2, 0.875), ("movi-c", 20, 1, 0.875), ("birds", 1, 1, None)],
)
def test_the_released_views(dataset, places, flips, share):
    model, rng = create(preset("paper", dataset), 4), np.random.default_rng(0)
    views = [model.view(rng) for _ in range(20)]
    assert [len({v.x for v in views}), len({v.flip for v in views})] == [places, flips]
    assert (views[0].share, model.settings.colours) == (share, "backbone" if share else "signed")


def test_the_released_initial_weights():
    weights = create(preset("paper"), 384).state_dict()
    bounds = {"attention.encode.1.weight": 768, "attention.mlp.1.weight": 384, "initial.mean": 768}
    bounds |= {"attention.q.weight": 768, "attention.gru.weight_ih": 1536}
    for name, fans in bounds.items():
        assert weights[name].abs().max() == pytest.approx((6 / fans) ** 0.5, rel=0.02), name
    assert not any(value.any() for name, value in weights.items() if "bias" in name)
    recurrence = weights["attention.gru.weight_hh"]
    assert_close(recurrence.T @ recurrence, torch.eye(384))


def test_stored_settings_keep_their_meaning_and_lose_what_was_never_read():
    old = preset("slate").values() | {"alpha": 0.1, "warmup": 100}
    for name in ("initial_weights", "anneal", "crop", "flip", "colours"):
        del old[name]
    assert Settings.stored(old) == preset(
        "slate", warmup=100, anneal=600, initial_weights="pytorch"
    )
    with pytest.raises(CwlibError, match="alpha would have no effect"):
        Settings(method="slate", alpha=0.1)


def test_as_written_follows_the_text():
    s = preset("as-written", "movi-e")
    assert (s.slots, s.project, s.target_temperature, s.clip) == (24, True, 1, "norm")


@pytest.mark.parametrize(
    "change",
    [
        {"slots": 0},
        {"slots": 2.5},
        {"slots": True},
        {"temperature": 0},
        {"temperature": float("nan")},
        {"target_temperature": -1},
        {"learning_rate": "4e-4"},
        {"views": -1},
        {"clip": "value"},
        {"alpha": 0, "beta": 0},
        {"temprature": 0.1},
        {"size": 0},
        {"holes": "heavy"},
        {"channels": 64},
        {"half_life": 9, "decay": "cosine"},
        {"alpha": 2, "method": "dinosaur"},
    ],
)
def test_bad_settings_are_named(change):
    with pytest.raises(CwlibError, match=next(iter(change))):
        preset("paper", **change)
