import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle

from cwlib import datasets
from cwlib.errors import CwlibError


def test_voc_reads_palette_indices_and_lists_saved_on_windows(tmp_path):
    base = tmp_path / "VOCdevkit/VOC2012"
    for folder, labels in [
        ("SegmentationObject", [0, 1, 2, 255]),
        ("SegmentationClass", [0, 17, 17, 255]),
    ]:
        (base / folder).mkdir(parents=True)
        mask = Image.fromarray(np.array([labels], np.uint8))
        mask.putpalette(bytes(range(256))[::-1] * 3)
        mask.save(base / folder / "a.png")
    (base / "ImageSets/Segmentation").mkdir(parents=True)
    (base / "ImageSets/Segmentation/val.txt").write_bytes(b"\xef\xbb\xbfa\r\n\r\nabsent\r\n")

    present, absent = datasets.load("voc", "val", tmp_path)
    truth = present.truth()
    assert truth.instances.tolist() == [[0, 1, 2, -1]]
    assert truth.classes.tolist() == [[0, 17, 17, -1]]
    assert truth.authors.tolist() == [[0, 17, 17, 255]]
    with pytest.raises(CwlibError, match=r"absent\.jpg"):
        absent.image()


def test_coco_under_both_protocols(tmp_path):
    def annotation(number, row, category, crowd=0):
        code = rle.encode(np.asfortranarray([row], np.uint8))
        code["counts"] = code["counts"].decode()
        fields = {"id": number, "image_id": 7, "category_id": category, "iscrowd": crowd}
        return fields | {"segmentation": code}

    content = {
        "images": [{"id": 7, "file_name": "7.jpg", "height": 1, "width": 6}],
        "categories": [],
        "annotations": [
            annotation(1, [1, 0, 0, 0, 0, 0], 18),
            annotation(2, [0, 1, 1, 0, 0, 0], 18),
            annotation(3, [0, 0, 1, 1, 0, 0], 3),
            annotation(4, [0, 0, 0, 1, 1, 0], 3, crowd=1),
        ],
    }
    (tmp_path / "coco/val2017").mkdir(parents=True)
    (tmp_path / "coco/annotations").mkdir()
    (tmp_path / "coco/annotations/instances_val2017.json").write_text(json.dumps(content))
    truth = datasets.load("coco", "val", tmp_path)[0].truth()
    assert truth.instances.tolist() == [[1, 2, -1, 3, 0, 0]]
    assert truth.classes.tolist() == [[18, 18, 18, 3, 0, 0]]
    assert truth.authors.tolist() == [[0, 1, 3, 5, 3, 0]]


@pytest.mark.parametrize("name", ["voc", "coco"])
def test_a_missing_dataset_gets_its_layout_and_command(tmp_path, name):
    with pytest.raises(CwlibError, match=f"should hold .* data_scripts/fetch.py {name}"):
        datasets.load(name, "val", tmp_path)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(CwlibError, match="no image"):
        datasets.folder(tmp_path)


def test_scenes_repeat_and_their_masks_follow_the_pixels(scenes):
    assert [s.digest for s in datasets.scenes(2)] == [s.digest for s in scenes[:2]]
    assert datasets.scenes(1, seed=1)[0].digest != scenes[0].digest
    for sample in scenes:
        saturation = np.array(sample.image().convert("HSV"))[..., 1]
        assert np.array_equal(saturation > 128, sample.truth().instances > 0)


@pytest.mark.parametrize("name", ["voc", "coco"])
def test_real_labels_have_their_images_size(benchmarks, name):
    for sample in datasets.load(name, "val", benchmarks)[:50]:
        assert sample.truth().instances.shape == sample.image().size[::-1]


def test_a_folder_below_the_root_is_a_dataset(tmp_path):
    (tmp_path / "mine").mkdir()
    Image.new("RGB", (4, 4)).save(tmp_path / "mine/a.png")
    assert [sample.name for sample in datasets.load("folder", "mine", tmp_path)] == ["a.png"]
