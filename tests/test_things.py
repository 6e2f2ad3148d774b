import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as rle
from scipy import ndimage

import cwlib
from cwlib import CwlibError, Detector, Things, datasets, metrics, preset, train
from cwlib.backbone import Backbone
from cwlib.baselines import maskcut
from cwlib.book.photos import photo
from cwlib.scoring import detection
from cwlib.scoring.boxes import box
from cwlib.things import collages, teacher
from cwlib.things.ranking import own_pieces, rank


@pytest.fixture(scope="module")
def detector():
    return Detector(device="cpu", precision="float32")


def test_a_point_picks_one_of_three_alike(detector):
    bloom = detector(photo("flower").image()).cutout(0)
    bloom, scene = (
        bloom.crop(bloom.getbbox()).resize((170, 170)),
        photo("grass").image().resize((640, 360)),
    )
    for left in 40, 230, 420:
        scene.paste(bloom, (left, 110), bloom)
    truth = np.zeros((360, 640), bool)
    truth[110:280, 230:400] = np.array(bloom)[..., 3] > 128
    things = detector(scene)
    middle = things.at(315, 195)
    assert things.at(315, 140) == middle != things.at(125, 195)
    assert metrics.iou(truth, np.array(things.pick(315, 195))[..., 3]) > 0.8
    assert {things.at(x, 195) for x in (125, 315, 505)} == {0, 1, 2}
    assert things.above().at(5, 5) is None


def test_a_point_on_a_suit_picks_its_head_too(detector):
    alpha = np.array(detector(photo("astronaut").image()).pick(200, 330))[..., 3]
    assert alpha[40, 220] == alpha[100, 220] == 255 and alpha[150, 420] == alpha[60, 40] == 0


def test_a_point_picks_a_whole_person_from_a_group(detector, benchmarks):
    overlaps = []
    for sample in datasets.load("voc", "train", benchmarks):
        known = sample.truth()
        people = (known.instances == n for n in np.unique(known.instances[known.classes == 15]))
        if len(people := [mask for mask in people if mask.mean() > 0.03]) > 2:
            things = detector(sample.image())
            for mask in people:
                y, x = np.unravel_index(ndimage.distance_transform_edt(mask).argmax(), mask.shape)
                overlaps.append(metrics.iou(mask, np.array(things.pick(x, y))[..., 3]))
    assert len(overlaps) > 9 and np.median(overlaps) > 0.5


@pytest.mark.parametrize("size", [(451, 300), (2000, 1333), (9, 6)])
def test_masks_boxes_points_and_annotations_agree(detector, size):
    things = detector(photo("coffee").image().resize(size))
    assert (np.diff(things.scores) <= 0).all() and len(things) <= 100
    points = np.random.default_rng(0).integers(size, size=(20, 2))
    for index, annotation in enumerate(things.annotations()):
        mask, (left, top, right, bottom) = things.mask(index), things.boxes[index]
        assert box(mask) == (left, top, right, bottom)
        assert annotation["bbox"] == [left, top, right - left, bottom - top]
        assert np.array_equal(rle.decode(annotation["segmentation"]), mask)
        assert [things.covers(index, x, y) for x, y in points] == [mask[y, x] for x, y in points]
    assert things.masks.shape == (len(things), *size[::-1]) and (len(things) or size[0] < 10)


@pytest.mark.parametrize("shape", [(1, 1), (300, 400), (1, 5000)])
def test_a_blank_image_has_no_thing(detector, shape):
    things = detector(np.full(shape, 0.5))
    assert (len(things), things.boxes.shape, things.annotations()) == (0, (0, 4), [])
    with pytest.raises(CwlibError, match=r"no thing at \(0, 0\)"):
        things.pick(0, 0)
    with pytest.raises(CwlibError, match="is outside"):
        things.at(-1, 0)


def test_a_coarse_mask_is_enlarged_as_a_whole():
    coarse = np.random.default_rng(0).normal(size=(1, 7, 11)).astype(np.float32)
    coarse[0, :3], coarse[0, :, 8:] = -1, -1
    whole = torch.nn.functional.interpolate(torch.tensor(coarse)[None], (53, 97), mode="bilinear")
    assert np.array_equal(
        Things(Image.new("RGB", (97, 53)), np.ones(1), coarse).masks, whole[0] > 0
    )


