from dataclasses import replace

import numpy as np
import pytest

from cwlib import CwlibError, Segmentation, categorise, metrics
from cwlib.book.categories import commonest


def collection(count, seed=0):
    """Pictures with two kinds of background and one of three subjects, a pixel for each."""
    rng, found, truths = np.random.default_rng(seed), [], []
    for index in range(count):
        features = np.eye(16)[[3, 4, index % 3]] + 0.05 * rng.standard_normal((3, 16))
        salience = np.array([0.1, 0.2, 4.0])
        found.append(
            Segmentation(None, np.array([[0, 1, 2]]), np.arange(3), None, features, salience)
        )
        truths.append(np.array([[0, 0, 1 + index % 3]]))
    return found, truths


@pytest.mark.parametrize("count", [3, 9, 60])
def test_like_subjects_share_a_category_and_the_background_is_zero(count):
    found, truths = collection(count)
    labels = categorise(found, 4)
    assert metrics.semantic(truths, labels) == (1, 1)
    assert not np.concatenate(labels)[:, :2].any()


def test_neighbours_outvote_one_unattended_subject():
    found, truths = collection(150)
    found[0].salience[2] = 0.2
    assert metrics.semantic(truths, categorise(found, 4)) == (1, 1)


def test_scores_tell_an_attended_background_from_the_subjects():
    found, truths = collection(60)
    for result in found:
        result.salience[:] = 1
    assert metrics.semantic(truths, categorise(found, 4))[0] < 0.7
    scored = [replace(result, scores=np.array([0, 0.02, 0.6])) for result in found]
    assert metrics.semantic(truths, categorise(scored, 4)) == (1, 1)


def test_doubtful_objects_follow_the_clear_ones_and_take_no_category():
    found, truths = collection(60)
    found = [replace(result, scores=np.array([0, 0, 0.6])) for result in found]
    for result in found[:20]:  # They have much in common, and would be a cluster.
        result.features[2, 9], result.scores[2] = 2, 0.03
    assert metrics.semantic(truths, categorise(found, 4)) == (1, 1)
    assert categorise(found[:1], 4)[0].tolist() == [[0, 0, 1]]


def test_the_papers_method_clusters_backgrounds_too():
    found, _ = collection(9)
    labels = np.concatenate(categorise(found, 5, method="kmeans"))
    assert [len(set(column)) for column in labels.T] == [1, 1, 3]


def test_small_and_empty_collections():
    found, _ = collection(1)
    assert categorise(found, 21)[0].tolist() == [[0, 0, 1]]
    found[0].salience[:] = 0.1
    assert categorise(found, 21)[0].tolist() == [[0, 0, 0]]
    assert categorise([], 21) == []
    with pytest.raises(CwlibError, match="count"):
        categorise(found, 1)


def test_semantic_scores_pool_the_images_by_hand():
    truths = [np.array([0, 0, 0, 5]), np.array([5, 5, 0, -1])]
    predictions = [np.array([1, 1, 1, 1]), np.array([0, 0, 1, 0])]
    assert metrics.semantic(truths, predictions) == pytest.approx(((4 / 5 + 2 / 3) / 2, 6 / 7))


def test_each_object_takes_its_commonest_scored_class():
    truth = np.array([[2, 2, 1, -1, -1, 1, -1]])
    objects = np.array([[0, 0, 0, 1, 1, 1, 2]], np.uint8)
    assert commonest(truth, objects).tolist() == [[2, 2, 2, 1, 1, 1, 0]]
