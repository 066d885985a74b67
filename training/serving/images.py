"""The one path from an image's bytes to a network's input, for training, evaluation and serving."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 64_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")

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


def decode(data: bytes, size: int) -> Image.Image:
    """The upright RGB image. A large JPEG comes out smaller, though with no side under `size`."""
    if len(data) > MAX_BYTES:
        raise ImageError(f"too many bytes: the limit is {MAX_BYTES:,}")
    try:
        return _decode(data, size)
    except (ImageError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise ImageError("not an image in JPEG, PNG, WebP, BMP, TIFF or GIF format") from None
    except Image.DecompressionBombError:
        raise ImageError(f"too many pixels: the limit is {MAX_PIXELS:,}") from None
    except Exception as error:  # Pillow's decoders report damage through many kinds of exception.
        raise ImageError(f"corrupt or truncated image: {error}") from error


def _decode(data: bytes, size: int) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ImageError(f"too many pixels: {image.width} x {image.height}, and the limit is {MAX_PIXELS:,}")
    image.draft(None, (size, size))
    image.load()
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return to_rgb(image if turn is None else image.transpose(turn))


def to_rgb(image: Image.Image) -> Image.Image:
    """Eight bits a channel, with anything transparent laid over white."""
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits, not scale them.
        image = image.convert("I").point(lambda value: value / 257 + 0.5).convert("L")
    elif image.mode == "F" and np.asarray(image).max() <= 1:
        image = image.point(lambda value: value * 255 + 0.5).convert("L")
    if image.has_transparency_data:
        overlay = image.convert("RGBA")
        image = Image.new("RGB", overlay.size, "white")
        image.paste(overlay, mask=overlay)
    return image if image.mode == "RGB" else image.convert("RGB")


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
    return normalise(resize(decode(data, preprocessing.size), preprocessing), preprocessing)
