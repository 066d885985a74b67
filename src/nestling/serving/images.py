"""The one path from an image's bytes to a network's input, for training, evaluation and serving."""

import io
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import cast

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from . import depth, threads
from .depth import Range

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 64_000_000
# JPEG's own limit. Resizing takes memory for each pixel of a side, however thin the image is.
MAX_SIDE = 65_535
LARGE_PIXELS = 16_000_000
_SHRUNK_PIXELS = 4_000_000
_STRIP_PIXELS = 1_000_000
# EPS runs Ghostscript, icons and IPTC decode an inner image of unchecked size, and the rest need plug-ins.
_NOT_READ = ("EPS", "ICO", "ICNS", "IPTC", "BLP", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_one_large = threads.lock()

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]

# ImageOps.exif_transpose also rewrites the metadata, which fails on some cameras' files.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageError(ValueError):
    """The bytes cannot be used as an image. The message gives the cause."""


@dataclass(frozen=True)
class Preprocessing:
    """The side of the square input, and each channel's statistics on a scale of 0 to 1."""

    size: int = 224
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    pixel_range: Range | None = None
    """What becomes black and white in images of more than eight bits. Without it, all of 16 bits does."""


def decode(data: bytes, size: int, pixel_range: Range | None = None) -> Image.Image:
    """The upright RGB image. A large one comes out smaller, though with no side under `size`."""
    with opened(data) as image:
        needs_low_bytes = pixel_range is not None and depth.is_deep_colour(image)
        image.draft(None, (size, size))
        with room_for(image):
            image.load()
            turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
            rgb = _in_strips(image, low_bytes(data) if needs_low_bytes else None, size, pixel_range)
            if rgb is not image:
                image.close()
            return rgb if turn is None else rgb.transpose(turn)


@contextmanager
def opened(data: bytes) -> Iterator[ImageFile.ImageFile]:
    """The image, within the limits and not yet loaded. Damage found inside the block is an ImageError."""
    if len(data) > MAX_BYTES:
        raise ImageError(f"too many bytes: the limit is {MAX_BYTES:,}")
    if data[4:8] == b"ftyp" and b"avi" not in data[8:32] and data[8:12] in _HEIC_BRANDS:
        raise ImageError("a HEIC image, which cannot be read until it is converted to JPEG")
    try:
        image = Image.open(io.BytesIO(data), formats=formats())
        shape = f"{image.width} x {image.height}"
        if image.width * image.height > MAX_PIXELS:
            raise ImageError(f"too many pixels: {shape}, and the limit is {MAX_PIXELS:,}")
        if max(image.size) > MAX_SIDE:
            raise ImageError(f"too long a side: {shape}, and the limit is {MAX_SIDE:,}")
        yield image
    except (ImageError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise ImageError("not an image in a known format, such as JPEG, PNG, WebP, AVIF or TIFF") from None
    except Image.DecompressionBombError:
        raise ImageError(f"too many pixels: the limit is {MAX_PIXELS:,}") from None
    except Exception as error:  # Pillow's decoders report damage through many kinds of exception.
        raise ImageError(f"corrupt or truncated image: {error}") from error


@cache
def formats() -> list[str]:
    Image.preinit()
    Image.init()
    return [name for name in Image.ID if name not in _NOT_READ]


def room_for(image: Image.Image) -> AbstractContextManager[object]:
    """Large images are decoded one at a time, however many threads there are."""
    return _one_large if image.width * image.height > LARGE_PIXELS else nullcontext()


def is_deep(data: bytes) -> bool:
    with opened(data) as image:
        return depth.is_deep_grey(image) or depth.is_deep_colour(image)


def low_bytes(data: bytes) -> Image.Image:
    with opened(data) as image:
        depth.take_low_bytes(image)
        image.load()
        return image


def _in_strips(
    image: Image.Image, low: Image.Image | None, size: int, pixel_range: Range | None
) -> Image.Image:
    """Converting makes several copies, so it is done a strip at a time, and a large image is shrunk."""
    width, height = image.size
    factor = 1
    if width * height > LARGE_PIXELS:
        factor = max(1, min(math.ceil(math.sqrt(width * height / _SHRUNK_PIXELS)), min(image.size) // size))
    if image.mode == "RGB" and not image.has_transparency_data and low is None:
        return image.reduce(factor) if factor > 1 else image
    if image.mode == "F" and pixel_range is None:
        pixel_range = (0, 1) if cast(float, image.getextrema()[1]) <= 1 else (0, 255)
    whole = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)))
    rows = factor * max(1, _STRIP_PIXELS // (width * factor))
    for top in range(0, height, rows):
        box = (0, top, width, min(top + rows, height))
        strip = image.crop(box)
        if low is not None and pixel_range:
            strip = _joined(strip, low.crop(box), pixel_range)
        whole.paste(to_rgb(strip, pixel_range).reduce(factor), (0, top // factor))
    return whole


def _joined(high: Image.Image, low: Image.Image, pixel_range: Range) -> Image.Image:
    pixels = np.array(high)
    values = pixels[..., :3].astype(np.uint16) << 8 | np.asarray(low)[..., :3]
    pixels[..., :3] = depth.to_bytes(values, pixel_range)
    return Image.fromarray(pixels)


def to_rgb(image: Image.Image, pixel_range: Range | None = None) -> Image.Image:
    """Eight bits a channel, with anything transparent laid over white."""
    if depth.is_deep_grey(image):  # Pillow's own conversion would clip, not scale.
        image = Image.fromarray(depth.to_bytes(np.asarray(image), pixel_range or (0, 65535)))
    if image.has_transparency_data:
        overlay = image.convert("RGBA")
        image = Image.new("RGB", overlay.size, "white")
        image.paste(overlay, mask=overlay)
    return image if image.mode == "RGB" else image.convert("RGB")


def pixels_of(data: bytes, preprocessing: Preprocessing) -> Pixels:
    """An image file, as the model is to see it."""
    return resize(decode(data, preprocessing.size, preprocessing.pixel_range), preprocessing)


def resize(image: Image.Image, preprocessing: Preprocessing) -> Pixels:
    """The whole image as a square, height x width x 3. A crop could lose a defect at the edge."""
    return np.asarray(image.resize((preprocessing.size, preprocessing.size), Image.Resampling.BICUBIC))


def normalise(pixels: Pixels, preprocessing: Preprocessing) -> Floats:
    """One resized image, or a batch of them, with channels first and standardised."""
    mean = np.array(preprocessing.mean, np.float32).reshape(3, 1, 1)
    std = np.array(preprocessing.std, np.float32).reshape(3, 1, 1)
    planes = np.moveaxis(pixels, -1, -3).astype(np.float32, order="C")
    planes /= 255
    planes -= mean
    planes /= std
    return planes


def prepare(data: bytes, preprocessing: Preprocessing) -> Floats:
    return normalise(pixels_of(data, preprocessing), preprocessing)
