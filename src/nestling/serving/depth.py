"""Rasters: images held as arrays of samples, and the pixel range that brings deep ones down to eight bits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# The values that become black and white.
Range = tuple[float, float]
Values = NDArray[Any]

# Resampling and sharpening push floats this far outside their range, as a share of it.
OVERSHOOT = 0.25


class UnreadableError(ValueError):
    """A file's samples cannot be made into a raster. The message gives the cause."""


@dataclass(frozen=True)
class Raster:
    """An image's samples as its file holds them, where a Pillow image could not hold them all."""

    values: Values
    """Of shape (height, width, 1 or 3)."""
    own_range: Range
    """Black and white, for eight bits and wherever the dataset has no range."""
    alpha: Values | None = None
    """Of shape (height, width), on `own_range`."""
    premultiplied: bool = False
    white_is_zero: bool = False
    no_data: float = np.nan
    """The value that a GeoTIFF gives to pixels that were not measured."""

    def to_image(self, pixel_range: Range | None, rows: slice = slice(None)) -> Image.Image:
        """These rows in eight bits a channel, as RGB or RGBA."""
        pixels = self.values[rows]
        if pixels.dtype != np.uint8:
            pixels = to_bytes(pixels, pixel_range or self.own_range)
        if self.white_is_zero:
            pixels = 255 - pixels
        pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
        if self.alpha is None:
            return Image.fromarray(pixels)
        pixels = np.dstack([pixels, to_bytes(self.alpha[rows], self.own_range)])
        mode = "RGBa" if self.premultiplied else "RGBA"
        return Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes()).convert("RGBA")


def is_alpha(band: Values, opaque: float, least_opaque: float = 0.5) -> bool:
    """Whether a band is transparency, in which what is visible is mostly opaque, and not a measurement.

    Writers mark any fourth band as alpha, an aerial photo's infrared too, so the mark alone proves nothing.
    """
    visible = np.count_nonzero(band)
    return bool(visible and np.count_nonzero(band == opaque) >= least_opaque * visible)


def float_range(values: Values) -> Range:
    """0 to 1 for floats that go no higher, apart from overshoot, and otherwise 0 to 255."""
    return (0, 255) if (values > 1 + OVERSHOOT).any() else (0, 1)


def to_bytes(values: Values, pixel_range: Range) -> NDArray[np.uint8]:
    """Values beyond the range are clipped, and those that are no number are black."""
    low, high = pixel_range
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = values.astype(np.float32)
        scaled -= low
        scaled *= 255 / (high - low)
    return np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled), out=scaled).astype(np.uint8)
