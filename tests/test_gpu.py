"""What only a GPU can check. Run as a script, this file is the worker of the torchrun test."""

import os
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from cwlib import Detector, Finder, Segmenter, datasets, preset, records, train, training
from cwlib.backbone import Backbone
from cwlib.backbone.cache import render
from cwlib.images import View
from cwlib.runtime import distributed, loading
from cwlib.runtime.devices import SPEED_UPS, choose_dtype

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GROUPING = Path(__file__).parents[1] / "book/models/grouping.safetensors"
SMALL = {"backbone": preset().backbone, "final_norm": True, "size": 112, "train_size": 112}
SMALL |= {"steps": 20, "warmup": 5, "batch_size": 5, "views": 2}
RECIPES = {
    "paper": preset("paper", **SMALL),
    "fresh views": preset("paper", "movi-c", **SMALL).replace(views=0),
    "grouping": preset("grouping", **SMALL, patches=23),
}


@pytest.fixture(params=["", "all"], ids=["as users get it", "plain"])
def gpu(request, monkeypatch):
    monkeypatch.setenv("CWLIB_OFF", request.param)
    return Backbone.of(preset(), device="cuda")


@pytest.fixture(scope="module")
def exact():
    return Backbone.of(preset(), device="cuda", precision="float32")


def interrupt(_):
    raise KeyboardInterrupt


def assert_same(first, second):
    assert first.losses == second.losses
    assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)


# What only that speed-up calls, and whether it leaves every bit of a run as it was.
SIGNS = {
    "ahead": ("cwlib.runtime.loading._in_processes", True),
    "resident": ("cwlib.backbone.cache.CachedFeatures.whole", True),
    "gelu": ("cwlib.backbone.fused._widen_at_once", False),
    "norms": ("cwlib.fast.kernels.norms.add_and_norm", False),
    "kernels": ("cwlib.fast.kernels.walk.tile", False),
    "graphs": ("cwlib.runtime.replay.Replayed._capture", True),
    "compile": ("cwlib.fast.head._compiled", False),
}


@pytest.mark.parametrize("others", ["alone", "together"])
@pytest.mark.parametrize("name", SIGNS)
def test_speed_up(name, others, scenes, tmp_path, monkeypatch):
    if not SIGNS[name][1] and choose_dtype(torch.device("cuda")) != torch.bfloat16:
        pytest.skip("needs bfloat16")
    monkeypatch.setattr(loading, "MIN_IMAGES", 0)
    monkeypatch.setattr(loading, "MAX_WORKERS", 2)
    monkeypatch.setattr("cwlib.backbone.fused.KERNEL_TOKENS", 0)
    monkeypatch.setattr(training.loop, "COMPILED_STEPS", 0 if name == "compile" else 21)
    needed = {name, "kernels" if name == "compile" else name}
    off = set(SPEED_UPS) - needed if others == "alone" else set()
    (target, exact), runs = SIGNS[name], []
    for on in (True, False):
        monkeypatch.setenv("CWLIB_OFF", ",".join(off if on else off | {name}))
        monkeypatch.setenv("CWLIB_CACHE", str(tmp_path / str(on)))
        with patch(target, autospec=True, side_effect=resolve_name(target)) as sign:
            runs.append(train(RECIPES["grouping"], scenes))
        assert sign.called == (name in runs[-1].speed_ups) == on
    if exact:
        assert_same(*runs)
    assert runs[0].losses == pytest.approx(runs[1].losses, rel=0.02)


def test_speed_up_resident_targets_change_nothing(scenes, monkeypatch):
    if choose_dtype(torch.device("cuda")) != torch.bfloat16:
        pytest.skip("needs bfloat16")
    settings, runs = RECIPES["paper"].replace(train_size=280, batch_size=4), []
    anew = SIGNS["kernels"][0]
    for off in ("", "resident"):
        monkeypatch.setenv("CWLIB_OFF", off)
        with patch(anew, side_effect=resolve_name(anew)) as sign:
            runs.append(train(settings, scenes))
        assert sign.called == bool(off)
    assert_same(*runs)


