import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import interpolate

from cwlib import masks
from cwlib.metrics import iou


@pytest.mark.parametrize("size", [(3, 2), (31, 47), (1500, 1100)])
def test_labels_match_one_bilinear_enlargement(size):
    soft = torch.rand(5, 7, 11)
    expected = interpolate(soft[None], size[::-1], mode="bilinear")[0].argmax(0).numpy()
    assert (masks.to_labels(soft, size) == expected).mean() > 0.9999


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
