import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import binary_fill_holes

from cwlib import CwlibError, CyclicWalks, Finder, peekaboo, preset, train
from cwlib.bilateral import BilateralSolver
from cwlib.images import Native
from cwlib.peekaboo import Peekaboo, holes
from cwlib.peekaboo.holes import Hidden, Squashed
from cwlib.training import learning_rate


def inputs():
    keys = torch.randn(2, 6, 6, 12)
    return keys, torch.rand(2, 6, 6, 3), 255 * torch.rand(2, 48, 48, 3), keys + torch.randn(12)


def test_the_released_head_and_schedule():
    settings = preset("peekaboo")
    assert sum(p.numel() for p in Peekaboo(settings, 384).parameters()) == 385
    rates = [learning_rate(settings, step) for step in (0, 49, 50, 499)]
    assert rates == pytest.approx([0.05, 0.05, 0.0475, 0.05 * 0.95**9])


def test_the_terms_by_hand():
    model = Peekaboo(preset("peekaboo"), 1)
    model.load_state_dict({"head.weight": torch.ones(1, 1), "head.bias": torch.zeros(1)}, False)
    keys = torch.ones(1, 4, 4, 1)
    terms = model.terms(keys, keys, torch.zeros(1, 32, 32, 3), -2 * keys)
    # All of the image is foreground at logit 1, and none of the hidden copy at logit -2.
    own, other = math.log1p(math.exp(-1)), math.log1p(math.exp(-2))
    expected = {"refined": 1.5 * own, "hidden": other, "consistency": 1, "sharpening": 4 * own}
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected)


def test_consistency_has_a_gradient_only_when_soft():
    assert not Peekaboo(preset("peekaboo"), 12).terms(*inputs())["consistency"].requires_grad
    model = Peekaboo(preset("peekaboo", consistency="soft"), 12)
    model.terms(*inputs())["consistency"].backward()
    assert model.head.weight.grad.abs().sum() > 0


def test_found_drops_its_seed_after_100_steps():
    model = Peekaboo(preset("found"), 12)
    for model.step, last in ((99, "seed"), (100, "sharpening")):
        assert list(model.terms(*inputs()[:3])) == ["refined", last]


def test_founds_seed_is_what_differs_from_the_least_attended_patch():
    planted = torch.zeros(1, 6, 6, dtype=torch.bool)
    planted[0, 1:3, 2:5] = True
    keys = torch.where(planted[..., None], *torch.randn(2, 300))
    heads = planted[..., None] + 0.1 * torch.rand(1, 6, 6, 3)
    assert torch.equal(peekaboo.found_seed(keys, heads), planted)


def test_zeta_fills_holes_and_keeps_the_input_where_the_solver_strays():
    guides = torch.zeros(3, 96, 96, 3)
    guides[0, 24:72, 24:72], guides[0, 40:56, 40:56] = 255, 0
    guides[2, 8:88, 8:88] = 255
    square = torch.zeros(12, 12, dtype=torch.bool)
    square[3:9, 3:9] = True
    masks = torch.stack([square, square, guides[2, ::8, ::8, 0] > 0])
    masks[0, 5:7, 5:7] = masks[2, 5, 5] = False
    result = peekaboo.zeta(masks, BilateralSolver(guides)).bool()
    assert torch.equal(result[0], square)
    assert torch.equal(result[1], square)  # On a blank guide the solver erases it.
    assert torch.equal(result[2], masks[2])  # So large that it is inverted, and then dropped.


def test_zeta_keeps_each_patch_that_the_object_touches_at_its_centre():
    guides, masks = torch.zeros(1, 96, 96, 3), torch.zeros(1, 12, 12, dtype=torch.bool)
    # A patch is read at its pixels 3 and 4. The object reaches pixel 3 of row 9 and column 9.
    guides[0, 24:76, 24:76], masks[0, 3:9, 3:9] = 255, True
    expected = torch.zeros_like(masks)
    expected[0, 3:10, 3:10] = True
    assert torch.equal(peekaboo.zeta(masks, BilateralSolver(guides)).bool(), expected)


