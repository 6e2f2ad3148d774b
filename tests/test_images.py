import os
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

from cwlib import Foreground, Segmentation, Things, datasets
from cwlib.errors import CwlibError
from cwlib.images import View, folders, load_image, load_layers, reading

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
    monkeypatch.setattr(reading, "MAX_PIXELS", 59)
    with pytest.raises(CwlibError, match=r"cut\.png.*1 to 59 pixels"):  # So it was not decoded.
        load_image(path)


FULL = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        *(((FULL * ((2**bits - 1) / 255)).astype("u2"), {}) for bits in (8, 10, 12, 14)),
        (FULL.astype(">u2") << 4, {"byteorder": ">"}),
        (FULL.astype("i2") * 8 - 1000, {}),
        ((FULL.astype("i4") * 257 - 32768).astype("i2"), {"compression": "zlib"}),
        ((FULL.astype("i2") - 128).astype("i1"), {}),
        (FULL.astype("i4"), {}),
        (FULL.astype("u4") * 0x01010101, {}),
        (65535 - FULL.astype("u2") * 257, {"photometric": "miniswhite"}),
        (~FULL, {"photometric": "miniswhite"}),
        (1 - FULL.astype("f4") / 255, {"photometric": "miniswhite"}),
        *((FULL.astype("f4") * scale, {}) for scale in (1 / 255, 1, 257)),
        (FULL.astype("f4") / 127.5 - 1, {}),
        (np.dstack([FULL.astype("u2") * 257] * 3), {}),
    ],
)
def test_a_deep_tiff_is_its_eight_bit_twin(tmp_path, values, options):
    tifffile.imwrite(path := tmp_path / "a.tif", values, **options)
    assert np.array_equal(np.array(load_image(path))[..., 1], FULL)


def test_what_pillow_cannot_give_whole_is_refused_with_the_cause(tmp_path):
    tifffile.imwrite(tmp_path / "low bits.tif", np.dstack([FULL.astype("u2") << 4] * 3))
    tifffile.imwrite(tmp_path / "finite.tif", np.where(FULL, FULL, np.nan).astype("f4"))
    tifffile.imwrite(tmp_path / "5 pages.tif", np.stack([FULL] * 5))
    tifffile.imwrite(tmp_path / "raw file.dng", FULL, extratags=[(50706, "B", 4, (1, 4, 0, 0), 1)])
    tifffile.imwrite(tmp_path / "preview.nef", FULL, subfiletype=1)
    first, second = map(Image.fromarray, (FULL, ~FULL))
    first.save(tmp_path / "frames.gif", save_all=True, append_images=[second])
    for path in tmp_path.iterdir():
        with pytest.raises(CwlibError, match=f"{path.name}: .*{path.stem}"):
            load_image(path)


def test_a_thumbnail_or_a_gain_map_is_not_a_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(FULL)
        file.write(FULL[::4, ::4], subfiletype=1)
    image = Image.fromarray(FULL)
    image.save(tmp_path / "a.mpo", save_all=True, append_images=[image.resize((4, 4))])
    assert [load_image(path).size for path in tmp_path.iterdir()] == [(16, 16)] * 2


@pytest.mark.parametrize("orientation", [(3, 1, b"\6\0\0\0"), (2, 2, b"6\0\0\0"), None])
def test_mistyped_or_junk_exif_does_not_stop_a_photograph(tmp_path, orientation):
    exif = b"junk" * 4
    if orientation:
        tags = (struct.pack("<HHI4s", *t) for t in [(274, *orientation), (282, 2, 3, b"72")])
        exif = b"II*\0\x08\0\0\0\2\0" + b"".join(tags) + bytes(4)
    Image.fromarray(PIXELS).save(path := tmp_path / "a.jpg", dpi=(72, 72), exif=b"Exif\0\0" + exif)
    assert load_image(path).size == ((6, 10) if orientation else (10, 6))


def test_a_large_xmp_block_is_passed_over_and_pillows_limit_stays(tmp_path):
    (notes := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "<x/>" * 400_000, zip=True)
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png", pnginfo=notes)
    assert np.array_equal(load_image(path), PIXELS)
    with pytest.raises(ValueError, match="MAX_TEXT_CHUNK"):
        Image.open(path)


