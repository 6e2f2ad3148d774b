import numpy as np
import py_sod_metrics as sod
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

from cwlib import CwlibError, saliency
from cwlib.baselines import lost, tokencut
from cwlib.datasets import Sample, Truth


def test_hand_scored_case():
    truth = np.array([[1, 1, 1, 1, 0, 0, 0, 0]], bool)
    scores = saliency.score(truth, np.array([[1.0, 1, 0, 0, 0, 0, 0, 0]]))
    assert (scores["Acc"], scores["IoU"], scores["MAE"]) == (0.75, 0.5, 0.25)
    assert scores["F"][128] == pytest.approx(0.8125)
    assert scores["maxF (authors)"] == pytest.approx(0.9237, abs=1e-4)


def test_only_the_authors_f_takes_a_threshold_for_each_image():
    truth = np.array([[1, 0]], bool)
    rows = [saliency.score(truth, np.array([soft])) for soft in ([0.3, 0.2], [0.9, 0.8])]
    means = saliency.summarise(rows)
    assert means["maxF (authors)"] == pytest.approx(100)
    assert means["maxF"] == pytest.approx(100 * (1 + 0.65 / 1.15) / 2)


def test_the_cut_is_above_one_half():
    truth = np.ones((1, 2), bool)
    assert saliency.score(truth, np.array([[0.5, 0.501]]))["IoU"] == 0.5


def test_scores_equal_pysodmetrics():
    rng = np.random.default_rng(0)
    handlers = {
        "F": sod.FmeasureHandler(with_dynamic=True, with_adaptive=False, beta=0.3),
        "IoU": sod.IOUHandler(with_dynamic=False, with_adaptive=False, with_binary=True),
        "Acc": sod.OverallAccuracyHandler(False, False, with_binary=True),
    }
    theirs, error, rows = sod.FmeasureV2(handlers), sod.MAE(), []
    for _ in range(6):
        field = gaussian_filter(rng.normal(size=(40, 50)), 4)
        truth, soft = field > 0.01, (0.5 + 5 * field + rng.normal(0, 0.2, field.shape)).clip(0, 1)
        levels = (255 * soft).round().astype(np.uint8)
        rows.append(saliency.score(truth, levels / 255))
        for metric in (theirs, error):
            metric.step(levels, 255 * truth.astype(np.uint8))
    expected = theirs.get_results()
    expected = {"maxF": expected["F"]["dynamic"].max(), "MAE": error.get_results()["mae"]} | {
        name: expected[name]["binary"] for name in ("IoU", "Acc")
    }
    ours = saliency.summarise(rows)
    assert {name: ours[name] / 100 for name in expected} == pytest.approx(expected, abs=1e-6)


def test_corloc_boxes_the_largest_piece():
    mask = np.zeros((10, 10), bool)
    assert saliency.largest_box(mask) is None
    mask[0, 0] = mask[1:5, 1:3] = True
    assert saliency.largest_box(mask) == (1, 1, 3, 5)
    assert saliency.located(np.array([[8, 8, 9, 9], [1, 1, 5, 5]]), (1, 1, 3, 5))
    assert not saliency.located(np.array([[1, 1, 5, 6]]), (1, 1, 3, 5))
    assert not saliency.located(np.array([[1, 1, 5, 5]]), None)


def test_the_evaluator_scores_masks_or_boxes_at_native_size(backbone):
    image, mask = Image.new("RGB", (50, 30)), np.zeros((30, 50), bool)
    mask[:10, :10] = True

    def run(sample):
        def predict(case):
            return {"m": (mask.astype(float), (20, 20, 30, 30))}

        return saliency.evaluate(predict, [sample], backbone, 32, progress=False)["m"]

    scores = run(Sample("a", image, lambda: Truth.of(mask)))
    assert scores["IoU"] == scores["IoU, small"] == 100 and "IoU, large" not in scores
    scores = run(Sample("a", image, boxes=lambda: np.array([[0, 0, 10, 12]])))
    assert scores == {"CorLoc": 100, "CorLoc, own box": 0, "scored": 1}
    with pytest.raises(CwlibError, match="mask of odd is not the size"):
        run(Sample("odd", image, lambda: Truth.of(mask.T)))


@pytest.mark.parametrize("method", [lambda keys: lost(keys, 20), tokencut])
def test_graph_methods_find_a_planted_object(method):
    planted = torch.zeros(12, 15)
    planted[3:7, 5:10] = 1
    keys = (2 * planted[..., None] - 1) * torch.randn(32) + 0.3 * torch.randn(12, 15, 32)
    assert torch.equal(method(keys), planted)
