"""Finding the images in an array, whatever its layout and its pixels' range."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from . import depth
from .images import ImageError, to_rgb

Array = NDArray[Any]

# With no side this short, an axis of 1, 3 or 4 can only be the channels.
MIN_SIDE = 8
# Below this, common widths of grey images (64, 256, 400) would pass for flat squares.
MIN_FLAT_SIDE = 28


def as_batch(array: Array) -> Array:
    """The array with one image for each index of its first axis."""
    if array.ndim == 2:
        flat = _flat_shape(array.shape[1])
        is_batch = flat is not None and flat[0] >= MIN_FLAT_SIDE
    elif array.ndim == 3:
        is_batch = array.shape[-1] not in (1, 3, 4) and array.shape[0] != 3
    else:
        is_batch = array.ndim > 3
    return array if is_batch else array[None]


def to_image(array: Array, pixel_range: depth.Range | None = None) -> Image.Image:
    """One flat, grey, channels-first or channels-last image. With a range, all but bytes are raw values."""
    array = _channels_last(array)
    if pixel_range and array.dtype != np.uint8:
        pixels = depth.to_bytes(array[..., :3], pixel_range)
    else:
        pixels = _to_bytes(array)
    return to_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels))


def _flat_shape(length: int) -> tuple[int, int, int] | None:
    """No length is both a square and three times a square."""
    for channels in (3, 1):
        side = math.isqrt(length // channels)
        if side * side * channels == length:
            return side, side, channels
    return None


def _channels_last(array: Array) -> Array:
    shape = array.shape
    if array.ndim == 1:
        flat = _flat_shape(array.size)
        if flat is None:
            raise ImageError(f"a flat image has side x side x 3 or side x side values, not {array.size:,}")
        array = array.reshape(flat)
    elif array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and shape[0] in (1, 3):
        array = np.moveaxis(array, 0, -1)
    if array.ndim != 3 or array.shape[-1] not in (1, 3, 4) or min(array.shape[:2]) < MIN_SIDE:
        raise ImageError(
            f"shape {shape} is not an image: send height x width, with 1, 3 or 4 channels last or "
            f"1 or 3 first, and sides of at least {MIN_SIDE}"
        )
    return array


def _to_bytes(array: Array) -> Array:
    """The range is judged image by image, so that an answer never depends on its batch."""
    low, high = array.min(), array.max()
    if not 0 <= low <= high <= 255:
        raise ImageError(f"pixels run from {low} to {high}: send 0 to 255, or 0 to 1, without normalising")
    if array.dtype.kind == "f":
        array = np.rint(array.astype(np.float32) * (255 if high <= 1 else 1))
    return array.astype(np.uint8)