def test_a_white_object_on_transparency_is_seen_and_a_hole_stays_one():
    alpha = 255 * (GREY > 128).astype(np.uint8)
    image, layer = load_layers(np.dstack([np.full_like(PIXELS, 255), alpha]))
    assert np.array_equal(np.array(image)[..., 0], alpha)
    found = Foreground(image, np.ones((6, 10), np.float32), (0, 0, 10, 6)).on(layer)
    things = Things(image, np.ones(1), np.ones((1, 2, 2), np.float32)).on(layer)
    assert np.array_equal(found.mask, alpha > 0)
    for cutout in found.cutout(), things.cutout(0):
        assert np.array_equal(cutout, np.dstack([alpha] * 4))


@pytest.mark.parametrize("shape", [(32, 32), (1, 5000), (5000, 1)])
def test_results_show_themselves_and_carry_no_metadata(tmp_path, shape):
    (exif := Image.Exif()).get_ifd(0x8825)[1] = "N"
    Image.new("RGB", shape[::-1]).save(path := tmp_path / "a.jpg", exif=exif, xmp=b"secret")
    assert not load_image(path).info and not load_image(path).getexif()
    image, one = Image.open(path), np.zeros(1, int)
    objects = Segmentation(image, np.zeros(shape, np.uint8), one, one, one, one)
    things = Things(image, np.ones(1), np.ones((1, 2, 2), np.float32))
    subject = Foreground(image, np.ones(shape, np.float32), None)
    for picture in objects.overlay(), things.overlay(), things.cutout(0), subject.cutout():
        assert not picture.info and not picture.getexif()
    assert all(each._repr_png_().startswith(b"\x89PNG") for each in (objects, things, subject))


def test_a_folder_gives_all_that_pillow_reads_and_accounts_for_the_rest(tmp_path, monkeypatch):
    image, kinds = Image.fromarray(PIXELS), {"a.avif": "AVIF", "b.jfif": "JPEG", "c": "JPEG"}
    for name, kind in (kinds | {"d.HIF": "HEIF", "e.ppm": "PPM", "../far/f.dat": "PNG"}).items():
        (tmp_path / "in" / name).parent.mkdir(exist_ok=True)
        image.save(tmp_path / "in" / name, kind)
    monkeypatch.chdir(tmp_path / "in")
    for name in ("g.jpg", "._a.avif", "notes.txt", "paper.pdf"):
        (tmp_path / "in" / name).write_text("not an image")
    image.save("mine.jpg", comment=folders.MARK)
    os.mkfifo("pipe")
    os.symlink("../far", "link")  # noqa: PTH211
    os.symlink(".", "loop")  # noqa: PTH211
    monkeypatch.setenv("HOME", str(tmp_path))
    names = [sample.name for sample in datasets.folder("~/in")]
    assert names == [*kinds, "d.HIF", "e.ppm", "g.jpg", "link/f.dat"]
    assert load_image("~/in/c").size == image.size
    found = folders.search(tmp_path / "in")
    assert [path.name for path in found.others] == ["._a.avif", "notes.txt", "paper.pdf", "pipe"]

    def scandir(path, real=os.scandir):
        return real(path.with_name("absent") if path.name == "link" else path)

    monkeypatch.setattr(os, "scandir", scandir)  # Permissions do not stop the root user.
    with pytest.raises(CwlibError, match=r"Cannot read the folder .*link"):
        datasets.folder("~/in")


def test_views_by_hand():
    labels = np.arange(8).reshape(2, 4) - 1
    assert View(2).labels(labels).tolist() == [[0, 1], [4, 5]]
    assert View(2, x=1, flip=True).labels(labels).tolist() == [[2, 1], [6, 5]]
    assert View(4, window=4).labels(labels).tolist() == [[0] * 4, *labels.tolist(), [0] * 4]


def test_a_colour_profile_is_applied_once_and_a_damaged_one_is_ignored(tmp_path):
    # sRGB with its red and blue primaries exchanged. Like Android's P3, it has sRGB in its name.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    path, stored = tmp_path / "a.png", Image.fromarray(PIXELS[..., ::-1])
    stored.save(path, icc_profile=profile)
    assert np.allclose(load_image(load_image(path)), PIXELS, atol=2)
    assert np.array_equal(load_image(path, upright=False), stored)
    stored.save(path, icc_profile=b"damaged")
    assert np.array_equal(load_image(path), stored)
