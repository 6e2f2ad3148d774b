import numpy as np
import pytest
from PIL import Image, ImageCms

from cwlib import images
from cwlib.errors import CwlibError
from cwlib.images import View, find_images, load_image

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)
GREY = PIXELS[..., 0]


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_grey_keeps_its_range(tmp_path, suffix):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(path := tmp_path / f"a.{suffix}")
    assert np.array_equal(np.array(load_image(path))[..., 1], GREY)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_exif_rotation_is_applied_once(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(
        path := tmp_path / f"a.{suffix}", exif=exif, lossless=True
    )
    assert np.array_equal(load_image(load_image(path)), PIXELS)


@pytest.mark.parametrize("mode", ["RGBA", "CMYK"])
def test_other_modes_give_the_same_pixels(tmp_path, mode):
    Image.fromarray(PIXELS).convert(mode).save(path := tmp_path / "a.tif")
    assert np.array_equal(load_image(path), PIXELS)


def test_heic_opens(tmp_path):
    Image.new("RGB", (64, 48), (200, 30, 90)).save(path := tmp_path / "a.heic")
    assert np.allclose(load_image(path), np.full((48, 64, 3), (200, 30, 90)), atol=4)


def test_hidden_colour_under_transparency_is_not_seen():
    assert np.all(np.array(load_image(np.dstack([PIXELS, 0 * GREY]))) == 255)


@pytest.mark.parametrize("array", [PIXELS / 255, PIXELS.astype(np.uint16) * 257])
def test_arrays(array):
    assert np.array_equal(load_image(array), PIXELS)


@pytest.mark.parametrize("array", [PIXELS.astype(float), PIXELS.T, PIXELS[:0], PIXELS * np.nan])
def test_ambiguous_arrays_are_refused(array):
    with pytest.raises(CwlibError, match="an image must"):
        load_image(array)


def test_broken_and_oversized_files_are_named(tmp_path, monkeypatch):
    Image.fromarray(PIXELS).save(path := tmp_path / "cut.png")
    path.write_bytes(path.read_bytes()[:80])
    with pytest.raises(CwlibError, match=r"cut\.png"):
        load_image(path)
    monkeypatch.setattr(images, "MAX_PIXELS", 59)
    with pytest.raises(CwlibError, match=r"cut\.png.*1 to 59 pixels"):  # So it was not decoded.
        load_image(path)


def test_find_images_passes_over_debris(tmp_path):
    for name in ["b.JPG", "sub/é a.b.png", "._b.JPG", "__MACOSX/c.jpg", "Thumbs.db"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / "b.JPG", tmp_path / "sub/é a.b.png"]


def test_views_by_hand():
    labels = np.arange(8).reshape(2, 4) - 1
    assert View(2).labels(labels).tolist() == [[0, 1], [4, 5]]
    assert View(2, x=1, flip=True).labels(labels).tolist() == [[2, 1], [6, 5]]
    assert View(4, window=4).labels(labels).tolist() == [[0] * 4, *labels.tolist(), [0] * 4]


def test_a_colour_profile_is_applied_once_and_a_damaged_one_is_ignored(tmp_path):
    # sRGB with its red and blue primaries exchanged, under another name.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    profile = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    path, stored = tmp_path / "a.png", Image.fromarray(PIXELS[..., ::-1])
    stored.save(path, icc_profile=profile)
    assert np.allclose(load_image(load_image(path)), PIXELS, atol=2)
    assert np.array_equal(load_image(path, upright=False), stored)
    stored.save(path, icc_profile=b"damaged")
    assert np.array_equal(load_image(path), stored)
