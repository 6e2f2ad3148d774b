"""Files, arrays and tensors to upright 8-bit sRGB, with no metadata."""

import io
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence, ImageStat, PngImagePlugin
from pillow_heif import register_heif_opener

from cwlib.errors import CwlibError, expect

register_heif_opener()

# A path, a PIL image, an array or a tensor. Naming the last would import PyTorch.
ImageLike = Any
MAX_PIXELS = 80_000_000
# What is visible of a transparent image goes over black if its mean grey is above this.
PALE = 200
# In these formats, further frames are previews, layers or gain maps of the same picture.
ONE_PICTURE = "MPO", "PSD"
# Pillow opens these, but decodes them only through other programs, or not at all.
UNDECODED = "BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"
TAG = ExifTags.Base


def load_image(source: ImageLike, *, upright: bool = True) -> Image.Image:
    """Return an 8-bit RGB image that has none of the source's metadata.

    Transparency is laid over white, or over black if what is visible is nearly white.
    :doc:`/book/command` says which files are read, and how deeper ones are scaled.

    Args:
        source: A path, a PIL image, an array of shape (H, W) or (H, W, C), or a tensor of shape
            (H, W) or, as in torchvision, (C, H, W). C is 1, 3 or 4, and the values are uint8,
            uint16, or floats from 0 to 1.
        upright: Apply the EXIF rotation and any colour profile. Benchmarks are defined on the
            stored pixels, so their loaders turn this off.
    """
    return load_layers(source, upright=upright)[0]


def load_layers(
    source: ImageLike, *, upright: bool = True
) -> tuple[Image.Image, Image.Image | None]:
    """What :func:`load_image` gives, and the same in RGBA if any of it is transparent."""
    if hasattr(source, "detach"):
        source = _from_tensor(source.detach().cpu())
    kinds = str | os.PathLike | io.IOBase | Image.Image | np.ndarray
    expect("an image", source, kinds, "a path, a PIL image, an array or a tensor")
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if isinstance(source, Image.Image):
        return _layers(source, upright)
    try:
        with opened(
            source if isinstance(source, io.IOBase) else Path(source).expanduser()
        ) as image:
            _require_one_picture(image)
            return _layers(image, upright)
    except Exception as error:  # Each decoder raises its own types for a damaged file.
        raise CwlibError(f"Cannot read the image {source}: {error}") from error


def several(source: Any) -> bool:
    """Whether this is a list or a batch of images, and not one image."""
    return isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4


def opened(file: Any) -> Image.Image:
    """``Image.open``, also for a PNG with more compressed text than Pillow will unpack."""
    try:
        return Image.open(file)
    except ValueError as error:
        if "MAX_TEXT_CHUNK" not in str(error) or not isinstance(file, Path):
            raise
    # Raising that limit would raise it for the whole process, so the text is left out.
    content = file.read_bytes()
    kept, chunks = [content[:8]], PngImagePlugin.ChunkStream(stream := io.BytesIO(content))
    stream.seek(8)
    while kept[-1][4:8] != b"IEND":
        kind, start, length = chunks.read()
        end = stream.seek(start + length + 4)
        kept += [content[start - 8 : end]] * (kind not in (b"iTXt", b"zTXt"))
    return Image.open(io.BytesIO(b"".join(kept)))


def _require_one_picture(image: Image.Image) -> None:
    if image.format in UNDECODED:
        raise CwlibError(f"{image.format} is not a format of photographs; export it as PNG.")
    tags = getattr(image, "tag_v2", {})
    if TAG.DNGVersion in tags or _is_preview(image):
        raise CwlibError("only a preview can be read, as in a raw file; export it as JPEG or TIFF.")
    if image.format not in ONE_PICTURE and getattr(image, "is_animated", False):
        pictures = getattr(image, "n_frames", 1)
        if tags:
            pictures = sum(not _is_preview(page) for page in ImageSequence.Iterator(image))
            image.seek(0)
        if pictures > 1:
            raise CwlibError(f"it holds {pictures} pages or frames; save each in its own file.")


def _is_preview(image: Image.Image) -> bool:
    return bool(getattr(image, "tag_v2", {}).get(TAG.NewSubfileType, 0) & 1)


def _layers(image: Image.Image, upright: bool) -> tuple[Image.Image, Image.Image | None]:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise CwlibError(
            f"an image must have 1 to {MAX_PIXELS:,} pixels, not {image.width} x {image.height}."
        )
    deep = any(";16" in str(tile[3]) for tile in getattr(image, "tile", ()))
    image.load()  # This turns a TIFF upright.
    profile, orientation = image.info.get("icc_profile"), _orientation(image)
    image = _eight_bits(image, deep)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if upright and profile and (transform := _to_srgb(profile)):
        image = transform.apply(image.convert(transform.input_mode))
    image = image.convert("RGB")  # Always a copy, so the caller's image is left as it was.
    if alpha and alpha.getextrema() != (255, 255):
        image.putalpha(alpha)
    image.info = {}
    if upright and orientation != 1:
        image.getexif()[TAG.Orientation] = orientation
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "RGB":
        return image, None
    grey = ImageStat.Stat(image.convert("L"), image.getchannel("A"))
    flat = Image.new("RGB", image.size, "black" if grey.sum[0] > PALE * grey.count[0] else "white")
    flat.paste(image, mask=image)
    return flat, image


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(TAG.Orientation, 1)
        return int(value[0] if isinstance(value, tuple | bytes) else value)
    except Exception:  # Viewers show a photograph with junk EXIF as it is stored.
        return 1


