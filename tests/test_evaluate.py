import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import ndimage

from cwlib import CwlibError, cli, datasets, evaluate, protocols
from cwlib.inference.results import paint
from cwlib.scoring import coco
from cwlib.scoring.boxes import solid_box

# Two objects side by side over a background. The centre square drops two columns on each side.
TRUTH = np.zeros((8, 12), np.uint8)
TRUTH[:4, :6], TRUTH[:4, 6:] = 1, 2


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, labels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (labels if isinstance(labels, Image.Image) else Image.fromarray(labels)).save(name)


def dump(name, content, encoding="utf-8"):
    Path(name).write_text(json.dumps(content), encoding)
    return name


def instances(**changes):
    polygons = [[0, 0, 6, 0, 6, 4, 0, 4]], [[6, 0, 12, 0, 12, 4, 6, 4]]
    common = {"image_id": 1, "category_id": 1, "iscrowd": 0} | changes
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 12, "height": 8}],
        "annotations": [{"segmentation": each, **common} for each in polygons],
    }


def test_discovery_by_hand_in_a_table_and_as_json(capsys):
    for name, found in ("a", TRUTH), ("sub/b", (TRUTH > 0).astype(np.uint8)):
        save(f"truth/{name}.png", paint(TRUTH)), save(f"found/{name}.png", found)
    assert cli.main(["evaluate", "found", "--truth", "truth", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result == evaluate("found", "truth") and "mBO-c" not in result
    assert [result[name] for name in ("images", "masks", "FG-ARI", "mBO-i")] == [2, 2.5, 50, 75]
    assert result["intervals"]["mBO-i"] == [50, 100] and result["one segment"]["mBO-i"] == 25
    assert cli.main(["evaluate", "found", "--truth", "truth"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "discovery, standard protocol: 2 images, 2.5 masks an image"
    assert lines[4].split() == ["mBO-i", "75.0", "50.0", "to", "100.0", "25.0"]


@pytest.mark.parametrize(("protocol", "expected"), [("standard", 100), ("spot", 50)])
def test_255_is_ignored_or_background(protocol, expected):
    save("truth/a.png", paint(np.where(TRUTH == 2, 255, TRUTH)))
    save("found/a.png", TRUTH > 0)
    assert evaluate("found", "truth", protocol=protocol)["mBO-i"] == expected


@pytest.mark.parametrize("protocol", ["standard", "spot", "authors"])
@pytest.mark.parametrize("dataset", ["voc", "coco"])
def test_saved_masks_score_as_in_the_books_evaluator(benchmarks, monkeypatch, dataset, protocol):
    samples, rows = datasets.load(dataset, "val", benchmarks)[:8], []
    monkeypatch.setitem(datasets.LOADERS, dataset, lambda *_: samples)
    for sample in samples:
        save(f"found/{sample.name}.png", labels := np.array(sample.image())[..., 1] // 64)
        known, seen = protocols.truth(sample, protocol), protocols.view(protocol).labels(labels)
        rows.append(protocols.score(known, seen, protocol))
    result = evaluate("found", f"{dataset}:val", protocol=protocol)
    assert {name: result[name] for name in rows[0]} == pytest.approx(protocols.summarise(rows))


@pytest.mark.parametrize(
    "found",
    [
        Image.fromarray(TRUTH.astype(np.uint16) * 30_000),
        Image.fromarray(TRUTH).convert("RGB"),
        Image.fromarray(TRUTH).convert("LA"),
        Image.fromarray(TRUTH * 100).quantize(3),
    ],
)
def test_labels_however_they_were_saved(found):
    save("truth/a.png", found), save("found/deeper/a.PNG", TRUTH), save("found/._a.png", TRUTH)
    assert evaluate("found", "truth")["mIoU"] == evaluate("truth", "found")["mIoU"] == 100


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("true", [TRUTH, 255 * (TRUTH > 0).astype(np.uint8)])
def test_the_salient_object_by_hand(white, true):
    save("truth/a.png", true), save("found/a.png", white * (TRUTH == 1).astype(np.uint8))
    result = evaluate("found", "truth", "saliency")
    assert [result[name] for name in ("IoU", "Acc", "maxF")] == pytest.approx([50, 75, 81.25])
    assert result["one segment"]["Acc"] == 50


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_a_soft_edge_is_not_taken_for_objects(kind):
    soft = np.tile([0, 0, 0.25, 0.75, 1, 1, 1, 1], (8, 1))
    save("truth/a.png", (soft * np.iinfo(kind).max).astype(kind)), save("found/a.png", soft > 0.5)
    with pytest.raises(CwlibError, match=r"a\.png looks like .* the task is saliency"):
        evaluate("found", "truth")
    assert evaluate("found", "truth", "saliency")["IoU"] == 100
    assert evaluate("truth", "truth", "discovery")["mBO-i"] == 100


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a": TRUTH}, "no prediction for 1 of the 2 images: b"),
        ({"a": TRUTH, "b": TRUTH.T}, r"b\.png is 8 x 12, and its truth is 12 x 8"),
        ({"a": TRUTH, "x/b": TRUTH, "y/b": TRUTH}, "x/b and y/b could both be"),
        ({"a": TRUTH, "b": paint(TRUTH).convert("RGB")}, r"b\.png holds colours"),
    ],
)
def test_a_test_set_never_shrinks(files, cause):
    save("truth/a.png", TRUTH), save("truth/b.png", TRUTH)
    for name, labels in files.items():
        save(f"found/{name}.png", labels)
    with pytest.raises(CwlibError, match=cause):
        evaluate("found", "truth")


@pytest.mark.parametrize(
    "changes",
    [{"image_id": "1"}, {"category_id": 0}, {"category_id": "cat"}, {"iscrowd": None}, {"id": 0}],
)
def test_coco_files_as_people_have_them(changes):
    content = instances(**changes)
    content["images"][0] |= {"width": 12.0, "file_name": "photos\\a.jpg"}
    content["annotations"] = [
        {k: v for k, v in each.items() if v is not None} for each in content["annotations"]
    ]
    save("found/a.png", TRUTH)
    result = evaluate("found", dump("truth.json", content, "utf-8-sig"))
    assert (result["mBO-i"], result["mBO-c"]) == (100, 50)
    ranked = instances(score=1)
    ranked["images"][0]["file_name"] = "/data/photos/a.png"
    for found in ranked, ranked["annotations"]:
        assert evaluate(dump("found.json", found), "truth.json")["AP"] == pytest.approx(100)
    assert evaluate(dump("found.json", instances()), "truth.json")["mBO-i"] == 100


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"segmentation": [[0, 0, None, 0, 6, 4]]}, "a coordinate is null"),
        ({"segmentation": [[0, 0, 1e12, 0, 6, 4]]}, "far outside"),
        ({"segmentation": {"size": [12, 8], "counts": [96]}}, "its size is"),
        ({"segmentation": {"size": [8, 12], "counts": [9, 900]}}, "do not cover"),
        ({"segmentation": {"size": [8, 12], "counts": "99"}}, "do not cover"),
        ({"image_id": 2}, "no image with the id 2"),
        ({"score": None}, "a score of a.jpg"),
    ],
)
def test_a_faulty_annotation_is_named(changes, cause):
    with pytest.raises(CwlibError, match=cause):
        evaluate(dump("found.json", instances(**{"score": 1} | changes)), dump("t", instances()))


