"""A checkpoint, cache entry or record is reused only while the code computes the same."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from cwlib import CwlibError, CyclicWalks, __version__, datasets, train, walks
from cwlib.backbone.cache import CachedFeatures
from cwlib.book import ROOT, results, run
from cwlib.book.experiments import Experiment, Split, measure
from cwlib.datasets import Sample
from cwlib.images import View
from cwlib.runtime import probes
from cwlib.training.runs import rehearse

SMALL = {"dataset": "scenes", "train_on": "scenes:tiny", "tests": "scenes:tiny", "steps": 2}
SMALL |= {"batch_size": 2, "seeds": 1, "protocols": "standard", "device": "cpu"}
DISCOVERY = SMALL | {"backbone": "vit_small_patch16_224.dino", "size": 48, "views": 1}


def execute(notebook, folder, parameters, records="records"):
    places = {"records": str(folder / records), "runs": str(folder / "runs")}
    run.in_python(ROOT / f"book/experiments/{notebook}.ipynb", parameters | places)
    return {p.name: json.loads(p.read_bytes()) for p in folder.glob(f"{records}/*/*.json")}


def scale_loss(monkeypatch, factor):
    real = CyclicWalks._weigh
    monkeypatch.setattr(CyclicWalks, "_weigh", lambda *given: factor * real(*given))


def test_a_loss_that_raises_stops_a_rerun_into_another_folder(tmp_path, monkeypatch):
    execute("discovery", tmp_path, DISCOVERY)
    monkeypatch.setattr(CyclicWalks, "loss", lambda *_, **__: 1 / 0)
    for records in ("records", "other"):
        with pytest.raises(ZeroDivisionError):
            execute("discovery", tmp_path, DISCOVERY, records)
    assert not list(tmp_path.glob("other/*/training-*"))


def test_a_changed_loss_trains_again_and_a_refactor_does_not(tmp_path, monkeypatch):
    first = execute("discovery", tmp_path, DISCOVERY)
    assert {record["cwlib"] for record in first.values()} == {__version__}
    monkeypatch.setattr(
        CyclicWalks, "loss", lambda self, x, generator: self.plain_loss(x, generator)
    )
    assert execute("discovery", tmp_path, DISCOVERY) == first

    scale_loss(monkeypatch, 2)
    second = execute("discovery", tmp_path, DISCOVERY)
    (name,) = (name for name in first if name.startswith("training"))
    assert second[name]["losses"]["1"] == pytest.approx(2 * first[name]["losses"]["1"], rel=0.02)
    kept = [json.loads(p.read_bytes()) for p in tmp_path.glob("records/*/superseded/*")]
    assert len(kept) == 2 and all(record in first.values() for record in kept)
    assert len(list(tmp_path.glob("runs/superseded/*.checkpoint"))) == 1


def test_seeds_that_other_code_made_are_not_averaged_with_new_ones(tmp_path, monkeypatch):
    def runs():
        rows = results.scores("discovery", folder=tmp_path / "records")
        return rows[rows["Method"] == "Slots"].groupby("run")["seed"].agg(list).tolist()

    execute("discovery", tmp_path, DISCOVERY | {"seeds": 2})
    for path in list(tmp_path.glob("records/*/*.json")):
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"date": "2001"}))
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    assert runs() == [[0, 1]]
    scale_loss(monkeypatch, 2)
    execute("discovery", tmp_path, DISCOVERY)
    assert runs() == [[0], [0, 1]]


def test_a_changed_constant_of_the_grouping_is_scored_again_without_training(tmp_path, monkeypatch):
    parameters = SMALL | {"size": 112, "only": "Objects"}
    first = execute("ladder", tmp_path, parameters)
    monkeypatch.setattr("cwlib.grouping.RELATIVE_CUT", 0.2)
    second = execute("ladder", tmp_path, parameters)
    assert [name.split("-")[0] for name in first if first[name] != second[name]] == ["discovery"]
    assert not (tmp_path / "runs/superseded").exists()


@pytest.mark.parametrize(
    ("target", "value"),
    [
        ("cwlib.fast.loss.EPSILON", 2e-4),
        ("cwlib.training.loop.learning_rate", lambda settings, step: 1e-3),
        ("cwlib.slots.SlotAttention.start_as_released", lambda _: None),
        ("cwlib.images.View.random", lambda size, *_: View(size)),
    ],
)
def test_train_refuses_the_checkpoint_of_other_code(
    tiny, scenes, backbone, tmp_path, monkeypatch, target, value
):
    train(tiny, scenes, backbone, checkpoint=tmp_path / "run")
    monkeypatch.setattr(target, value)
    with pytest.raises(CwlibError, match="code that trains differently"):
        train(tiny, scenes, backbone, checkpoint=tmp_path / "run")


def test_a_probe_meets_the_stored_targets_and_ignores_seed_and_length(
    tiny, scenes, backbone, monkeypatch
):
    settings = tiny.replace(train_size=288)
    probe = rehearse(settings, scenes, backbone).probe
    assert rehearse(settings.replace(seed=3, steps=7), scenes, backbone).probe == probe
    real = walks.target
    monkeypatch.setattr(walks, "target", lambda parts, cut, warmth: real(parts, cut, 2 * warmth))
    assert not probes.agree(
        probe, rehearse(settings, scenes, backbone).probe, CyclicWalks.tolerance
    )


def test_the_cache_keeps_apart_what_other_code_computes(backbone, scenes, monkeypatch):
    def read(output):
        return CachedFeatures(backbone, [(scenes[0], View(48))], False, [output]).read([0], output)

    attention, features = read("attention"), read("features")
    with monkeypatch.context() as patch:
        patch.setattr("cwlib.backbone.vit.ATTENTION_BLOCKS", (-3, -1))
        fresh = backbone.look(View(48).pixels(scenes[0].image())[None], ["attention"])
        assert_close(read("attention"), fresh["attention"], atol=2e-3, rtol=2e-3)
        assert not torch.equal(read("attention"), attention) and torch.equal(
            read("features"), features
        )
        real = View.pixels
        patch.setattr(View, "pixels", lambda view, image: real(view, image) // 2)
        assert not torch.equal(read("features"), features)
    monkeypatch.setattr(np, "save", None)  # The first entries still serve.
    assert torch.equal(read("attention"), attention)


def test_a_cache_that_will_not_fit_is_refused_before_any_entry(
    tiny, scenes, backbone, tmp_path, monkeypatch
):
    needed = 5 * 2 * 9 * 384 * 2
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=needed - 1))
    with pytest.raises(CwlibError, match="The cache needs about"):
        train(tiny, scenes, backbone)
    assert not list(tmp_path.rglob("*.npy"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=needed))
    train(tiny, scenes, backbone)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    train(tiny, scenes, backbone)


def test_a_record_is_reused_only_for_the_same_settings_images_and_labels(
    tiny, scenes, backbone, tmp_path
):
    def measured(settings=tiny, training=scenes, test=scenes):
        def evaluate(chosen, samples):
            calls.append(len(samples))
            return {(0, "method"): {"score": 1}}

        calls = []
        experiment = Experiment(tmp_path, tmp_path, "", settings, backbone, Split("", "", training))
        (record,) = measure([experiment], "saliency", Split("set", "val", test), "", evaluate)
        assert record["scores"] == {"method": {"score": 1}}
        return len(calls) == 2

    assert [measured(), measured()] == [True, False]
    assert measured(settings=tiny.replace(temperature=0.2)) and measured(training=scenes[1:])
    assert measured(test=datasets.scenes(5, 1))
    assert measured(test=[Sample("", each.source, scenes[0].truth) for each in scenes])
    for corner in (0, 1):
        boxed = [dataclasses.replace(scenes[0], boxes=lambda c=corner: np.full((1, 4), c))]
        assert measured(test=boxed)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ({"a": [1.05, 2]}, True),
        ({"a": [1.2, 2]}, False),
        ({"a": [1]}, False),
        ({"a": [1, 2], "b": []}, False),
        ({"a": [1, float("nan")]}, False),
        (None, False),
    ],
)
def test_agreement(stored, expected):
    assert probes.agree(stored, {"a": [1, 2]}, 0.1) == expected