def test_one_pass_gives_what_the_three_calls_give(monkeypatch):
    image, passes, look = photo("chelsea").image(), [], Backbone.look
    (segmenter := cwlib.Segmenter()).model.settings = preset(size=448)
    objects, things, subject = segmenter(image), cwlib.detect(image), cwlib.foreground(image)
    monkeypatch.setattr(Backbone, "look", lambda *given: passes.append(1) or look(*given))
    found = cwlib.analyse(image)
    assert passes == [1] and np.array_equal(found.objects.objects, objects.objects)
    assert np.array_equal(found.things.masks, things.masks)
    assert np.array_equal(found.foreground.soft, subject.soft)


def test_like_masks_vote_and_an_overlapping_one_fades():
    masks = torch.tensor([[1, 1, 1, 1, 0, 0], [1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 0]])
    votes, scores = rank(8.0 * masks - 4, torch.tensor([0.6, 0.2, 0.5]))
    assert np.allclose(votes, [[0.75, 0.25, 0], [0, 0, 1]], atol=1e-6)
    assert np.allclose(scores, [0.6, 0.5 * np.exp(-8 / 25)])


def test_a_seed_keeps_its_own_piece():
    logits = torch.tensor([[[3.0, 3, -3, -3, 3]]] * 3)
    kept = own_pieces(logits, torch.tensor([0, 4, 2]))[:, 0] > 0
    assert kept.int().tolist() == [[1, 1, 0, 0, 0], [0, 0, 0, 0, 1], [1, 1, 0, 0, 1]]


def test_the_teachers_score_by_hand():
    mask = torch.zeros(1, 4, 4)
    mask[0, :2, 1:3] = 1  # Two of its eight edges are the border.
    found = teacher.score(mask, torch.ones(1), torch.full((16, 16), 1 / 16), torch.zeros(4, 4))
    assert found.item() == pytest.approx(0.25**2 * 0.75 * 0.5 * 0.5**0.5 / teacher.CERTAIN)


@pytest.mark.parametrize("seed", range(5))
def test_a_collages_answers_lie_on_its_things(seed):
    known = np.zeros((64, 96, 2), np.uint8)
    known[10:40, 20:50] = 1, 200
    image = Image.fromarray(255 * known[..., 0]).resize((192, 128), 0).convert("RGB")
    made = collages.collage(lambda: (image, known), np.random.default_rng(seed))
    picture, answers = (collages.Half(448, side).pixels(made) for side in (False, True))
    assert metrics.iou(picture[..., 0] > 127, answers[..., 0]) > 0.95
    assert set(np.unique(answers[..., 1])) == {0, 200}


def test_a_plain_collage_is_one_photograph_without_its_doubtful_things():
    known = np.zeros((64, 64, 2), np.uint8)
    known[10:30, 10:50], known[40:50, 10:50] = (1, 100), (2, 50)
    taught = Image.new("RGB", (64, 64)), known
    for seed in range(5):
        made = collages.collage(lambda: taught, np.random.default_rng(seed), collages.PLAIN)
        assert np.unique(collages.Half(448, True).pixels(made)).tolist() == [0, 1, 100]


def test_training_on_plain_images_lowers_the_loss_and_reloads(detector, scenes, tmp_path):
    settings = preset("things", size=112, train_size=112, steps=50, warmup=5, batch_size=2)
    run = train(settings, [scene.image() for scene in scenes], detector.backbone, progress=False)
    assert np.mean(run.losses[-10:]) < 0.7 * np.mean(run.losses[:10])
    run.model.save(tmp_path / "model")
    models = run.model, tmp_path / "model"
    first, second = (Detector(m, backbone=detector.backbone)(scenes[0].image()) for m in models)
    assert len(first) and first.annotations() == second.annotations()


def test_maskcut_finds_planted_objects_in_turn():
    labels = torch.zeros(12, 13, dtype=torch.long)
    labels[2:6, 2:6], labels[7:10, 7:11] = 1, 2
    found = maskcut(torch.eye(3)[labels], most=2)
    assert sorted(labels[mask > 0].tolist() for mask in found) == [[1] * 16, [2] * 12]


def test_the_shipped_model_is_the_recipe_and_scores_well_on_real_masks(detector, benchmarks):
    assert detector.model.settings == preset("things")
    samples = datasets.load("voc", "train", benchmarks)[::16]
    rows = [detection.score(s, detector(s.image()).annotations()) for s in samples]
    assert detection.summarise(rows)["AP50"] > 40