def _eight_bits(image: Image.Image, deep: bool) -> Image.Image:
    """Scale deeper grey to 8 bits, where Pillow's own conversion would clip it at 255."""
    tags = getattr(image, "tag_v2", {})
    signed = tags.get(TAG.SampleFormat, (1,))[0] == 2
    if not (image.mode.startswith(("I", "F")) or signed):
        colours = image.split()[:3] if deep and image.format != "BMP" else ()
        if colours and max(band.getextrema()[1] for band in colours) < 64:  # type: ignore[operator]
            raise CwlibError(
                "its colours use only the low bits of 16, of which Pillow reads the top 8; "
                "save it with 8 bits, or scaled to all 16."
            )
        return image
    values = np.asarray(image)
    if tags and values.dtype.kind != "f" and values.itemsize != 2:
        values = values.view(f"{'i' if signed else 'u'}{values.itemsize}")
    values = _bytes(values)
    # Pillow itself inverts only 8 bits or fewer.
    return Image.fromarray(~values if tags.get(TAG.PhotometricInterpretation) == 0 else values)


def _bytes(values: np.ndarray) -> np.ndarray:
    """Any numbers as uint8, scaled from the narrowest usual range that holds them."""
    low, high = values.min().item(), values.max().item()
    if values.dtype.kind == "f":
        if not np.isfinite([low, high]).all():
            raise CwlibError("an image must hold only finite values.")
        # Resampling leaves floats a little outside their range.
        if low < -0.1 * abs(high):
            values, high = (values - low) / max(high - low, 1e-30), 1
        top = 1 if high < 1.5 else 255 if high < 280 else 2 ** _depth(int(high)) - 1
        return (values * (255 / top)).clip(0, 255).round().astype(np.uint8)
    if low < 0:
        return ((values - np.int64(low)) >> max(0, (high - low).bit_length() - 8)).astype(np.uint8)
    return (values >> (_depth(high) - 8)).astype(np.uint8)


def _depth(high: int) -> int:
    """The least of 8, 10, 12 and so on bits that holds a value."""
    return max(8, high.bit_length() + high.bit_length() % 2)


@lru_cache(8)
def _to_srgb(content: bytes) -> ImageCms.ImageCmsTransform | None:
    """The transform from a colour profile, unless it changes nothing. Names cannot tell."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
        mode = {"CMYK": "CMYK", "GRAY": "L"}.get(profile.profile.xcolor_space.strip(), "RGB")
        # Without its one-pixel cache, a transform can be shared between threads.
        flags, srgb = ImageCms.Flags.NOCACHE, ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(profile, srgb, mode, "RGB", flags=flags)
    except (OSError, ImageCms.PyCMSError):
        return None  # As viewers do with a damaged profile.
    cube = Image.fromarray((51 * np.indices((6, 6, 6)).T.reshape(6, 36, 3)).astype(np.uint8))
    moved = np.array(transform.apply(cube.convert(mode)), int) - np.array(cube)
    return transform if np.abs(moved).max() > 3 else None


def _from_tensor(tensor: Any) -> np.ndarray:
    if not (tensor.ndim == 2 or (tensor.ndim == 3 and len(tensor) in (1, 3, 4))):
        shape = tuple(tensor.shape)
        raise CwlibError(f"a tensor must have shape (H, W) or (1, 3 or 4, H, W), not {shape}.")
    tensor = tensor.float() if tensor.is_floating_point() else tensor
    return (tensor if tensor.ndim == 2 else tensor.permute(1, 2, 0)).numpy()


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise CwlibError(f"an image must have shape (H, W) or (H, W, 3 or 4), not {array.shape}.")
    if array.dtype == np.uint16 and array.shape[2:] == (4,):
        array = np.dstack([_bytes(array[..., :3]), _bytes(array[..., 3])])
    elif array.dtype == np.uint16 or (
        array.dtype.kind == "f" and 0 <= array.min() <= array.max() <= 1
    ):
        array = _bytes(array)
    elif array.dtype != np.uint8:
        raise CwlibError(
            "an image must hold uint8, uint16 or floats from 0 to 1, "
            f"not {array.dtype} from {array.min()} to {array.max()}."
        )
    return Image.fromarray(array)
