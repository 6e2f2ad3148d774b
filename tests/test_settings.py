import pytest

from cwlib.errors import CwlibError
from cwlib.settings import preset


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        ("voc", (4, 1, 100, 224, False)),
        ("coco", (7, 0.1, 100, 224, False)),
        ("birds", (2, 1, 10, 128, False)),
        ("movi-c", (10, 0, 100, 224, True)),
        ("movi-e", (11, 0, 100, 224, True)),
    ],
)
def test_paper_presets_are_the_released_settings(dataset, expected):
    s = preset("paper", dataset)
    assert (s.slots, s.alpha, s.beta, s.size, s.position_target) == expected
    assert (s.backbone, s.temperature, s.threshold) == ("vit_small_patch8_224.dino", 0.1, 0.7)
    assert (s.steps, s.batch_size, s.learning_rate, s.warmup) == (250_000, 128, 4e-4, 5_000)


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
    ],
)
def test_bad_settings_are_named(change):
    with pytest.raises(CwlibError, match=next(iter(change))):
        preset("paper", **change)
