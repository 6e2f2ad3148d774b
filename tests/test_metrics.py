import itertools

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, f1_score, jaccard_score

from cwlib import metrics
from cwlib.errors import CwlibError


def table(truth, prediction):
    return metrics.contingency(np.array(truth), np.array(prediction))


def test_scores_by_hand():
    # Both objects fit prediction 1 best, with IoU 2/6 and 3/5. The last pixel is ignored.
    scored = table([0, 0, 0, 1, 1, 1, 2, 2, 2, -1], [0, 0, 0, 0, 1, 1, 1, 1, 1, 1])
    assert metrics.mbo(scored) == pytest.approx((2 / 6 + 3 / 5) / 2)
    assert metrics.miou(scored) == pytest.approx((1 / 6 + 3 / 5) / 2)
    assert metrics.fg_ari(scored) == pytest.approx(0)  # 4 pairs agree, and 6 * 10 / 15 by chance.


def test_one_object_gives_an_fg_ari_of_one_or_zero():
    assert metrics.fg_ari(table([0, 1, 1, 1], [0, 0, 0, 0])) == 1
    assert metrics.fg_ari(table([0, 1, 1, 1], [0, 1, 1, 0])) == 0


def test_unmatched_objects_score_zero_and_absent_ones_are_left_out():
    assert metrics.miou(table([1, 1, 7, 7], [0, 0, 0, 0])) == 0.25
    assert np.isnan(metrics.mbo(table([0, 0], [0, 1])))


@pytest.mark.parametrize("seed", range(10))
def test_scores_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(-1, 4, (13, 17))
    prediction = np.where(rng.random(truth.shape) < 0.5, truth + 1, rng.integers(0, 5, truth.shape))
    scored = metrics.contingency(truth, prediction)
    true, predicted = truth[truth >= 0], prediction[truth >= 0]
    assert metrics.ari(scored) == pytest.approx(adjusted_rand_score(true, predicted))
    expected = adjusted_rand_score(true[true > 0], predicted[true > 0])
    assert metrics.fg_ari(scored) == pytest.approx(expected)

    pairs = [[jaccard_score(true == t, predicted == p) for p in range(5)] for t in (1, 2, 3)]
    assert metrics.mbo(scored) == pytest.approx(np.max(pairs, axis=1).mean())
    matchings = itertools.permutations(range(5), 3)
    best = max(np.mean([pairs[t][p] for t, p in enumerate(choice)]) for choice in matchings)
    assert metrics.miou(scored) == pytest.approx(best)

    assert metrics.iou(true > 1, predicted > 1) == pytest.approx(
        jaccard_score(true > 1, predicted > 1)
    )
    assert metrics.dice(true > 1, predicted > 1) == pytest.approx(f1_score(true > 1, predicted > 1))


def test_ari_does_not_overflow_on_large_images():
    truth = np.arange(4_000_000) % 2
    prediction = truth ^ (np.arange(4_000_000) % 7 == 0)
    assert metrics.ari(metrics.contingency(truth, prediction)) == pytest.approx((5 / 7) ** 2, 1e-4)


def test_empty_masks():
    empty, full = np.zeros(4, bool), np.ones(4, bool)
    assert (metrics.iou(empty, empty), metrics.dice(empty, empty)) == (1, 1)
    assert (metrics.iou(empty, full), metrics.dice(full, empty)) == (0, 0)


def test_shapes_must_agree():
    with pytest.raises(CwlibError, match="shape"):
        metrics.contingency(np.zeros((2, 3), int), np.zeros((1, 3), int))
