import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import cwlib
from cwlib import cli
from cwlib.book import ROOT
from cwlib.cli import workers
from cwlib.runtime.files import cached_files
from cwlib.scoring.boxes import solid


def run(*arguments):
    return cli.main([str(argument) for argument in arguments])


def files(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*.*")}


@pytest.fixture
def photos(tmp_path, scenes):
    (tmp_path / "in/sub").mkdir(parents=True)
    scenes[0].image().crop((0, 0, 224, 170)).save(tmp_path / "in/é 1.5.JPG")
    scenes[1].image().save(tmp_path / "in/sub/b.png")
    return tmp_path / "in"


def test_segment_writes_labels_overlays_and_coco(photos, tmp_path):
    out = tmp_path / "out"
    assert run("segment", photos, "--out", out, "--coco") == 0
    images = {"é 1.5.png", "é 1.5.overlay.jpg", "sub/b.png", "sub/b.overlay.jpg"}
    assert files(out).keys() == images | {"cwlib-coco.json"}

    with Image.open(out / "é 1.5.png") as png:
        assert (png.mode, png.size) == ("P", (224, 170))
        labels = np.array(png)
        assert len(png.convert("RGB").getcolors()) == labels.max() + 1 > 1
    assert np.array_equal(labels, cwlib.segment(photos / "é 1.5.JPG").objects)

    coco = COCO(out / "cwlib-coco.json")
    assert [image["file_name"] for image in coco.imgs.values()] == ["sub/b.png", "é 1.5.JPG"]
    assert len(coco.imgToAnns[2]) == labels.max() + 1
    for annotation in coco.imgToAnns[2]:
        mask = labels == annotation["label"]
        left, top, right, bottom = Image.fromarray(solid(mask)).getbbox()
        assert np.array_equal(coco.annToMask(annotation), mask)
        assert annotation["bbox"] == [left, top, right - left, bottom - top]


def test_inputs_survive_and_outputs_are_not_read_again(photos, capsys):
    before = files(photos)
    assert run("segment", photos, "--out", photos) == 1
    assert "b.png exists and cwlib did not write it" in capsys.readouterr().err
    first = files(photos)
    assert first.items() > before.items()
    run("segment", photos, *photos.glob("*.png"), "--out", photos)
    assert files(photos) == first


def test_a_broken_file_is_named_and_the_rest_are_done(photos, tmp_path, capsys):
    (photos / "a-broken.jpg").write_text("not a photograph")
    assert run("segment", photos, photos / "absent.jpg", "--out", tmp_path / "out") == 1
    errors = capsys.readouterr().err
    assert "a-broken.jpg" in errors and "absent.jpg" in errors
    assert len(files(tmp_path / "out")) == 4


@pytest.mark.parametrize("command", [["segment", "--coco"], ["foreground"]], ids=lambda c: c[0])
def test_workers_change_no_output(photos, tmp_path, monkeypatch, capsys, command):
    (photos / "broken.jpg").write_text("not a photograph")
    for count in (1, 2):
        monkeypatch.setattr(workers, "share", lambda *_, count=count: (count, 2 // count))
        assert run(*command, photos, "--out", tmp_path / str(count)) == 1
        assert "broken.jpg" in capsys.readouterr().err
    assert len(files(tmp_path / "1")) >= 4
    assert files(tmp_path / "1") == files(tmp_path / "2")


def test_a_fresh_process_collects_garbage_again_after_its_imports(photos, tmp_path):
    code = "import gc, sys, cwlib.cli; cwlib.cli.main(sys.argv[1:]); sys.exit(not gc.isenabled())"
    options = "segment", photos, "--out", tmp_path / "out", "--model", photos / "absent"
    done = subprocess.run([sys.executable, "-c", code, *options], capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith("cwlib: ")) == (0, True)


def test_the_process_ends_with_its_status_its_output_and_its_exit_handlers(tmp_path):
    def end(status):
        code = "import atexit, cwlib.cli as cli\n"
        code += (
            f"cli.main = lambda: [atexit.register(print, 'last'), print('first'), {status}][2]\n"
        )
        env = os.environ | {"PYTHONUNBUFFERED": ""}
        command = [sys.executable, "-c", code + "cli.process()"]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        return done.returncode, done.stdout.split()

    for status, expected in ("0", 0), ("130", 130), ("1 / 0", 1):
        assert end(status) == (expected, ["first", "last"])


def test_train_then_segment_and_clear_the_cache(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cli.commands, "ADAPT", cwlib.preset("adapt", train_size=56, batch_size=1))
    model = tmp_path / "models/mine.safetensors"
    assert run("train", photos, "--out", model, "--steps", 1, "--slots", 3) == 0
    said = capsys.readouterr()
    assert "Trained on 1 of 2 images" in said.out and "--steps takes more" in said.err
    assert list(model.parent.iterdir()) == [model]
    tuned, shipped = (cwlib.Segmenter(each).model for each in (model, None))
    moved = (tuned.contests[0].ask[1].weight - shipped.contests[0].ask[1].weight).abs().max()
    assert tuned.settings.slots == 3 and 0 < moved < 1e-4
    assert run("segment", photos / "sub", "--out", tmp_path / "out", "--model", model) == 0
    assert run("train", photos, "--out", model) == 1
    np.save(cached_files()[0], np.zeros(10**6, np.uint8))
    capsys.readouterr()
    assert [run("cache"), run("cache", "--clear")] == [0, 0]
    assert [line[:4] for line in capsys.readouterr().out.splitlines()] == ["1 MB", "0 MB"]


@pytest.mark.parametrize(
    ("command", "option", "cause"),
    [
        ("train", ["--slots", "0"], "slots must be more than 0"),
        ("segment", ["--device", "cuda:99"], "no CUDA device"),
        ("segment", ["--model", __file__], "not a cwlib model"),
    ],
)
def test_mistakes_get_one_line(photos, tmp_path, capsys, command, option, cause):
    assert run(command, photos, "--out", tmp_path / "out", *option) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_the_installed_package_works_without_the_checkout_or_the_book(photos, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "cwlib", source / "cwlib")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    # From a git URL, which pip builds into a wheel.
    for step in (["init"], ["add", "."], ["commit", "-m", "copy"]):
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-C", source]
        subprocess.run([*git, *step], check=True, capture_output=True)
    url = f"git+{source.as_uri()}"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, url]
    subprocess.run(install, check=True, capture_output=True)

    settings = site / "cwlib/settings.py"
    settings.write_text(settings.read_text().replace("train_size=392", "train_size=56"))

    def imports(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site), "PYTHONVERBOSE": "1"}
        command = [sys.executable, site / "bin/cwlib", *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0
        assert str(site / "cwlib") in done.stderr
        return {
            line.split("'")[1] for line in done.stderr.splitlines() if line.startswith("import '")
        }

    assert "torch" not in imports("--help")
    used = imports("segment", photos / "sub", "--out", "out")
    assert (site / "cwlib/inference/foreground.safetensors").exists()
    used |= imports("detect", photos / "sub", "--out", "things", "--polygons")
    assert "torch" not in imports("evaluate", "out", "--truth", "out")
    used |= imports("train", photos / "sub", "--out", "model", "--steps", "1")
    assert "torch" in used and not used & {"matplotlib", "IPython", "pandas", "skimage"}
    assert all(
        Path(tmp_path, name).exists() for name in ("out/b.png", "things/b.things.json", "model")
    )
