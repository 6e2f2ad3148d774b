"""Files that earlier releases wrote. Add one for each new version, and never regenerate these."""

import json

import numpy as np
import pytest
import torch

from cwlib import CwlibError, CyclicWalks, preset, records
from cwlib.book import ROOT
from cwlib.method import Method
from cwlib.runtime.files import cache_root
from cwlib.training import Run

FORMATS = ROOT / "tests/formats"
FEATURES = torch.arange(48.0).sin().view(2, 2, 3, 4)


def test_model_format_1():
    masks = CyclicWalks.load(FORMATS / "model-1.safetensors").masks(FEATURES)
    assert masks[0, :, 0, 0].tolist() == pytest.approx([0.33244, 0.26671, 0.40084], abs=1e-4)


def test_checkpoint_format_1():
    run = Run(CyclicWalks(CyclicWalks.load(FORMATS / "model-1.safetensors").settings, 4))
    run.resume(FORMATS / "checkpoint-1.safetensors", {"data": ""})
    run.step(len(run.losses), [(FEATURES,)])
    assert run.step(3, [(FEATURES,)]).item() == pytest.approx(50.40730, abs=1e-4)


def test_record_format_1_opens_and_a_newer_one_is_refused(tmp_path):
    record = records.read(FORMATS / "record-1.json")
    assert (record["protocol"], record["scores"]["One segment"]["masks"]) == ("authors", 1)
    (tmp_path / "newer.json").write_text(json.dumps(record | {"version": 99}))
    with pytest.raises(CwlibError, match="upgrade cwlib"):
        records.read(tmp_path / "newer.json")


def test_foreground_models_of_format_1():
    folder, x = (
        FORMATS,
        torch.linspace(-3, 3, 384).sin().view(1, 1, 1, 384),
    )
    own, found = (Method.load(folder / f"model-1-{n}.safetensors") for n in ("foreground", "found"))
    assert [own(x, -x).item(), found(x).item()] == pytest.approx([-1.6561, 6.3819], abs=1e-3)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (rb"\"temperature\": 0.1", rb"\"temperature\": 0.9"),
        (b"sha256", b"sha257"),
        (b"version", b"versiom"),
    ],
)
def test_a_models_checksum_covers_its_settings(tmp_path, old, new):
    CyclicWalks(preset("paper"), 4).save(path := tmp_path / "model")
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(CwlibError, match="is damaged"):
        CyclicWalks.load(path)


def test_a_tilde_and_numpys_numbers_mean_what_they_say(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CWLIB_CACHE", "~/cache")
    settings = preset("paper", slots=np.int64(3), alpha=np.float32(2), flip=np.False_)
    CyclicWalks(settings, np.int64(4)).save("~/model")
    assert CyclicWalks.load("~/model").settings == preset("paper", slots=3, alpha=2, flip=False)
    assert (tmp_path / "model").exists() and cache_root() == tmp_path / "cache"