def test_speed_up_processes(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("CWLIB_UNTESTED_GPU", "1")
    if loading.cores() < 4:
        pytest.skip("needs four cores")
    (photos := tmp_path / "photos").mkdir()
    for number in range(128):
        scenes[number % 5].image().save(photos / f"{number}.jpg")
    (photos / "bad.jpg").write_bytes(b"not a photograph")
    script = "import os, cwlib.cli; os.register_at_fork(before=lambda: os.write(1, b'fork'))"
    for off in (offs := ("", "processes")):
        command = [
            sys.executable,
            "-c",
            f"{script}; cwlib.cli.main()",
            "segment",
            photos,
            "--out",
            tmp_path / f"o{off}",
        ]
        done = subprocess.run(command, env=os.environ | {"CWLIB_OFF": off}, capture_output=True)
        assert b"128 of 129" in done.stdout and b"bad.jpg" in done.stderr, done.stderr
        assert (done.stdout.count(b"fork") > 2) == (not off)
    pairs = ([Image.open(tmp_path / f"o{off}/{n}.png") for off in offs] for n in range(128))
    changed = {n: int(np.not_equal(*pair).sum()) for n, pair in enumerate(pairs)}
    assert {n: pixels for n, pixels in changed.items() if pixels} == {}


@pytest.mark.parametrize("recipe", RECIPES)
def test_resuming_changes_nothing(recipe, gpu, scenes, tmp_path):
    arguments, path = (RECIPES[recipe], scenes, gpu), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        train(*arguments, checkpoint=path, checkpoint_seconds=0, watch=interrupt)
    assert_same(train(*arguments, checkpoint=path), train(*arguments))


def test_caches_checkpoints_and_records_know_the_speed_ups(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("CWLIB_UNTESTED_GPU", "1")
    settings, path, gpu = RECIPES["paper"], tmp_path / "run", Backbone.of(preset())
    train(settings.replace(steps=5), scenes, gpu, checkpoint=path)
    records.write(tmp_path / "on.json", {}, gpu)
    monkeypatch.setenv("CWLIB_OFF", "all")
    assert train(settings, scenes, checkpoint=path).speed_ups == list(SPEED_UPS)
    records.write(tmp_path / "off.json", {}, gpu)
    found = [records.read(tmp_path / f"{name}.json")["speed-ups"] for name in ("on", "off")]
    assert found == [list(SPEED_UPS), []]
    assert len({each.name for each in tmp_path.glob(".cache/*/*")} - {gpu.reference.label}) == 2


def test_training_follows_float32(gpu, exact, scenes):
    ours, plain = (train(RECIPES["grouping"], scenes, frozen).losses for frozen in (gpu, exact))
    assert ours == pytest.approx(plain, rel=0.03)
    assert ours[-1] < 0.95 * ours[0]


def test_a_checkpoint_moves_between_devices(exact, scenes, tmp_path):
    settings, path = RECIPES["paper"], tmp_path / "run"
    cpu = Backbone.of(settings, device="cpu", precision="float32")
    for steps, frozen in ((5, cpu), (10, exact), (15, cpu)):
        run = train(settings.replace(steps=steps), scenes, frozen, checkpoint=path)
        assert {int(state["step"]) for state in run.optimiser.state.values()} == {steps}


@pytest.mark.parametrize(
    "settings",
    [
        *(preset(name) for name in ("slot-attention", "slate", "bo-qsa", "dinosaur")),
        *(preset(name) for name in ("dinosaur-mlp", "peekaboo", "found", "foreground")),
        *(preset("paper", method=name) for name in ("walks+pixels", "walks+backbone")),
    ],
    ids=lambda settings: settings.method,
)
def test_every_other_method_starts_as_in_float32_and_without_a_graph(
    settings, gpu, exact, scenes, monkeypatch
):
    settings = settings.replace(**SMALL).replace(steps=6, learning_rate=1e-4)
    changes = {"channels": 16, "ema": 0.5}
    settings = settings.replace(**{k: changes[k] for k in changes.keys() - settings.unread()})
    ours, plain = (train(settings, scenes, frozen).losses for frozen in (gpu, exact))
    assert ours[0] == pytest.approx(plain[0], rel=0.05)
    monkeypatch.setenv("CWLIB_OFF", "graphs")
    assert train(settings, scenes, gpu).losses == pytest.approx(ours, rel=0.01)


@pytest.mark.parametrize("recipe", ["default", "adapt"])
def test_the_taught_slots_start_training_as_in_float32(recipe, gpu, exact, scenes):
    settings = preset(recipe, train_size=168, steps=3, batch_size=5)
    ours, plain = (train(settings, scenes, frozen).losses for frozen in (gpu, exact))
    assert ours[0] == pytest.approx(plain[0], rel=0.25)  # The teacher's groups differ too.


def test_the_fused_backbone_stays_close_to_float32(gpu, exact, scenes):
    pixels = render([(sample, View(448)) for sample in scenes])
    outputs = "features", "keys", "heads", "attention"
    ours, plain = (frozen.look(pixels, outputs) for frozen in (gpu, exact))
    for name in outputs:
        assert (ours[name] - plain[name]).norm() < 0.1 * plain[name].norm()


def test_replayed_labels_follow_the_pixels_and_the_model(gpu, exact, scenes):
    ours, plain = (Segmenter(GROUPING, backbone=frozen) for frozen in (gpu, exact))
    pixels = render([(sample, View(448)) for sample in scenes])
    for turn in range(8):
        if turn == 4:
            for segmenter in (ours, plain):
                slots = segmenter.model.initial.mean
                slots.data = slots.data.flip(0)
        labels = [s.slot_labels(np.roll(pixels, turn, axis=0)) for s in (ours, plain)]
        assert torch.eq(*labels).float().mean() > 0.95


def test_the_default_models_agree_with_a_cpu(gpu, scenes):
    image = scenes[0].image()
    for tool, output in ((Segmenter, "objects"), (Finder, "mask")):
        results = tool(backbone=gpu)(image), tool(device="cpu", precision="float32")(image)
        assert np.equal(*(getattr(result, output) for result in results)).mean() > 0.9


def test_a_batch_of_photographs_gives_what_each_does_alone(exact, scenes):
    segmenter, images = Segmenter(backbone=exact), [scene.image() for scene in scenes]
    for image, found in zip(images, segmenter(images), strict=True):
        assert (found.objects == segmenter(image).objects).mean() > 0.99


def test_the_detector_agrees_with_a_cpu(gpu, scenes):
    image = scenes[0].image()
    ours, plain = Detector(backbone=gpu)(image), Detector(device="cpu", precision="float32")(image)
    # Things with nearly equal scores may swap places.
    best = plain.mask(0)
    overlaps = [(best & mask).sum() / (best | mask).sum() for mask in ours.masks]
    assert max(overlaps) > 0.9
    assert ours.scores[np.argmax(overlaps)] == pytest.approx(plain.scores[0], abs=0.05)


def work(path):
    if "WORLD_SIZE" in os.environ:
        torch.distributed.init_process_group("gloo")  # NCCL cannot share one GPU.
    distributed.join()
    backbone = Backbone.of(preset(), device="cuda:0", precision="float32")
    run = train(RECIPES["grouping"].replace(patches=0, steps=6), datasets.scenes(5), backbone)
    gradient = parameters_to_vector(parameter.grad for parameter in run.model.parameters())
    torch.save({"losses": run.losses, "gradient": gradient}, f"{path}{distributed.rank()}")


def test_two_processes_replay_the_steps_of_one(tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    for name, launch in (("one", []), ("two", [*torchrun, "--nproc-per-node=2"])):
        command = [sys.executable, *launch, __file__, tmp_path / name]
        subprocess.run(command, env=os.environ, check=True, timeout=300)
    one = torch.load(tmp_path / "one0")
    for two in (torch.load(tmp_path / f"two{rank}") for rank in (0, 1)):
        assert two["losses"] == pytest.approx(one["losses"], rel=1e-4)
        assert (two["gradient"] - one["gradient"]).norm() < 0.01 * one["gradient"].norm()


if __name__ == "__main__":
    work(Path(sys.argv[1]))
