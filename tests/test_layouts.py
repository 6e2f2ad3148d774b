"""Each loader, on a small copy of its dataset's official layout."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from tfrecord import TFRecordWriter

from cwlib import CwlibError, datasets
from cwlib.datasets.cocostuff import table

LEFT = np.repeat([[255] * 20 + [0] * 20], 30, axis=0).astype(np.uint8)
PHOTO = np.full((30, 40, 3), (200, 40, 90), np.uint8)


@pytest.fixture
def put(tmp_path):
    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(f"\n{content}\n\n", "utf-8-sig", newline="\r\n")
        elif content is not None:
            Image.fromarray(content).save(path, quality=100, subsampling=0)
        return path

    return write


@pytest.mark.parametrize(
    ("dataset", "images", "masks"),
    [
        ("duts", "DUTS-TE/DUTS-TE-Image", "DUTS-TE/DUTS-TE-Mask"),
        ("ecssd", "ECSSD/images", "ECSSD/ground_truth_mask"),
        ("dut-omron", "DUT-OMRON/DUT-OMRON-image", "DUT-OMRON/pixelwiseGT-new-PNG"),
    ],
)
def test_saliency_sets(put, tmp_path, dataset, images, masks):
    for name in ("a.jpg", "b.jpg", "a.png", "._a.jpg"):
        put(f"{images}/{name}", PHOTO)
    put(f"{masks}/a.png", np.dstack([np.where(LEFT, 128, 127).astype(np.uint8)] * 3))
    good, bad = datasets.load(dataset, "test", tmp_path)
    assert np.array_equal(good.truth().instances, LEFT > 0)
    with pytest.raises(CwlibError, match=r"b\.png"):
        bad.truth()


@pytest.mark.parametrize("year", ["07", "12"])
def test_voc_boxes_keep_difficult_objects_and_skip_parts(put, tmp_path, year):
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>10</xmax><ymax>20</ymax></bndbox>"
    part = f"<part>{box.replace('10', '5')}</part>"
    put(f"VOCdevkit/VOC20{year}/ImageSets/Main/trainval.txt", "a")
    xml = f"<annotation><object><difficult>1</difficult>{part}{box}</object></annotation>"
    put(f"VOCdevkit/VOC20{year}/Annotations/a.xml", xml)
    (sample,) = datasets.load(f"voc{year}", "trainval", tmp_path)
    assert sample.boxes().tolist() == [[0, 1, 10, 20]]


def test_coco20k_takes_the_listed_images_without_crowds(put, tmp_path):
    images = [{"id": n, "file_name": f"COCO_train2014_{n:012}.jpg"} for n in (9, 25)]
    images = [image | {"width": 40, "height": 30} for image in images]
    box = {"image_id": 25, "bbox": [1.4, 2.0, 3.4, 4.0]}
    notes = [box | {"id": crowd, "iscrowd": crowd} for crowd in (0, 1)]
    content = json.dumps({"images": images, "annotations": notes})
    put("coco20k/annotations/instances_train2014.json", None).write_text(content)
    put(f"coco20k/train2014/{images[1]['file_name']}", PHOTO)
    put("coco20k/coco_20k_filenames.txt", f"train2014/{images[1]['file_name']}")
    (sample,) = datasets.load("coco20k", "test", tmp_path)
    assert sample.boxes().tolist() == [[1, 2, 5, 6]] and sample.image().size == (40, 30)


def test_birds_are_cropped_round_their_box(put, tmp_path):
    put("Birds/images.txt", "1 c/a.jpg\n2 c/b.jpg")
    put("Birds/bounding_boxes.txt", "1 0 0 4 4\n2 17.0 1.0 12.0 8.0")
    put("Birds/train_val_test_split.txt", "1 0\n2 2")
    put("Birds/images/c/b.jpg", PHOTO)
    put("Birds/segmentations/c/b.png", LEFT)
    (sample,) = datasets.load("birds", "test", tmp_path)
    # Columns 14 to 32, of which six are the object. The top is clipped, not padded.
    assert sample.truth().instances.mean() == pytest.approx(1 / 3, abs=0.01)
    assert sample.image().size == (128, 128) and np.array(sample.image())[..., 0].min() > 190
    with pytest.raises(CwlibError, match=r"a\.jpg"):
        datasets.load("birds", "train", tmp_path)[0].image()


@pytest.mark.parametrize(
    ("dataset", "listing"), [("dogs", "data_te_sel"), ("cars", "data_mrcnn_test_select")]
)
def test_dogs_and_cars(put, tmp_path, dataset, listing):
    put(f"{dataset.title()}/data_mrcnn/test/resized/7_resized.png", PHOTO)
    put(f"{dataset.title()}/data_mrcnn/test/resized/7_maskresized.png", LEFT)
    np.save(tmp_path / dataset.title() / listing, ["7"])
    (sample,) = datasets.load(dataset, "test", tmp_path)
    assert sample.image().getpixel((5, 5)) == (200, 40, 90)
    assert sample.truth().instances.mean() == 0.5


def test_flowers_swap_train_and_test(put, tmp_path):
    put("Flowers/jpg/image_00003.jpg", PHOTO)
    put("Flowers/segmim/segmim_00003.jpg", np.where(LEFT[..., None], PHOTO, np.uint8([0, 0, 254])))
    savemat(tmp_path / "Flowers/setid.mat", {"trnid": [[3]], "tstid": [[1, 2]], "valid": [[4]]})
    assert len(datasets.load("flowers", "train", tmp_path)) == 2
    (sample,) = datasets.load("flowers", "test", tmp_path)
    assert sample.truth().instances.mean() == pytest.approx(0.5, abs=0.03)


def test_cocostuff(put, tmp_path):
    assert np.array_equal(np.flatnonzero(table(27) >= 0), np.arange(182))
    put("cocostuff/annotations/val2017/1.png", np.uint8([[0, 156, 168, 110, 255]]))
    put("cocostuff/curated/val2017/Coco164kFull_Stuff_Coarse_7.txt", "1")
    put("cocostuff/curated/val2017/Coco164kFew_Stuff_6.txt", "1")
    for name, expected in (("27", [9, 23, 22, 21, -1]), ("3", [-1, 0, 1, 2, -1])):
        (sample,) = datasets.load(f"cocostuff{name}", "val", tmp_path)
        assert sample.truth().classes.tolist() == [expected]


def test_cocostuff_painted_from_json_agrees_with_a_real_png(benchmarks):
    painted = {sample.name: sample for sample in datasets.load("cocostuff27", "json")}
    (real,) = (s for s in datasets.load("cocostuff27", "all") if s.name in painted)
    known = real.truth().classes
    assert (known == painted[real.name].truth().classes)[known >= 0].mean() > 0.99


def test_movi_is_read_from_tfrecords(put, tmp_path):
    def png(array):
        Image.fromarray(array).save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    for split in ("validation", "train"):
        shard = put(f"movi_e/256x256/1.0.0/movi_e-{split}.tfrecord-00000-of-00001", None)
        writer = TFRecordWriter(str(shard))
        for video in (0, 30):
            frames = {"video": [png(PHOTO + np.uint8(video + n)) for n in range(24)]}
            frames["segmentations"] = [png(LEFT // 255 * n) for n in range(24)]
            writer.write({name: (values, "byte") for name, values in frames.items()})
        writer.close()
    samples = datasets.load("movi-e", "val", tmp_path)
    assert len(samples) == 48 and len(datasets.load("movi-e", "train", tmp_path)) == 18
    assert samples[29].image().getpixel((0, 0)) == (235, 75, 125)
    assert np.unique(samples[29].truth().instances).tolist() == [0, 5]
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(CwlibError, match="cut short"):
        datasets.load("movi-e", "train", tmp_path)


def test_clevrtex_splits_by_number_and_drops_alpha(put, tmp_path):
    for name in ("004999", "004999_albedo", "005000", "010000"):
        put(f"clevrtex_full/0/CLEVRTEX_full_{name}.png", np.dstack([PHOTO, LEFT]))
    put("clevrtex_full/0/CLEVRTEX_full_004999_flat.png", LEFT // 51)
    found = [datasets.load("clevrtex", split, tmp_path) for split in ("test", "val", "train")]
    assert [sample.name[-6:] for (sample,) in found] == ["004999", "005000", "010000"]
    assert np.array_equal(found[0][0].image(), PHOTO) and found[0][0].truth().instances.max() == 5
