import io

import numpy as np
import pytest
import torch
from PIL import Image

import cwlib
from cwlib import datasets, metrics, protocols
from cwlib.book import ROOT, results
from cwlib.book.experiments import TOLERANCE, Split, needs
from cwlib.book.photos import photo
from cwlib.masks import to_labels
from cwlib.objects.head import SHIPPED
from cwlib.scoring.boxes import solid


@pytest.fixture(scope="module")
def segmenter():
    return cwlib.Segmenter(device="cpu", precision="float32")


@pytest.fixture(scope="module")
def earlier(segmenter):
    return cwlib.Segmenter(ROOT / "book/models/grouping.safetensors", backbone=segmenter.backbone)


@pytest.fixture(scope="module")
def result(segmenter):
    return segmenter(photo("astronaut").image().crop((0, 0, 512, 401)))


def test_the_shipped_model_is_the_default_recipe_and_small(segmenter):
    assert segmenter.model.settings == cwlib.preset()
    assert SHIPPED.stat().st_size <= 5_000_000


def test_objects_subdivide_regions_at_the_photos_size(result):
    assert result.masks.shape == (len(result), 401, 512)
    assert result.masks.sum(axis=0).min() == result.masks.sum(axis=0).max() == 1
    assert len(result) >= len(result.slots) == len(np.unique(result.regions)) > 1
    for mask, region, box in zip(result.masks, result.region_of, result.boxes, strict=True):
        assert set(result.regions[mask]) == {region}
        assert tuple(box) == Image.fromarray(solid(mask)).getbbox()
    for labels in (result.objects, result.regions):
        assert np.all(np.diff(np.bincount(labels.ravel())) <= 0)


def test_the_result_shows_itself(result):
    assert Image.open(io.BytesIO(result._repr_png_())).width == 1200


def test_paths_and_arrays_give_the_same_masks(segmenter, result, tmp_path):
    result.image.save(tmp_path / "a.png")
    for source in (str(tmp_path / "a.png"), np.array(result.image)):
        assert np.array_equal(segmenter(source).objects, result.objects)


def test_the_number_of_masks_follows_the_picture(segmenter, result):
    assert len(cwlib.segment(np.full((90, 120, 3), 128, np.uint8))) == 1
    coins = segmenter(photo("coins").image())
    assert len(coins) >= 12 and len(coins.slots) <= 4  # There are 24, and 15 slots for them.
    assert 1 < len(segmenter(result.image, max_objects=3)) <= 3


@pytest.mark.parametrize("size", [(1, 1), (20, 13), (3000, 150), (1, 5000)])
def test_odd_sizes(segmenter, result, size):
    assert segmenter(result.image.resize(size)).objects.shape == size[::-1]


def test_the_grouping_model_has_no_limit_of_slots(earlier):
    assert earlier.model.settings == cwlib.preset("grouping")
    coins, blank = earlier([photo("coins").image(), np.full((1, 5000, 3), 128, np.uint8)])
    assert len(coins) > 16 and blank.objects.shape == (1, 5000)
    assert len(coins) > len(coins.slots) == len(np.unique(coins.regions)) > 1


def test_a_paper_model_gives_its_slots(backbone, result):
    paper = cwlib.Segmenter(ROOT / "book/models/paper-voc.safetensors", backbone=backbone)
    found = paper(result.image)
    assert 1 < len(found) <= 4
    assert np.array_equal(found.objects, found.regions)
    assert len(paper(result.image, max_objects=2)) == 2


def test_attention_matches_timms_own(segmenter, result):
    backbone, seen = segmenter.backbone, []
    pixels = np.array(result.image.resize((70, 42)))[None]
    features, attention = backbone.attend(pixels)
    with pytest.MonkeyPatch.context() as patch:
        for layer in (block.attn for block in backbone.vit.blocks):
            patch.setattr(layer, "fused_attn", False)
            patch.setattr(layer.attn_drop, "forward", lambda a: seen.append(a[0, :, :, 5:]) or a)
        images = (torch.tensor(pixels) - backbone.mean) / backbone.std
        tokens = backbone.vit.forward_features(images.permute(0, 3, 1, 2))
    assert np.allclose(features.flatten(1, 2), tokens[:, 5:], atol=1e-3)
    maps = np.array([(15 * a / a.sum(-1, keepdim=True)).mean(0).numpy() for a in seen])
    assert np.allclose(attention[0, 0], maps[11, 0], atol=1e-3)
    assert np.allclose(attention[0, 1:], maps[[10, 11], 5:].mean(0), atol=1e-3)


def test_generated_shapes_are_found(segmenter):
    tables = [
        metrics.contingency(scene.truth().instances, segmenter(scene.image()).objects)
        for scene in datasets.scenes(4, seed=9)
    ]
    assert np.mean([metrics.mbo(table) for table in tables]) > 0.75


@pytest.mark.parametrize("run", ["default-shipped", "grouping-model"])
def test_a_stored_model_still_scores_its_records_probe(segmenter, benchmarks, run):
    """A change that moves the scores must come with new records, or the book would be stale."""
    study = results.planned(run)
    file, (dataset, split, _) = ROOT / study.values["model"], study.test_on[0]
    test = Split(dataset, split, datasets.load(dataset, split, benchmarks))
    if f"{dataset} {test.description['digest']}" not in set(results.own(run)["test"]):
        pytest.skip("the record was made on other images")
    (made,) = (
        record
        for record in results.load("default", "discovery")
        if (record["recipe"], record["hardware"]["precision"]) == (file.name, "float32")
        and record["test"]["digest"] == test.description["digest"]
    )
    segmenter = cwlib.Segmenter(file, backbone=segmenter.backbone)
    settings = segmenter.model.settings

    def predict(case):
        result = segmenter.from_features(case.image, case.features, case.attention, keys=case.keys)
        return {"Objects": result.objects, "Regions": result.regions}

    images = test.probed, segmenter.backbone, settings.size
    scores = protocols.evaluate(predict, *images, **needs(settings))
    for name in "Objects", "Regions":
        assert scores[name] == pytest.approx(made["probe"]["scores"][name], abs=TOLERANCE)


def test_a_batch_gets_the_slot_of_each_pixel(earlier, scenes):
    segmenter = earlier
    pixels = np.stack([np.asarray(sample.image().resize((112, 84))) for sample in scenes])
    labels = segmenter.slot_labels(pixels[..., ::-1, :]).numpy()
    for image, found in zip(pixels[..., ::-1, :], labels, strict=True):
        masks = segmenter.model.masks(segmenter.backbone(image[None].copy()))[0]
        assert (found == to_labels(masks, (112, 84))).mean() > 0.999
    assert len(np.unique(labels)) > 1
    for unusable in (pixels[0], pixels / 255, pixels[:0], pixels[:, 1:]):
        with pytest.raises(cwlib.CwlibError, match=r"uint8|multiples of 14"):
            segmenter.slot_labels(unusable)
