import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import interpolate

from cwlib import masks
from cwlib.metrics import iou


@pytest.mark.parametrize("shape", [(5, 7, 11), (2, 9, 8), (1, 3, 3), (3, 1, 6), (300, 2, 1)])
@pytest.mark.parametrize("size", [(3, 2), (11, 7), (31, 47), (1, 40), (700, 500)])
def test_labels_match_one_bilinear_enlargement(shape, size, monkeypatch):
    monkeypatch.setitem(masks.STRIP, "cpu", 2**14)
    soft = torch.rand(shape)
    expected = interpolate(soft[None], size[::-1], mode="bilinear")[0].argmax(0).numpy()
    assert (masks.to_labels(soft, size) == expected).mean() > 0.9999


def test_a_mask_that_wins_no_corner_can_win_between_them():
    soft = torch.tensor([[[1.0, 0.0]], [[0.0, 1.0]], [[0.7, 0.7]]])
    assert masks.to_labels(soft, (6, 1)).tolist() == [[0, 0, 2, 2, 1, 1]]


@pytest.mark.parametrize("height", [1, 48, 49, 130])
def test_averaging_in_strips_equals_the_formula(height, monkeypatch):
    monkeypatch.setitem(masks.STRIP, "cpu", 1)
    soft, colours = torch.rand(2, 3, height, 9, dtype=torch.float64)
    y, x = np.indices((height, 9))
    ways = [(a * d, b * d) for d in (1, 2) for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b]
    ys, xs = zip(*(((y + a).clip(0, height - 1), (x + b).clip(0, 8)) for a, b in ways), strict=True)
    near = slice(None), np.stack(ys), np.stack(xs)
    gap = (colours[near] - colours[:, None]).norm(dim=0)
    weights, expected = (-gap / (0.002 + 0.2 * gap.mean(0))).softmax(0), soft
    for _ in range(3):
        expected = (expected[near] * weights).sum(1)
    torch.testing.assert_close(masks.average(soft[None], colours[None], (1, 2), 3)[0], expected)


@pytest.mark.parametrize(("width", "limit"), [(320, 1_500_000), (1280, 300_000)])
def test_refinement_moves_a_blocky_mask_onto_the_edge(width, limit, monkeypatch):
    monkeypatch.setattr(masks, "MAX_REFINED", limit)
    y, x = np.mgrid[: width * 3 // 4, :width] / width
    disc = np.hypot(x - 0.45, y - 0.4) < 0.2
    image = Image.fromarray(np.where(disc[..., None], (200, 40, 40), (40, 90, 200)).astype("B"))
    # Too wide by about half a patch, as masks from patches are.
    blocky = interpolate(torch.tensor(disc)[None, None].float(), (24, 32), mode="area")[0] > 0
    soft = torch.cat([~blocky, blocky]).float()

    refined = masks.refine(soft, image)
    assert refined[0].numel() <= 1.01 * limit
    assert torch.allclose(refined.sum(0), torch.tensor(1.0), atol=1e-4)
    assert iou(disc, masks.to_labels(soft, image.size)) < 0.9
    assert iou(disc, masks.to_labels(refined, image.size)) > 0.98


def test_each_image_of_a_batch_is_refined_as_it_is_alone():
    images = [Image.fromarray(each) for each in torch.randint(256, (3, 50, 70, 3)).byte().numpy()]
    soft = torch.rand(3, 2, 5, 7)
    alone = [masks.refine(*pair, True, 1) for pair in zip(soft, images, strict=True)]
    torch.testing.assert_close(masks.refine_batch(soft, images, True, 1), torch.stack(alone))


@pytest.mark.parametrize("shape", [(13, 17), (1, 2)])
def test_a_gpus_averaging_equals_a_cpus(shape):
    arguments = torch.rand(2, 5, *shape), torch.rand(2, 3, *shape), (1, 2, 4), 3
    torch.testing.assert_close(masks._average_gathered(*arguments), masks._average(*arguments))
