"""What the drift tests know of a set of images, and the pixel statistics that are part of it."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nestling.analysis.arrays import Floats, Indices, Mask, Patches
from nestling.core.gate.statistics import effective_sample_size


@dataclass(frozen=True)
class ImageSet:
    """A window of traffic, or the reference images that it is compared with."""

    embeddings: Floats
    """Shape (images, width)."""
    features: Floats
    """From the backbone's earlier blocks, which see texture. Shape (images, 0) if the version gives none."""
    measures: NDArray[np.float64]
    """Shape (images, len(MEASURES)), with NaN where one was not taken."""
    answers: Mask
    """Shape (images, classes). For an image that the version trained on, they are its labels."""
    unknown: Mask
    """Shape (images,): whether the version marks each as out of distribution."""
    families: Indices
    patches: Patches | None = None
    """Shape (images, positions, width), if the version gives them."""

    def __len__(self) -> int:
        return len(self.families)

    def subset(self, rows: Indices | Mask) -> Self:
        """These rows, without the patches, which are too bulky to copy."""
        values = (getattr(self, field.name)[rows] for field in fields(self) if field.name != "patches")
        return type(self)(*values)

    @cached_property
    def effective_size(self) -> float:
        """The effective sample size, given that the images of one family are not independent."""
        return effective_sample_size(self.families.tolist())


class PixelMeasure(NamedTuple):
    """A statistic of an image, which names something that a person can go and mend."""

    name: str
    lower: str
    higher: str
    tolerance: float
    """The ratio of geometric means, either way, from which a change is an alarm."""


MEASURES = (
    PixelMeasure("brightness", "darker", "brighter", 1.2),
    PixelMeasure("sharpness", "blurrier", "sharper or noisier", 1.25),
    PixelMeasure("contrast", "flatter", "harsher", 1.3),
    PixelMeasure("red against blue", "bluer", "redder", 1.15),
    PixelMeasure("size", "smaller", "larger", 1.25),
)


def measure(pixels: NDArray[np.uint8], original_size: tuple[int, int] | None) -> list[float]:
    """The MEASURES of the model's input, of shape (height, width, 3). Dimming moves only the brightness."""
    red, _, blue = pixels.mean(axis=(0, 1)) + 1
    grey = pixels.astype(np.float32) @ np.array([0.299, 0.587, 0.114], np.float32)
    brightness = float(grey.mean()) + 1
    # Fine detail is divided by coarse, so that a busy scene does not pass for a sharp one.
    sharpness = (_edge_energy(grey, 1) + 0.5) / (_edge_energy(grey, 4) + 0.5)
    side = np.sqrt(original_size[0] * original_size[1]) if original_size else np.nan
    return [brightness, sharpness, (float(grey.std()) + 1) / brightness, float(red / blue), float(side)]


def _edge_energy(grey: Floats, step: int) -> float:
    """The root mean square of second differences `step` pixels apart, down plus across."""
    down = grey[2 * step :] - 2 * grey[step:-step] + grey[: -2 * step]
    across = grey[:, 2 * step :] - 2 * grey[:, step:-step] + grey[:, : -2 * step]
    return sum(float(np.sqrt(np.square(each).mean())) for each in (down, across) if each.size)
