"""A folder of results over several runs, with quick stand-ins for the models."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import cwlib
from cwlib import cli
from cwlib.book import ROOT
from cwlib.images import load_image
from cwlib.scoring import coco

SEEN = []


class Threshold:
    """Bright pixels are one object. A photograph named after a signal sends it."""

    def __init__(self, *_, **__):
        pass

    def bright(self, file):
        if file.stem.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, file.stem))
        SEEN.append(file.name)
        return (image := load_image(file)), np.array(image)[..., 0] > 128

    def __call__(self, file, most=None):
        (image, mask), two = self.bright(file), np.arange(2)
        if most is None:
            logits = np.stack([mask, ~mask]).astype(np.float32) - 0.5
            return cwlib.Things(image, np.array([0.9, 0.1]), logits)
        return cwlib.Segmentation(image, mask.astype(np.uint8), two, two, two, two)


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    for name in ("Segmenter", "Detector"):
        monkeypatch.setitem(vars(cwlib), name, Threshold)
    monkeypatch.chdir(tmp_path)
    SEEN.clear()


def photo(name, side=4):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pixels = np.zeros((20, 30), np.uint8)
    pixels[2 : 2 + side, 3 : 3 + side] = 255
    Image.fromarray(pixels).save(name, "PNG")


def run(text):
    return cli.main(text.split())


def names(folder="r"):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


def listed():
    """The area of the bright object by photograph, once the file is known to agree with all."""
    index, areas = COCO("r/cwlib-coco.json"), {}
    for image in index.imgs.values():
        assert Path("r", index.dataset["info"]["images"], image["file_name"]).exists()
        (mask,) = (index.annToMask(a) for a in index.imgToAnns[image["id"]] if a["label"] == 1)
        assert np.array_equal(mask, Image.open(Path("r", image["result"])))
        areas[image["file_name"]] = mask.sum()
    return areas


def test_only_its_own_photograph_replaces_a_result(capsys):
    photo("day1/IMG.jpg", 4), photo("day2/IMG.jpg", 5), photo("day3/IMG.jpg", 4)
    for day in 1, 2, 3, 2, 1:
        assert run(f"segment day{day} --out r --coco") == 0
    assert listed() == {"day1/IMG.jpg": 16, "day2/IMG.jpg": 25, "day3/IMG.jpg": 16}
    assert len(SEEN) == 3 and "another photograph's" in capsys.readouterr().err
    before = names()
    photo("day1/IMG.jpg", 6)
    Path("day2").rename("moved")
    assert run("segment day1 --out r") == run("segment moved --out r") == 0
    assert listed() == {"day1/IMG.jpg": 36, "moved/IMG.jpg": 25, "day3/IMG.jpg": 16}
    assert names() == before


def test_images_never_share_an_output():
    for name in ["x/a.jpg", "x/A.png", "x/b.jpg", "x/c.jpg", "y/b.jpg"]:
        photo(name)
    assert run("segment x y x/c.jpg --out r") == 0
    stems = [name.removesuffix(".png") for name in names() if name.endswith(".png")]
    assert stems == ["A.png", "a.jpg", "c", "x/b.jpg", "y/b.jpg"]


def test_a_subset_a_mistyped_path_and_a_deleted_result_leave_the_coco_file_right():
    photo("in/a.png"), photo("in/sub/b.png")
    assert run("segment in --out r --coco") == run("segment in/a.png --out r --coco") == 0
    assert run("segment inn --out r --coco") == 1
    assert listed() == {"a.png": 16, "sub/b.png": 16}
    Path("r/a.png").unlink()
    assert run("segment in/sub --out r") == 0
    assert listed() == {"sub/b.png": 16} and [*COCO("r/cwlib-coco.json").imgs] == [2]


def test_only_the_same_image_model_and_options_are_skipped():
    photo("in/a.png"), Path("other").write_text("model")
    counts = []
    for options in "", "", "--coco", "--max-objects 2", "--model other", "--model other":
        assert run(f"segment in --out r {options}") == 0
        counts.append(len(SEEN))
    Path("r/a.overlay.jpg").unlink()
    assert run("segment in --out r --model other") == 0
    assert [*counts, len(SEEN)] == [1, 1, 1, 2, 3, 3, 4]


@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_run_leaves_a_true_coco_file_and_carries_on(stop):
    photo("in/A.png", 3)
    assert run("segment in --out r --coco") == 0
    photo("in/A.png"), photo("in/B.png"), photo(f"in/{stop}.png")
    code = f"import sys; sys.path.append({str(ROOT / 'tests')!r}); import cwlib, test_outputs as t"
    code += "; t.signal.signal(2, t.signal.default_int_handler)"  # A background job ignores it.
    code += "; cwlib.Segmenter = t.Threshold; sys.exit(t.run('segment in --out r'))"
    assert subprocess.run([sys.executable, "-c", code]).returncode in (130, -9)
    assert listed().get("A.png") == (None if stop == "SIGKILL" else 16)
    Path(f"in/{stop}.png").rename("in/Z.png"), Path(f"r/.cwlib-{'a' * 32}.png").touch()
    assert run("segment in --out r") == 0
    assert SEEN == ["A.png", "Z.png"] if stop == "SIGKILL" else "B.png" not in SEEN
    assert not [name for name in names() if name.startswith(".")]


def test_an_unwritable_name_is_named_and_stops_no_other(capsys):
    photo(f"in/{'l' * 245}.jpg"), photo("in/z.jpg"), photo("in/sub/y.jpg"), photo("r/sub")
    assert run("segment in --out r") == 1
    errors = capsys.readouterr().err
    assert "l.overlay.jpg" in errors and "sub/y." in errors
    assert names() == ["sub", "z.overlay.jpg", "z.png"]


def test_nothing_is_passed_over_in_silence(capsys):
    photo("in/a.png"), Path("in/notes.txt").write_text("mine")
    assert run("segment in --out r") == 0
    assert "Passed over 1 other file" in capsys.readouterr().err
    assert run("segment in/a.png in/notes.txt r/a.png --out r") == 1
    errors = capsys.readouterr().err
    assert "notes.txt" in errors and "r/a.png, which cwlib wrote" in errors


def test_another_commands_or_releases_files_are_not_replaced(capsys):
    photo("in/a.png"), Path("old").mkdir()
    Image.new("L", (3, 3)).save("old/a.overlay.jpg", comment="Made by cwlib")
    assert run("segment in --out r --coco") == 0
    before = {path: path.read_bytes() for path in Path().glob("[ro]*/*")}
    assert run("detect in --out r") == run("segment in --out old") == 1
    assert capsys.readouterr().err.count("choose another --out") == 2
    assert {path: path.read_bytes() for path in Path().glob("[ro]*/*")} == before


@pytest.mark.parametrize("form", ["", "--polygons"])
def test_detections_keep_the_truths_ids_and_need_no_glue(form, capsys):
    photo("in/a.png", 9), photo("in/b.png", 5), photo("in/stranger.png")
    truth = {"info": {}, "images": [], "annotations": [], "categories": [{"id": 18}]}
    for number, name, side in (70, "val/a.png", 9), (8, "b.png", 5):
        truth["images"].append({"id": number, "file_name": name, "width": 30, "height": 20})
        ids = {"id": number, "image_id": number, "category_id": 18}
        truth["annotations"].append(
            coco.annotation(np.ones((side, side), bool), 3, 2, (30, 20), **ids)
        )
    Path("truth.json").write_text(json.dumps(truth))
    assert run(f"detect in/a.png --out r --ids truth.json {form}") == 0
    assert run(f"detect in --out r {form}") == 1 and "stranger" in capsys.readouterr().err
    known = COCO("truth.json")
    for found in known.loadRes("r/cwlib-results.json"), COCO("r/cwlib-coco.json"):
        assert {type(a["segmentation"]) for a in found.anns.values()} == {list if form else dict}
        evaluator = COCOeval(known, found)
        evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
        assert evaluator.stats[0] == pytest.approx(1)
    assert run("detect in/a.png in/b.png --out r --min-score 0.5") == 0
    assert [a["score"] for a in COCO("r/cwlib-coco.json").anns.values()] == [0.9, 0.9]


def test_results_of_format_1_are_still_known():
    shutil.copytree(ROOT / "tests/formats/results-1", ".", dirs_exist_ok=True)
    photo("in/b.png", 5)
    assert run("segment in/b.png --out r") == run("detect in/b.png --out things") == 0
    assert listed() == {"a.png": 16, "b.png": 25}
    assert len(COCO("things/cwlib-coco.json").anns) == 4


def test_clearing_the_cache_deletes_only_what_cwlib_wrote():
    folder, key = f".cache/features-v3/vit-{'0' * 16}", "a" * 32
    mine = [".cache/features-v1-resnet/thesis.txt", f"{folder}/mine.npy", f"{folder}/x/{key}.npy"]
    for name in *mine, f"{folder}/{key}.keys-1.npy", f"{folder}/keys-1.json":
        photo(name)
    assert run("cache --clear") == 0
    assert names(".") == mine
