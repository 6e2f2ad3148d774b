import math

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize, one_hot

from cwlib import CwlibError, Segmenter, preset, train
from cwlib.backbone.vit import PASS_PATCHES
from cwlib.book import ROOT
from cwlib.book.photos import photo
from cwlib.objects.choosing import choose
from cwlib.objects.loss import BACKGROUND, FLOOR, SIZE, parts_whole_parts
from cwlib.objects.settling import settle

LABELS = torch.tensor([0, 2, 2, 0, 0, 3, 3, 3, 3, 0, 0, 0])  # Group 1 is hidden.


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter(device="cpu", precision="float32")


def sampled(up, worth=(0.9, 1.0, 0.2)):
    draws = torch.rand(1, 2, 200_000)
    return parts_whole_parts(up[None], LABELS[None], torch.tensor([worth]), draws).item()


def test_the_sampled_loss_is_that_of_the_whole_walk():
    up = (2 * torch.randn(5, 12)).softmax(dim=0)
    walk, total, weights = up.T @ normalize(up, p=1, dim=1), 0, 0
    for group, worth in (0, BACKGROUND), (2, 1.0), (3, 0.2):
        size = (inside := group == LABELS).sum()
        total += worth * size**SIZE * -(size * walk[inside][:, inside] + FLOOR).log().mean()
        weights += worth * size**SIZE
    assert sampled(up) == pytest.approx(float(total / weights), abs=0.01)


def test_slots_may_share_a_group_but_not_part_or_join_groups():
    exact = one_hot(LABELS).T.float()
    best = sampled(exact)
    assert best == pytest.approx(-math.log(1 + FLOOR), abs=0.002)
    assert sampled(torch.cat([exact, exact]) / 2) == pytest.approx(best, abs=0.002)
    parted = one_hot(LABELS + (torch.arange(12) > 6) * (LABELS == 3)).T.float()
    joined = one_hot(LABELS.clamp_max(2)).T.float()
    assert min(sampled(parted), sampled(joined)) > best + 0.1


def test_like_seeds_vote_and_a_covered_one_waits():
    masks = torch.tensor([[1, 1, 1, 1, 0, 0], [1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 0]])
    votes, merits = choose(8.0 * masks[None] - 4, torch.tensor([[0.6, 0.2, 0.5]]).logit(), 3)
    assert np.allclose(votes[0], [[0.75, 0.25, 0], [0, 0, 1], [0, 0, 0]], atol=1e-6)
    assert np.allclose(merits[0], [0.6, 0.5 / 4, 0])


@pytest.mark.parametrize(
    ("weak", "most", "labels"),
    [(0.2, 9, [0, 1, 3, 4]), (0, 9, [0, 1, 3, 0]), (0.1, 2, [0, 1, 0, 0]), (0, 1, [0] * 4)],
)
def test_slots_that_share_an_object_merge_and_weak_ones_go(weak, most, labels):
    columns = torch.tensor([[0, 0, 0, 0], [-9, -9, -9, 9], [-9, 9, -9, -9], [-9, -9, 9, -9.0]])
    logits = columns[[0, 1, 2, 3, 2], None].expand(1, 5, 6, 4)
    found = settle(logits, torch.eye(5)[None], torch.tensor([[0, weak, 0.8, 0.5, 0.9]]), most)
    assert found.masks[0, :, 0].argmax(dim=0).tolist() == labels
    assert torch.allclose(found.masks.sum(dim=1), torch.ones(6, 4))
    assert found.used[0].nonzero()[:, 0].tolist() == sorted(set(labels))
    assert np.allclose(found.vectors[0, 1], np.array([0, 0, 0.5, 0, 0.5]) * (most > 1))


def test_a_dropped_slots_pixels_go_to_the_background_unless_a_thing_wants_them_too():
    columns = torch.tensor([[0, 0, 0], [9, 2, 8], [-9, 9, 9.0]]).repeat_interleave(
        torch.tensor([99, 9, 1]), dim=1
    )
    found = settle(columns[None, :, None], torch.eye(3)[None], torch.tensor([[0, 0.9, 0]]), 9)
    assert found.masks[0, :, 0].argmax(dim=0)[[0, 99, -1]].tolist() == [1, 0, 1]


