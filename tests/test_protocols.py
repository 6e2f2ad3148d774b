import numpy as np
import pytest
import torch
from PIL import Image

from cwlib import protocols
from cwlib.baselines import kmeans_masks, one_segment
from cwlib.datasets import Sample, Truth
from cwlib.experiments import Experiment, Split
from cwlib.masks import to_labels


def sample(labels):
    """An image whose grey level is its label. Both protocols' truths come from it."""
    truth = Truth(np.where(labels == 255, -1, labels), (labels == 1) | (labels == 2), labels)
    return Sample("", Image.fromarray(labels.astype(np.uint8)), lambda: truth)


@pytest.fixture
def samples():
    labels = np.zeros((448, 896), np.int32)
    labels[:, :224] = 3  # Outside both windows.
    labels[:, 224:336] = 1  # Only in the centre square, of which it is a quarter.
    labels[:, 336:448] = 2  # A quarter of the centre square; half of the authors' window.
    return [sample(labels), sample(np.zeros((30, 40), np.int32))]


def predict(case):
    return {"one": to_labels(one_segment(case.features), case.image.size)}


def test_the_standard_protocol_by_hand(samples, backbone):
    scores = protocols.evaluate(predict, samples, backbone, 32, "standard")["one"]
    expected = {"FG-ARI": 0, "mBO-i": 25, "mBO-c": 50, "mIoU": 12.5, "ARI": 0}
    assert scores == pytest.approx(expected | {"masks": 1, "scored": 1})


def test_the_authors_protocol_by_hand(samples, backbone):
    scores = protocols.evaluate(predict, samples, backbone, 32, "authors")["one"]
    expected = {"FG-ARI": 100, "mBO": 50, "mIoU": 50, "ARI": 50}
    assert scores == pytest.approx(expected | {"masks": 1, "scored": 2})


@pytest.mark.parametrize("protocol", protocols.WINDOWS)
def test_pixels_and_labels_share_a_window(samples, backbone, protocol):
    case, truth = next(protocols.cases(samples, backbone, 32, protocol))
    assert (np.array(case.image)[..., 0] == truth.instances).mean() > 0.99


def test_kmeans_recovers_separate_clusters():
    truth = torch.randint(3, (7, 9))
    features = torch.eye(5)[truth] * (1 + torch.rand(7, 9, 1)) + 0.02 * torch.randn(7, 9, 5)
    found = kmeans_masks(features, 3, 0.1).argmax(0)
    assert len(torch.stack([truth, found]).flatten(1).unique(dim=1).T) == len(found.unique()) == 3


def test_kmeans_copes_with_fewer_distinct_patches_than_clusters():
    assert kmeans_masks(torch.ones(2, 2, 5), 6, 0.1).isfinite().all()


def test_a_record_is_reused_only_for_the_same_settings_images_and_labels(
    tiny, scenes, backbone, tmp_path
):
    calls = []

    def record(settings=tiny, training=scenes, test=scenes):
        experiment = Experiment(
            tmp_path, tmp_path, "paper", settings, backbone, Split("", "", training)
        )
        calls.clear()
        result = experiment.record(
            "task", Split("scenes", "val", test), "standard", lambda: calls.append(1) or {"a": 1}
        )
        assert (result["a"], result["test"]["images"]) == (1, len(test))
        return len(calls)

    relabelled = [Sample("", s.source, scenes[0].truth) for s in scenes]
    assert [record(), record()] == [1, 0]
    assert record(settings=tiny.replace(temperature=0.2)) == 1
    assert record(training=scenes[1:]) == record(test=scenes[1:]) == record(test=relabelled) == 1
