"""The commands as a stranger meets them: odd files, huge files, and being killed."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from PIL import Image

from cwlib import CyclicWalks, datasets, train
from cwlib.benchmark.processes import measure
from cwlib.book.photos import photo
from cwlib.cli import main


@pytest.mark.parametrize("command", ["segment", "foreground"])
def test_every_way_of_saving_a_photo_gives_its_masks(tmp_path, command):
    clean = photo("chelsea").image().convert("L").resize((120, 80))
    exif = Image.Exif()
    exif[0x0112] = 8
    deep = Image.fromarray(np.array(clean).astype(np.uint16) * 257)
    (folder := tmp_path / "in").mkdir()
    clean.convert("RGB").save(folder / "clean.png")
    clean.convert("P").save(folder / "palette v1.2.GIF")
    clean.convert("RGB").convert("CMYK").save(folder / "caf\N{LATIN SMALL LETTER E WITH ACUTE}.TIF")
    clean.convert("LA").rotate(-90, expand=True).save(folder / "turned.png", exif=exif)
    deep.save(folder / "deep.tiff")
    (folder / "Thumbs.db").write_text("not an image")
    assert main([command, str(folder), "--out", str(tmp_path / "out"), "--device", "cpu"]) == 0
    masks = [np.array(Image.open(p)) for p in tmp_path.glob("out/*.png") if "cutout" not in p.name]
    assert len(masks) == 5 and masks[0].any()
    assert all(np.array_equal(mask, masks[0]) for mask in masks)


@pytest.mark.parametrize("command", ["segment", "foreground"])
def test_fifty_megapixels_fit_in_two_gigabytes_and_end_quietly(tmp_path, command, capfd):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo("chelsea").image().rotate(90, expand=True).resize((5774, 8660), 0).save(
        file := tmp_path / "large.jpg", exif=exif
    )
    _, mib = measure("-m", "cwlib", command, file, "--out", tmp_path / "out", "--device", "cpu")
    assert mib * 2**20 < 2e9
    assert capfd.readouterr().err == ""
    assert Image.open(tmp_path / "out/large.png").size == (8660, 5774)


def test_training_that_is_killed_resumes_to_the_same_weights(tmp_path, tiny, backbone):
    settings, checkpoint = tiny.replace(steps=40), tmp_path / "run.checkpoint"
    script = f"""
from cwlib import Settings, datasets, train
from cwlib.backbone import Backbone
settings = {settings!r}
backbone = Backbone.of(settings, device="cpu", precision="float32")
options = dict(checkpoint={str(checkpoint)!r}, checkpoint_seconds=0)
run = train(settings, datasets.scenes(30), backbone, **options)
run.model.save({str(tmp_path / "model.safetensors")!r})
"""
    cache = tmp_path / "killed"
    command, env = [sys.executable, "-c", script], os.environ | {"CWLIB_CACHE": str(cache)}
    # Once while it fills the cache, and once while it trains.
    for reached in (lambda: any(cache.rglob("*.npy")), checkpoint.exists):
        with subprocess.Popen(command, env=env) as child:
            while not reached() and child.poll() is None:
                time.sleep(0.01)
            child.kill()
        assert not (tmp_path / "model.safetensors").exists()
    subprocess.run(command, env=env, check=True)
    unbroken = train(settings, datasets.scenes(30), backbone, progress=False).model.state_dict()
    resumed = CyclicWalks.load(tmp_path / "model.safetensors").state_dict()
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