def test_a_list_of_any_shapes_gives_what_each_image_does_alone(segmenter, monkeypatch):
    monkeypatch.setitem(PASS_PATCHES, "cpu", 3 * 784)
    sizes = {
        "astronaut": (200, 200),
        "coffee": (300, 200),
        "rocket": (90, 90),
        "chelsea": (200, 200),
    }
    images = [photo(name).image().resize(size) for name, size in sizes.items()]
    for image, found in zip(images, segmenter(images), strict=True):
        assert len(found) > 1 and (found.objects == segmenter(image).objects).mean() > 0.999
        assert len(found.slots) == len(np.unique(found.regions))
        assert np.count_nonzero(found.scores) == len(found) - 1
    assert len(segmenter(images[0], max_objects=2)) == 2


def test_gradients_reach_the_weights_from_masks_and_vectors(segmenter, scenes):
    pixels = np.stack([np.asarray(sample.image().resize((140, 112))) for sample in scenes[:2]])
    masks, vectors, _, used = segmenter.slots(pixels)
    assert masks.shape == (2, 16, 32, 40) and (used.sum(dim=1) > 1).all()
    weights = segmenter.model.proposer.enter.weight, segmenter.model.background
    for loss in masks[:, 1].mean(), vectors[:, 1].square().sum():
        gradients = torch.autograd.grad(loss, weights, retain_graph=True)
        assert all(each.isfinite().all() and each.any() for each in gradients)
    labels = segmenter.slot_labels(pixels)
    assert labels.shape == (2, 112, 140) and used.gather(1, labels.flatten(1)).all()


def test_bfloat16_trains_and_finds_the_same(segmenter, scenes):
    rough = Segmenter(device="cpu", precision="bfloat16")
    pixels = np.array(scenes[0].image().resize((112, 112)))[None]
    # The scene has three shapes. A fourth slot is so near `split` that rounding decides its use.
    first, second = (each.slots(pixels, max_objects=4) for each in (segmenter, rough))
    assert first.used.sum() == 4 and torch.allclose(first.scores, second.scores, atol=0.03)
    assert (first.masks - second.masks).abs().sum(dim=1).mean() < 0.05
    settings = preset("objects", train_size=42, steps=2, batch_size=2)
    assert np.isfinite(train(settings, scenes[:1], rough.backbone, progress=False).losses).all()


def test_what_a_model_lacks_is_named(segmenter, scenes, backbone):
    with pytest.raises(CwlibError, match="the attention and the keys"):
        segmenter.from_features(scenes[0].image(), torch.zeros(2, 2, 384), torch.ones(5, 4))
    with pytest.raises(CwlibError, match="objects recipe"):
        earlier = Segmenter(ROOT / "book/models/grouping.safetensors", backbone=segmenter.backbone)
        earlier.slots(np.zeros((1, 14, 14, 3), np.uint8))
    with pytest.raises(CwlibError, match="2 or more"):
        preset("objects", slots=1)
    with pytest.raises(CwlibError, match="must be 2 with adapt"):
        preset("adapt", iterations=3)
    with pytest.raises(CwlibError, match="grouping and paper take any backbone"):
        train(preset(backbone=backbone.name, final_norm=False), scenes, backbone)
    with pytest.raises(CwlibError, match="ThingHead model has no slots"):
        Segmenter(ROOT / "cwlib/inference/things.safetensors")


def test_training_lowers_the_loss_and_reloads(segmenter, scenes, tmp_path):
    settings = preset("objects", size=112, train_size=112, steps=40, warmup=5, batch_size=2)
    run = train(settings, scenes[:3], segmenter.backbone, progress=False)
    assert np.mean(run.losses[-10:]) < 0.8 * np.mean(run.losses[:10])
    run.model.save(tmp_path / "model")
    models = run.model, tmp_path / "model"
    first, second = (Segmenter(m, backbone=segmenter.backbone)(scenes[0].image()) for m in models)
    assert len(first) > 1 and np.array_equal(first.objects, second.objects)