def blobs(rng, shape=(30, 41)):
    return ndimage.gaussian_filter(rng.normal(size=shape), 2) > rng.uniform(-0.1, 0.1)


def test_ap_is_pycocotools_own():
    rng, found = np.random.default_rng(0), []
    truth = {"info": {}, "images": [], "annotations": [], "categories": [{"id": 1}]}
    for number in range(12):
        truth["images"].append({"id": number, "file_name": f"{number}", "width": 41, "height": 30})
        ids = {"image_id": number, "category_id": 1}
        for _ in range(rng.integers(4)):
            mask, top = blobs(rng, (15, 20)), int(rng.integers(15))
            more = {"id": len(truth["annotations"]) + 1, "iscrowd": int(rng.random() < 0.2)}
            truth["annotations"].append(coco.annotation(mask, 3, top, (41, 30), **ids, **more))
            for noise in rng.random(rng.integers(4)) ** 2:
                guess, score = mask ^ (rng.random(mask.shape) < noise / 2), round(rng.random(), 1)
                found.append(coco.annotation(guess, 3, top, (41, 30), **ids, score=score))
    result = evaluate(dump("found.json", found), dump("truth.json", truth))
    for kind, prefix in ("segm", ""), ("bbox", "box "):
        evaluator = COCOeval(known := COCO("truth.json"), known.loadRes("found.json"), kind)
        evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
        ours = [result[prefix + name] for name in ("AP", "AP50", "AR")]
        assert ours == pytest.approx(100 * evaluator.stats[[0, 1, 8]])
    low, high = result["intervals"]["AP"]
    assert 0 < low < result["AP"] < high < 100


@pytest.mark.parametrize("seed", range(10))
def test_runs_and_polygons_give_back_their_mask(seed):
    whole = blobs(np.random.default_rng(seed)) | (seed == 0)
    top, left = seed % 2 * 7, seed % 3 * 5
    whole[:top], whole[:, :left] = False, False
    found = coco.annotation(whole[top:, left:], left, top, (41, 30))
    expected = rle.encode(np.asfortranarray(whole, np.uint8))
    assert found["segmentation"]["counts"] == expected["counts"].decode()
    drawn = rle.merge(rle.frPyObjects(coco.outlined(found)["segmentation"], 30, 41))
    assert np.array_equal(rle.decode(drawn), whole)


@pytest.mark.parametrize("scale", [1, 101])
def test_a_speck_is_outside_a_box_and_a_second_piece_inside(scale):
    mask = np.zeros((40, 40), bool)
    mask[5:15, 5:15] = mask[20:24, 5:9] = mask[38:, 38:] = True
    large = mask.repeat(scale, 0).repeat(scale, 1)
    assert solid_box(large) == tuple(scale * side for side in (5, 5, 15, 24))