def test_a_view_starts_from_a_short_side_of_224():
    stripes = Image.fromarray(np.tile(np.repeat([0, 255], 20).astype(np.uint8), (1120, 28)))
    # Stripes 20 pixels wide are 4 at 224, and at a scale of 0.1 they are lost.
    assert Squashed(224).pixels(stripes).std() > 80 > 10 > Squashed(224, 0.1).pixels(stripes).std()


def test_at_native_size_a_patch_spans_eight_pixels_and_the_padding_is_cut_off():
    image, model = Image.new("RGB", (21, 16), "red"), Peekaboo(preset("peekaboo"), 1)
    pixels = Native(16).pixels(image)
    assert pixels.shape == (32, 48, 3) and pixels[0, 41:43].tolist() == [
        [255, 0, 0],
        [124, 116, 104],
    ]
    model.load_state_dict({"head.weight": torch.ones(1, 1), "head.bias": torch.zeros(1)}, False)
    mask = model.mask(torch.tensor([-1.0, -1, 1]).expand(1, 2, 3)[..., None], image) > 0.5
    assert mask.tolist() == [[False] * 16 + [True] * 5] * 16
    assert Native(1).pixels(Image.new("RGB", (4000, 3000))).size <= 3 * 6400


def test_holes_are_filled_as_scipy_fills_them():
    mask = np.random.default_rng(0).random((40, 40)) < 0.4
    assert np.array_equal(peekaboo.head._tidy(mask), binary_fill_holes(mask))


@pytest.mark.parametrize(("kind", "low", "high"), [("light", 0.01, 0.25), ("heavy", 0.45, 0.65)])
def test_generated_holes(kind, low, high):
    masks = [holes.generate(kind, seed, 224) for seed in range(8)]
    assert all(low <= mask.mean() <= high for mask in masks)
    assert len({mask.tobytes() for mask in masks}) == 8
    assert np.array_equal(masks[3], holes.generate(kind, 3, 224))


def test_shifted_holes_all_differ_and_hide_as_much():
    rng, black = np.random.default_rng(0), Image.new("RGB", (8, 8))
    views = [holes.Shifted.random(Squashed(96), "heavy", rng) for _ in range(40)]
    masks = [view.pixels(black).any(axis=-1) for view in views]
    assert all(0.44 <= mask.mean() <= 0.65 for mask in masks)
    assert len({mask.tobytes() for mask in masks}) == 40
    assert np.array_equal(masks[0], views[0].pixels(black).any(axis=-1))


def test_a_folder_of_masks_hides_its_white_pixels(tmp_path, backbone):
    mask = np.zeros((64, 64), np.uint8)
    mask[:32] = 255
    Image.fromarray(mask).save(tmp_path / "a.png")
    view = Hidden.random(Squashed(32), str(tmp_path), np.random.default_rng(0))
    pixels = view.pixels(Image.new("RGB", (90, 50), "red"))
    assert (pixels[16:] == (255, 0, 0)).all()
    assert ((torch.tensor(pixels[:16]) - backbone.mean) / backbone.std).abs().max() < 0.01
    assert str(tmp_path) not in repr(view)
    with pytest.raises(CwlibError, match="not a folder"):
        Hidden.random(Squashed(32), "heavvy", np.random.default_rng(0))


@pytest.mark.parametrize("views", [0, 1])
def test_it_trains_saves_and_finds(tmp_path, backbone, scenes, views):
    sizes = {"size": 96, "train_size": 96, "batch_size": 3, "views": views}
    settings = preset("peekaboo", backbone=backbone.name, steps=3, refine=True, **sizes)
    model = train(settings, scenes, backbone, progress=False).model
    assert not torch.equal(model.head.weight, Peekaboo(settings, 384).head.weight)
    model.save(path := tmp_path / "model.safetensors")
    assert Finder(path, backbone=backbone)(scenes[0].image().resize((70, 50))).soft.shape == (
        50,
        70,
    )
    with pytest.raises(CwlibError, match="holds a Peekaboo model"):
        CyclicWalks.load(path)
