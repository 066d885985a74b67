"""Plain measures of an image, each of which names something that a person can go and mend."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Measure(NamedTuple):
    name: str
    less: str
    more: str
    tolerance: float
    """The ratio, either way, from which a change in the usual image is an alarm."""


MEASURES = (
    Measure("brightness", "darker", "brighter", 1.2),
    Measure("sharpness", "blurrier", "sharper or noisier", 1.25),
    Measure("contrast", "flatter", "harsher", 1.3),
    Measure("red against blue", "bluer", "redder", 1.15),
    Measure("size", "smaller", "larger", 1.25),
)


def measure(pixels: NDArray[np.uint8], size: tuple[int, int] | None) -> list[float]:
    """Of an image as the model sees it, and of its original's size. Dimming moves only the brightness."""
    red, _, blue = pixels.mean(axis=(0, 1)) + 1
    grey = pixels.astype(np.float32) @ np.array([0.299, 0.587, 0.114], np.float32)
    # Fine detail against coarse, so that a busy scene does not pass for a sharp one.
    fine, coarse = (_detail(grey, step) + 0.5 for step in (1, 4))
    brightness, side = float(grey.mean()) + 1, np.sqrt(size[0] * size[1]) if size else np.nan
    return [brightness, fine / coarse, (float(grey.std()) + 1) / brightness, float(red / blue), float(side)]


def _detail(grey: NDArray[np.float32], step: int) -> float:
    rows = grey[2 * step :] - 2 * grey[step:-step] + grey[: -2 * step]
    columns = grey[:, 2 * step :] - 2 * grey[:, step:-step] + grey[:, : -2 * step]
    return sum(float(np.sqrt(np.square(each).mean())) for each in (rows, columns) if each.size)
