"""Images with more than eight bits a channel, and the one range that brings a dataset's down to eight."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

# The values that become black and white.
Range = tuple[float, float]
Values = NDArray[Any]

_GDAL_NO_DATA = 42113
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Ask before it is loaded. Pillow keeps only the high byte of each channel, and says nothing."""
    layouts = [_raw_mode(tile.args) for tile in image.tile]
    return bool(layouts) and all(mode[:-1] in ("RGB;16", "RGBA;16", "RGBX;16") for mode in layouts)


def take_low_bytes(image: ImageFile.ImageFile) -> None:
    """Makes a deep colour image load its other half, by telling Pillow that the bytes lie the other way."""

    def swapped(args: Any) -> Any:
        mode = _raw_mode(args)
        other = mode[:-1] + _OTHER_ORDER[mode[-1]]
        return other if isinstance(args, str) else (other, *args[1:])

    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]


def no_data(image: Image.Image) -> float:
    """The value that a GeoTIFF gives to pixels that were not measured. Otherwise NaN, which equals none."""
    try:
        return float(getattr(image, "tag_v2", {})[_GDAL_NO_DATA])
    except (KeyError, TypeError, ValueError):
        return np.nan


def to_bytes(values: Values, pixel_range: Range) -> NDArray[np.uint8]:
    """Values beyond the range are clipped, and those that are no number are black."""
    low, high = pixel_range
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = values.astype(np.float32)
        scaled -= low
        scaled *= 255 / (high - low)
    return np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def _raw_mode(args: Any) -> str:
    first = args[0] if isinstance(args, tuple) and args else args
    return first if isinstance(first, str) else ""
