"""The one path from an image's bytes to a network's input, for training, evaluation and serving."""

import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from . import depth, threads
from .depth import Range, Raster

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 64_000_000
# JPEG's own limit. Resizing takes memory for each pixel of a side, however thin the image is.
MAX_SIDE = 65_535
LARGE_PIXELS = 16_000_000
_SHRUNK_PIXELS = 4_000_000
_STRIP_PIXELS = 1_000_000
# EPS runs Ghostscript, icons and IPTC decode an inner image of unchecked size, and the rest need plug-ins.
_NOT_READ = ("EPS", "ICO", "ICNS", "IPTC", "BLP", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# A PNG's bit depth and colour type, for 16 bits in several channels. Pillow keeps only their high bytes.
_DEEP_COLOUR_PNG = (b"\x10\x02", b"\x10\x04", b"\x10\x06")
# Why Pillow does not recognise a file, by how the file starts.
_CAUSES = {
    rb"\Z": "not an image, but an empty file",
    rb"\xff\xd8|\x89PNG|GIF8|RIFF....WEBP": "corrupt or truncated image, or one of an unusual depth",
    rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)": "a HEIC image, which must be converted to JPEG",
    rb".{128}DICM": "a DICOM file, which must be converted to PNG or TIFF",
    rb"\xff\x0a|....JXL ": "a JPEG XL image, which must be converted to JPEG or PNG",
    rb"%PDF": "not an image, but a PDF document",
    rb"version https://git-lfs": "not an image, but a Git LFS pointer to one, which `git lfs pull` fetches",
    rb"\s*<": "not an image of pixels, but HTML, SVG or other markup",
    rb"": "not an image in a known format, such as JPEG, PNG, WebP, AVIF or TIFF",
}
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
    """The input's longer side, and each channel's statistics on a scale of 0 to 1."""

    size: int = 224
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    pixel_range: Range | None = None
    """What becomes black and white in images of more than eight bits. Without it, all of 16 bits does."""
    rectangle: tuple[int, int] | None = None
    """The height and width of an input that is not square."""

    @property
    def shape(self) -> tuple[int, int]:
        """The input's height and width."""
        return self.rectangle or (self.size, self.size)


@dataclass(frozen=True)
class OpenedImage:
    """An image file whose header has been read."""

    format: str
    size: tuple[int, int]
    is_deep: bool
    load: Callable[[int | None], tuple[Image.Image | Raster, int]]
    """Gives the pixels and the EXIF orientation. A JPEG may come smaller, down to the side that is given."""


def decode(data: bytes, size: int, pixel_range: Range | None = None) -> Image.Image:
    """The upright RGB image, without metadata. A large one comes out smaller, with no side under `size`."""
    with opened(data) as file, room_for(file):
        source, orientation = file.load(size)
        rgb = _in_strips(source, size, pixel_range)
        del source  # Its memory is freed before the next large image has its turn.
        rgb.info = {}
        return rgb.transpose(_TURNS[orientation]) if orientation in _TURNS else rgb


@contextmanager
def opened(data: bytes) -> Iterator[OpenedImage]:
    """The image, within the limits and not yet loaded. Damage found inside the block is an ImageError."""
    if len(data) > MAX_BYTES:
        raise ImageError(f"too many bytes: the limit is {MAX_BYTES:,}")
    try:
        file = _open_tiff(data) if data.startswith(_TIFF_SIGNATURES) else _open_with_pillow(data)
        shape = "{} x {}".format(*file.size)
        if math.prod(file.size) > MAX_PIXELS:
            raise ImageError(f"too many pixels: {shape}, and the limit is {MAX_PIXELS:,}")
        if max(file.size) > MAX_SIDE:
            raise ImageError(f"too long a side: {shape}, and the limit is {MAX_SIDE:,}")
        yield file
    except (ImageError, MemoryError, ImportError):
        raise
    except depth.UnreadableError as error:
        raise ImageError(str(error)) from None
    except UnidentifiedImageError:
        cause = next(cause for start, cause in _CAUSES.items() if re.match(start, data, re.DOTALL))
        raise ImageError(cause) from None
    except Image.DecompressionBombError:
        raise ImageError(f"too many pixels: the limit is {MAX_PIXELS:,}") from None
    except Exception as error:  # Decoders report damage through many kinds of exception.
        raise ImageError(f"corrupt or truncated image: {error}") from error


