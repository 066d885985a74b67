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
_ROUNDED_OVERSHOOT = 0.02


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
        return depth.Raster(array[..., :3], pixel_range).to_image(None)
    own_range = _own_range(array)
    alpha = array[..., 3] if array.shape[-1] == 4 and depth.is_alpha(array[..., 3], own_range[1]) else None
    return to_rgb(depth.Raster(array[..., :3], own_range, alpha).to_image(None))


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


def _own_range(array: Array) -> depth.Range:
    """0 to 1, or 0 to 255. It is judged image by image, so that an answer never depends on its batch."""
    low, high = float(array.min()), float(array.max())
    top, slack, is_ambiguous = 255.0, 0.0, False
    if array.dtype.kind == "f":
        top, has_fractions = depth.float_range(array)[1], bool((array != np.rint(array)).any())
        # Whole numbers far past 255 are a deeper sensor's, and JSON does not tell them from floats.
        slack = depth.OVERSHOOT if has_fractions else _ROUNDED_OVERSHOOT
        # Standardised pixels, or those far past 1, would be answered as a black image.
        is_ambiguous = has_fractions and top == 255 and high < (16 if low < 0 else 4)
    if is_ambiguous or not (-slack * max(high, 1) <= low and high <= (1 + slack) * top):
        raise ImageError(
            f"pixels run from {low:.6g} to {high:.6g}: send 0 to 255, or 0 to 1, without normalising"
        )
    return 0, top
