import io

import numpy as np
import pytest
import torch
from PIL import Image

import cwlib
from cwlib import datasets, metrics, protocols
from cwlib.book import ROOT, results
from cwlib.book.experiments import TOLERANCE, Split
from cwlib.book.photos import photo
from cwlib.inference.segmenter import DEFAULT_MODEL
from cwlib.masks import to_labels
from cwlib.scoring.boxes import solid


@pytest.fixture(scope="module")
def segmenter():
    return cwlib.Segmenter(device="cpu", precision="float32")


@pytest.fixture(scope="module")
def result(segmenter):
    return segmenter(photo("astronaut").image().crop((0, 0, 512, 401)))


def test_the_shipped_model_is_the_default_recipe_and_small(segmenter):
    assert segmenter.model.settings == cwlib.preset()
    assert DEFAULT_MODEL.stat().st_size <= 5_000_000


def test_objects_subdivide_regions_at_the_photos_size(result):
    assert result.masks.shape == (len(result), 401, 512)
    assert result.masks.sum(axis=0).min() == result.masks.sum(axis=0).max() == 1
    assert len(result) > len(result.slots) == len(np.unique(result.regions)) > 1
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
    assert len(segmenter(photo("coins").image())) >= 15  # There are 24.
    assert 1 < len(segmenter(result.image, max_objects=3)) <= 3


@pytest.mark.parametrize("size", [(1, 1), (20, 13), (3000, 150), (1, 5000)])
def test_odd_sizes(segmenter, result, size):
    assert segmenter(result.image.resize(size)).objects.shape == size[::-1]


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


def test_the_shipped_model_still_scores_its_records_probe(segmenter, benchmarks):
    """A change that moves the scores must come with new records, or the book would be stale."""
    test = Split("coco", "val", datasets.load("coco", "val", benchmarks))
    (tested,) = set(results.own("default-shipped")["test"])
    if tested != f"coco {test.description['digest']}":
        pytest.skip("the record was made on other images")
    (made,) = (
        record
        for record in results.load("default", "discovery")
        if (record["recipe"], record["protocol"]) == (DEFAULT_MODEL.name, "standard")
        and record["test"]["digest"] == test.description["digest"]
    )

    def predict(case):
        result = segmenter.from_features(case.image, case.features, case.attention)
        return {"Objects": result.objects, "Regions": result.regions}

    scores = protocols.evaluate(predict, test.probed, segmenter.backbone, 448, attention=True)
    for name in "Objects", "Regions":
        assert scores[name] == pytest.approx(made["probe"]["scores"][name], abs=TOLERANCE)


def test_a_batch_gets_the_slot_of_each_pixel(segmenter, scenes):
    pixels = np.stack([np.asarray(sample.image().resize((112, 84))) for sample in scenes])
    labels = segmenter.slot_labels(pixels[..., ::-1, :]).numpy()
    for image, found in zip(pixels[..., ::-1, :], labels, strict=True):
        masks = segmenter.model.masks(segmenter.backbone(image[None].copy()))[0]
        assert (found == to_labels(masks, (112, 84))).mean() > 0.999
    assert len(np.unique(labels)) > 1
    for unusable in (pixels[0], pixels / 255, pixels[:0], pixels[:, 1:]):
        with pytest.raises(cwlib.CwlibError, match=r"uint8|multiples of 14"):
            segmenter.slot_labels(unusable)
