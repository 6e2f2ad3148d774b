"""A researcher's own method, images and backbone."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cwlib
from cwlib import CwlibError, CyclicWalks, Segmenter, datasets, preset, protocols, saliency, train
from cwlib.backbone import Backbone
from cwlib.book import results
from cwlib.book.study import compare
from cwlib.datasets import Sample, Truth
from cwlib.method import Method
from cwlib.methods import BUILT_IN, create
from cwlib.settings import METHODS
from cwlib.slots import SlotAttention
from cwlib.training import Run
from cwlib.training.batches import Batches


class Mine(CyclicWalks):
    own_settings = {"weight": 1.0}  # noqa: RUF012

    def loss(self, features, generator=None):
        return self.settings.weight * super().loss(features, generator)

    def masks(self, features):
        left = (
            (torch.arange(features.shape[2]) < 1)
            .float()
            .expand(len(features), *features.shape[1:3])
        )
        return torch.stack([1 - left, left], dim=1)


def test_the_table_holds_every_built_in_method():
    assert BUILT_IN.keys() == set(METHODS)


def test_its_settings_reach_its_loss_and_its_checkpoint(tiny, scenes, backbone, tmp_path):
    settings, path = Mine.recipe(tiny, steps=1, weight=3), tmp_path / "run"
    run = train(settings, scenes, backbone, checkpoint=path)
    plain = train(tiny.replace(steps=1), scenes, backbone).losses[0]
    assert type(run.model) is Mine and run.losses[0] == pytest.approx(3 * plain)
    assert len(train(settings.replace(steps=2), scenes, backbone, checkpoint=path).losses) == 2
    with pytest.raises(CwlibError, match=r"made with weight=3\.0"):
        train(settings.replace(weight=4, steps=2), scenes, backbone, checkpoint=path)
    with pytest.raises(CwlibError, match="weight must be float"):
        settings.replace(weight="heavy")
    assert not Mine.replayable


@pytest.mark.parametrize("part", ["slots", "steps", "attention"])
def test_the_fast_path_passes_over_no_part_that_it_replaced(part):
    def called(*_):
        raise NotImplementedError

    model = type("Other", (CyclicWalks,), {} if part == "attention" else {part: called})
    model = model(preset("paper"), 8)
    if part == "attention":
        model.attention = type("Attention", (SlotAttention,), {"forward": called})(8)
    with pytest.raises(NotImplementedError):
        model.loss(torch.randn(1, 2, 2, 8))


def test_its_file_comes_back_only_through_its_class(tmp_path):
    for name, settings in {"a": preset("paper"), "b": Mine.recipe(weight=2)}.items():
        Mine(settings, 8).save(tmp_path / name)
        loaded = Mine.load(tmp_path / name)
        assert (type(loaded), loaded.settings.weight) == (Mine, 1 + (name == "b"))
        for load in (CyclicWalks.load, Method.load, Segmenter, cwlib.Finder):
            with pytest.raises(CwlibError, match="class 'Mine'"):
                load(tmp_path / name)
    CyclicWalks(preset("paper"), 8).save(tmp_path / "plain")
    with pytest.raises(CwlibError, match="holds a CyclicWalks model, not Mine"):
        Mine.load(tmp_path / "plain")


def test_a_file_that_names_a_module_imports_nothing(tmp_path):
    (tmp_path / "planted.py").write_text("open('imported', 'w')")
    type("planted.Mine", (CyclicWalks,), {})(preset("paper"), 8).save(tmp_path / "model")
    command = [sys.executable, "-c", "import cwlib; cwlib.CyclicWalks.load('model')"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "class 'planted.Mine'" in done.stderr and not (tmp_path / "imported").exists()


@pytest.mark.parametrize("settings", [{"slots": 3}, {"sizes": [1]}])
def test_a_setting_that_clashes_or_cannot_be_stored_is_refused(settings):
    with pytest.raises(CwlibError, match=next(iter(settings))):
        type("Other", (CyclicWalks,), {"own_settings": settings})


def test_its_masks_are_what_is_segmented_and_recorded(
    tiny, scenes, backbone, tmp_path, monkeypatch
):
    found = Segmenter(Mine(tiny, 384), backbone=backbone)(scenes[0].image().resize((48, 48)))
    assert found.objects.tolist() == [[1] * 16 + [0] * 32] * 48
    places = {"records": str(tmp_path), "runs": str(tmp_path / "runs"), "device": "cpu"}
    compare(Mine.recipe(tiny, steps=2, weight=2), "scenes:val", "scenes:val", **places)
    monkeypatch.setattr(results, "_readers", [])
    results.include(str(tmp_path))
    rows = results.named(results.scores("comparison")).set_index("Method")
    assert rows.loc["Mine", ["masks", "Changes"]].tolist() == [2, "weight=2.0"]
    assert "DINOSAUR" in rows.index


def test_a_folder_paths_a_batch_and_a_dataset_train_alike(tiny, scenes, backbone, tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(len(scenes))]
    for path, scene in zip(paths, scenes, strict=True):
        scene.image().save(path)
    batch = torch.tensor(np.stack([scene.image() for scene in scenes])).permute(0, 3, 1, 2)
    labelled = torch.utils.data.TensorDataset(batch / 255, torch.arange(len(batch)))
    # A view is drawn from its image's digest, which for a file is that of its bytes.
    settings = tiny.replace(steps=2, crop="whole", flip=False)
    sources = tmp_path, str(tmp_path), paths, [*map(str, paths)], batch, labelled
    expected = train(settings, scenes, backbone).losses
    assert [train(settings, each, backbone).losses for each in sources] == [expected] * 6


def test_any_module_is_a_backbone_and_is_left_as_it_was(tiny, scenes, tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 12, 8, 8), nn.BatchNorm2d(12))
    frozen, pixels = (
        Backbone(module, device="cpu", precision="float32"),
        np.zeros((1, 16, 24, 3), "B"),
    )
    assert (frozen.patch, frozen.width) == (8, 12)
    train(preset("grouping", steps=2, train_size=32, size=32), scenes, module).model.save(
        tmp_path / "model"
    )
    assert module.training and module[0].weight.requires_grad and not module[1].running_mean.any()
    images = (-frozen.mean / frozen.std).view(1, 3, 1, 1).expand(1, 3, 16, 24)
    assert_close(frozen(pixels), module.eval()(images).permute(0, 2, 3, 1))
    assert Segmenter(tmp_path / "model", backbone=module)(scenes[0].image()).objects.shape == (
        224,
        224,
    )
    for other, cause in (
        (None, "give that as backbone"),
        (nn.Conv2d(3, 12, 8, 8), "need a backbone"),
    ):
        with pytest.raises(CwlibError, match=cause):
            Segmenter(tmp_path / "model", backbone=other)


@pytest.mark.parametrize("find", [cwlib.segment, cwlib.foreground])
def test_tensors_lists_and_batches_give_the_same_even_in_an_autocast(find, scenes):
    def arrays(result):
        return result.objects if find is cwlib.segment else result.soft

    pixels = np.array(scenes[0].image())[:100, :150]
    expected, tensor = arrays(find(pixels)), torch.tensor(pixels).permute(2, 0, 1)
    with torch.autocast("cpu"):
        found = [find(tensor), *find(tensor[None] / 255), *find([pixels])]
    assert len(found) == 3 and all(np.array_equal(arrays(each), expected) for each in found)
    assert find([]) == []


def test_training_in_bfloat16_uses_each_steps_weights_inside_an_autocast(tiny, scenes):
    mixed, settings = Backbone.of(tiny, device="cpu", precision="bfloat16"), tiny.replace(steps=3)
    with torch.autocast("cpu"):
        inside = train(settings, scenes, mixed).losses
    run = Run(create(settings, 384), mixed.dtype)
    batches = Batches(scenes, mixed, run.model, False)
    assert inside == [run.step(step, batches.step(step)).item() for step in range(3)]


def test_a_fine_tuned_head_gets_its_own_backbones_features(tiny, scenes, backbone):
    model = create(tiny.replace(method="walks+backbone"), 384)
    model.vit.blocks[0].mlp.fc2.weight.data.mul_(3)
    segmenter, image = Segmenter(model, backbone=backbone), scenes[0].image()
    pixels = torch.tensor(segmenter.pixels(image))[None]
    expected = model.slots(model.parts(model.features(pixels.float()).detach()))[0].detach()
    distances = torch.cdist(torch.tensor(segmenter(image).slots), expected).amin(dim=1)
    assert distances.max() < 1e-3 * expected.norm(dim=1).min()
    assert not torch.allclose(segmenter.backbone(pixels), backbone(pixels), atol=0.01)


@pytest.mark.parametrize("evaluate", [protocols.evaluate, saliency.evaluate])
def test_a_truth_of_another_size_is_refused(evaluate, scenes, backbone):
    sample = Sample("odd", scenes[0].source, lambda: Truth.of(np.ones((112, 112))))
    with pytest.raises(CwlibError, match="mask of odd is not the size"):
        evaluate(lambda _: {}, [sample], backbone, 32)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda b: b(torch.rand(1, 32, 32, 3)), "uint8"),
        (lambda b: b(np.zeros((1, 3, 32, 32), "B")), r"\(B, H, W, 3\)"),
        (lambda b: b([]), "an array or a tensor"),
        (lambda b: Backbone(3), "name or a module"),
        (lambda b: Backbone(nn.Flatten()), r"to \(B, D, h, w\)"),
        (lambda b: cwlib.segment(None), "a path, a PIL image, an array or a tensor"),
        (lambda b: cwlib.segment(torch.rand(50, 60, 3)), r"\(1, 3 or 4, H, W\)"),
        (lambda b: cwlib.segment(torch.randn(3, 50, 60)), "floats from 0 to 1"),
        (lambda b: cwlib.segment("a.jpg", "3"), "a whole number"),
        (lambda b: cwlib.foreground({"image": 1}), "a path, a PIL image"),
        (lambda b: Segmenter(torch.rand(99)), "a slot method or its file"),
        (lambda b: Segmenter(backbone="dino"), "a Backbone or a module"),
        (lambda b: cwlib.Finder(preset()), "a foreground head or its file"),
        (lambda b: train("paper", "photos"), "Settings, as from cwlib.preset"),
        (lambda b: train(preset(), iter([])), "a folder, a list, a batch or a Dataset"),
        (lambda b: cwlib.categorise([np.zeros(3)], 2), "a list of Segmentation"),
        (lambda b: protocols.evaluate(dict, "photos", b, 32), "a list of Sample"),
        (lambda b: protocols.evaluate(dict, datasets.scenes(1), "dino", 32), "a Backbone"),
        (lambda b: preset({"slots": 3}), "the name of a preset"),
        (lambda b: preset(slots=torch.rand(99)), "slots must be int"),
    ],
)
def test_a_wrong_kind_of_argument_gets_one_short_sentence(call, words, backbone):
    with pytest.raises(CwlibError, match=words) as caught:
        call(backbone)
    assert len(str(caught.value)) < 250 and "\n" not in str(caught.value)


def test_a_recipe_that_ignores_the_dataset_takes_any():
    assert preset("default", "ecssd") == preset()


def test_a_weights_file_that_fails_keeps_its_cause(backbone, tmp_path):
    state = {k: v for k, v in backbone.vit.state_dict().items() if k != "blocks.3.mlp.fc1.bias"}
    torch.save(state, tmp_path / "weights.pth")
    with pytest.raises(CwlibError, match=r"Missing key.*blocks\.3\.mlp\.fc1\.bias"):
        Backbone(backbone.name, weights=tmp_path / "weights.pth")
