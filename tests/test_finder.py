import numpy as np
import pytest
import torch
from PIL import Image

from cwlib import CwlibError, Finder, datasets, grouping, metrics, preset, saliency, train
from cwlib.book.photos import photo
from cwlib.cli import main
from cwlib.objects.head import SHIPPED
from cwlib.salient import SalientHead


@pytest.fixture(scope="module")
def finder():
    return Finder(device="cpu", precision="float32")


def on_grass(side, left, top):
    y, x = np.indices((side, side)) / side - 0.5
    disc = Image.fromarray(np.hypot(x, y) < 0.5)
    flower = photo("flower").image().crop((215, 130, 415, 330)).resize((side, side))
    scene, truth = photo("grass").image().resize((400, 400)), Image.new("1", (400, 400))
    scene.paste(flower, (left, top), disc)
    truth.paste(disc, (left, top))
    return scene, np.array(truth)


@pytest.mark.parametrize(("side", "left", "top"), [(50, 280, 60), (180, 40, 150), (400, 0, 0)])
def test_objects_of_every_size(finder, side, left, top):
    scene, truth = on_grass(side, left, top)
    result = finder(scene)
    assert metrics.iou(truth, result.mask) > 0.85
    assert np.abs(np.array(result.box) - (left, top, left + side, top + side)).max() < 0.1 * side
    assert result.soft.dtype == np.float32 and 0 <= result.soft.min() < result.soft.max() <= 1


@pytest.mark.parametrize(
    "pixels",
    [
        np.zeros((1, 1)),
        np.full((300, 400, 3), (30, 90, 200)),
        np.random.default_rng(0).normal(200, 3, (300, 400, 3)),
        np.tile(np.linspace(0, 255, 400), (300, 1)),
    ],
)
def test_a_blank_image_has_no_mask_and_no_box(finder, pixels):
    result = finder(pixels.astype(np.uint8))
    assert result.mask.shape == pixels.shape[:2] and not result.mask.any() and result.box is None


@pytest.mark.parametrize("fault", ["empty", "full", "inverted", None])
def test_only_a_sound_mask_teaches_itself(fault, monkeypatch):
    planted, own = torch.zeros(2, 16, 16)
    planted[4:12, 4:12] = own[4:12, 4:8] = 1
    logits = {"empty": 0 * own - 1, "full": 0 * own + 1, "inverted": 0.5 - planted}
    model = SalientHead(preset("foreground", seed_steps=0), 64)
    monkeypatch.setattr(model, "forward", lambda *_: logits.get(fault, own - 0.5))
    features = torch.where(planted[..., None] > 0, *torch.randn(2, 64))
    expected = torch.kron(planted if fault else own, torch.ones(4, 4))
    guide = 255 * expected[..., None].expand(-1, -1, 3)
    assert torch.equal(model.target(features, features, planted[..., None] + 0.1, guide), expected)


def test_weak_groups_are_dropped_and_the_box_takes_one_of_two_touching_objects():
    groups = np.repeat([[0, 0, 0, 1, 1, 2, 2, 3]], 4, axis=0)
    logits, main_piece = grouping.main_object(torch.tensor([4, 3.5, 1, -3])[groups], groups)
    assert (logits[0] > 0).tolist() == [True] * 5 + [False] * 3
    assert main_piece[0].tolist() == [1] * 3 + [0] * 5


def test_training_learns_the_shapes_without_their_labels(finder, scenes):
    sizes = {"size": 168, "train_size": 168, "steps": 60, "seed_steps": 30, "batch_size": 2}
    run = train(preset("foreground", **sizes), scenes[1:], finder.backbone, progress=False)
    found = Finder(run.model, backbone=finder.backbone)(scenes[0].image())
    assert metrics.iou(scenes[0].truth().instances > 0, found.mask) > 0.5


def test_the_box_keeps_the_head_and_a_portrait_its_shoulders(finder):
    astronaut = photo("astronaut").image()
    left, top, right, bottom = finder(astronaut).box
    assert top < 30 and bottom == 512 and left < 160 < 290 < right
    for window in (100, 10, 370, 330), (140, 30, 310, 210):
        portrait = finder(astronaut.crop(window))
        assert portrait.mask[-12].mean() > 0.7 and portrait.box[1] < 20


def test_a_slot_model_is_refused():
    with pytest.raises(CwlibError, match="does not find the foreground"):
        Finder(SHIPPED)


def test_the_command(tmp_path, capsys):
    scene, truth = on_grass(180, 40, 150)
    exif = Image.Exif()
    exif[0x0112] = 6
    scene.crop((0, 0, 300, 400)).rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif)
    Image.new("L", (20, 10)).save(tmp_path / "a.cutout.bmp")
    (tmp_path / "broken.png").write_text("no")
    out = tmp_path / "out"
    for _ in range(2):
        assert main(["foreground", str(tmp_path), "--out", str(out)]) == 1
        said = capsys.readouterr()
        assert "broken.png" in said.err and "2 of 3" in said.out
    mask, cutout = (np.array(Image.open(out / name)) for name in ("a.png", "a.cutout.png"))
    assert set(np.unique(mask)) == {0, 255} and metrics.iou(truth[:, :300], mask) > 0.85
    assert np.array_equal(cutout[..., 3], mask) and not cutout[mask == 0].any()
    assert np.array(Image.open(out / "a.cutout.bmp.png")).shape == (10, 20)

    assert main(["segment", str(tmp_path / "a.jpg"), "--out", str(out)]) == 1
    assert "another cwlib command wrote it" in capsys.readouterr().err


def test_the_shipped_model_is_the_recipe_and_scores_well_on_real_masks(finder, benchmarks):
    assert finder.model.settings == preset("foreground")

    def predict(case):
        return {"": finder.from_features(case.image, case.seen).soft}

    samples = datasets.load("duts", "train", benchmarks)[::80]
    scores = saliency.evaluate(predict, samples, finder.backbone, 448, finder.outputs, False)[""]
    assert scores["IoU"] > 83
