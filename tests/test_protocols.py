import json

import numpy as np
import pytest
import torch
from PIL import Image

from cwlib import datasets, protocols
from cwlib.baselines import kmeans_masks, one_segment
from cwlib.datasets import Sample, Truth
from cwlib.masks import to_labels
from cwlib.scoring import discovery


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
    # The second image has no object, which counts in the ARIs alone.
    expected = {"FG-ARI": 50, "mBO-i": 25, "mBO-c": 50, "mIoU": 12.5, "ARI": 50}
    assert scores == pytest.approx(expected | {"masks": 1, "scored": 2})


def test_the_authors_protocol_by_hand(samples, backbone):
    scores = protocols.evaluate(predict, samples, backbone, 32, "authors")["one"]
    expected = {"FG-ARI": 100, "mBO": 50, "mIoU": 50, "ARI": 50}
    assert scores == pytest.approx(expected | {"masks": 1, "scored": 2})


@pytest.mark.parametrize("protocol", discovery.WINDOWS)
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


def test_spot_scores_the_unlabelled_rim_as_background(backbone):
    labels = np.zeros((320, 320), np.int32)
    labels[:80], labels[80:160] = 1, 255
    image = Image.fromarray(labels.astype(np.uint8))
    samples = [Sample("", image, lambda: Truth.of(np.where(labels == 255, -1, labels)))]
    found = [protocols.evaluate(predict, samples, backbone, 32, p) for p in ("standard", "spot")]
    assert [each["one"]["mBO-i"] for each in found] == pytest.approx([100 / 3, 25])


def test_cocos_crowds_and_overlaps_under_each_protocol(tmp_path):
    def strip(number, left, right, category, crowd=0):
        runs = {"size": [320, 320], "counts": [320 * n for n in (left, right - left, 320 - right)]}
        return {"id": number, "image_id": 1, "category_id": category, "iscrowd": crowd} | {
            "segmentation": runs
        }

    strips = [strip(1, 0, 80, 9), strip(2, 40, 120, 5), strip(3, 100, 200, 7, crowd=1)]
    images = [{"id": 1, "file_name": "a.jpg", "width": 320, "height": 320}]
    for folder in ("val2017", "annotations"):
        (tmp_path / "coco" / folder).mkdir(parents=True)
    Image.new("RGB", (320, 320)).save(tmp_path / "coco/val2017/a.jpg")
    text = json.dumps({"images": images, "annotations": strips})
    (tmp_path / "coco/annotations/instances_val2017.json").write_text(text)
    (image,), columns = datasets.load("coco", "val", tmp_path), [20, 60, 90, 110, 150, 300]
    standard, spot = (protocols.truth(image, name) for name in ("standard", "spot"))
    assert standard.instances[0, columns].tolist() == [1, -1, 2, 2, 0, 0]
    assert standard.classes[0, columns].tolist() == [9, 9, 5, 5, 0, 0]
    assert spot.instances[0, columns].tolist() == [1, -1, 2, -1, 3, 0]
    assert spot.classes[0, columns].tolist() == [9, -1, 5, -1, 7, 0]


def test_the_size_is_rounded_to_whole_patches(samples, backbone):
    case, _ = next(protocols.cases(samples, backbone, 45, "standard"))
    assert case.features.shape[:2] == (3, 3)