def _open_tiff(data: bytes) -> OpenedImage:
    from .tiff import Tiff  # Other formats need neither tifffile nor the time that importing it takes.

    tiff = Tiff(data)
    if not tiff.needs_conversion:
        return OpenedImage("TIFF", tiff.size, tiff.is_deep, lambda _: (tiff.read(), tiff.orientation))
    try:
        return _open_with_pillow(data)
    except UnidentifiedImageError:
        raise tiff.unsupported() from None


def _open_with_pillow(data: bytes) -> OpenedImage:
    unloaded = [Image.open(io.BytesIO(data), formats=formats())]
    format, size, mode = str(unloaded[0].format), unloaded[0].size, unloaded[0].mode
    is_deep_grey = mode == "F" or mode.startswith("I")
    is_deep_colour = format == "PNG" and data[24:26] in _DEEP_COLOUR_PNG

    def load(side: int | None) -> tuple[Image.Image | Raster, int]:
        image = unloaded.pop()  # The caller gets the only reference, and so decides when it is freed.
        if side:
            image.draft(None, (side, side))
        image.load()
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if is_deep_grey:
            values = np.asarray(image)[..., None]
            return Raster(values, depth.float_range(values) if mode == "F" else (0, 65535)), orientation
        return _read_deep_png(data) if is_deep_colour else image, orientation

    return OpenedImage(format, size, is_deep_grey or is_deep_colour, load)


def _read_deep_png(data: bytes) -> Raster:
    from imagecodecs import png_decode

    values = png_decode(data)
    if values.shape[-1] == 3:
        return Raster(values, (0, 65535))
    return Raster(values[..., :-1], (0, 65535), alpha=values[..., -1])


@cache
def formats() -> list[str]:
    Image.preinit()
    Image.init()
    return [name for name in Image.ID if name not in _NOT_READ]


def room_for(file: OpenedImage) -> AbstractContextManager[object]:
    """Large images are decoded one at a time, however many threads there are. A JPEG is decoded small."""
    is_large = math.prod(file.size) > LARGE_PIXELS and file.format not in ("JPEG", "MPO")
    return _one_large if is_large else nullcontext()


def is_deep(data: bytes) -> bool:
    with opened(data) as file:
        return file.is_deep


def _in_strips(source: Image.Image | Raster, size: int, pixel_range: Range | None) -> Image.Image:
    """Converting makes several copies, so it is done a strip at a time, and a large image is shrunk."""
    width, height = source.values.shape[1::-1] if isinstance(source, Raster) else source.size
    factor = 1
    if width * height > LARGE_PIXELS:
        most = min(width, height) // size
        factor = max(1, min(math.ceil(math.sqrt(width * height / _SHRUNK_PIXELS)), most))
    if isinstance(source, Image.Image) and source.mode == "RGB" and not source.has_transparency_data:
        return source.reduce(factor) if factor > 1 else source
    whole = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)))
    rows = factor * max(1, _STRIP_PIXELS // (width * factor))
    for top in range(0, height, rows):
        if isinstance(source, Raster):
            strip = source.to_image(pixel_range, slice(top, top + rows))
        else:
            strip = source.crop((0, top, width, min(top + rows, height)))
        whole.paste(to_rgb(strip).reduce(factor), (0, top // factor))
    return whole


def to_rgb(image: Image.Image) -> Image.Image:
    """An image of eight bits a channel, with anything transparent laid over white."""
    if image.has_transparency_data:
        overlay = image.convert("RGBA")
        image = Image.new("RGB", overlay.size, "white")
        image.paste(overlay, mask=overlay)
    return image if image.mode == "RGB" else image.convert("RGB")


def pixels_of(data: bytes, preprocessing: Preprocessing) -> Pixels:
    """An image file, as the model is to see it."""
    return resize(decode(data, preprocessing.size, preprocessing.pixel_range), preprocessing)


def resize(image: Image.Image, preprocessing: Preprocessing) -> Pixels:
    """The whole image in the input's shape, height x width x 3. A crop could lose a defect at the edge."""
    return np.asarray(image.resize(preprocessing.shape[::-1], Image.Resampling.BICUBIC))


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
