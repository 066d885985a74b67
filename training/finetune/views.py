"""Data augmentation: random views of an image that leave its class the same."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image, ImageEnhance

from nestling.serving.images import Floats, Pixels, Preprocessing, resize

# Mild, since a crop can lose a defect at the edge, and colour can be what tells two classes apart.
MIN_AREA = 0.7
COLOUR_CHANGE = 0.15
_MAX_STRETCH = 1.15
_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)


@dataclass(frozen=True)
class View:
    """Changes to an image, in the order in which they are made."""

    box: tuple[float, float, float, float] = (0, 0, 1, 1)
    """The left, top, right and bottom of the crop, as shares of the image's sides."""
    mirrored: bool = False
    turns: int = 0
    colour: tuple[float, ...] = ()
    """Factors for the brightness, contrast and saturation."""

    @classmethod
    def draw(cls, kinds: Collection[str], rng: np.random.Generator, min_area: float = MIN_AREA) -> Self:
        view = cls()
        if "crop" in kinds:
            side, stretch = math.sqrt(rng.uniform(min_area, 1)), _MAX_STRETCH ** rng.uniform(-0.5, 0.5)
            width, height = min(side * stretch, 1), min(side / stretch, 1)
            left, top = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height)
            view = replace(view, box=(left, top, min(left + width, 1), min(top + height, 1)))
        if "flip" in kinds:
            view = replace(view, mirrored=rng.random() < 0.5)
        if "turn" in kinds:
            view = replace(view, turns=int(rng.integers(4)))
        if "colour" in kinds:
            view = replace(view, colour=tuple(1 + rng.uniform(-COLOUR_CHANGE, COLOUR_CHANGE, 3)))
        return view

    def of_image(self, image: Image.Image, preprocessing: Preprocessing) -> Pixels:
        left, top, right, bottom = np.multiply(self.box, image.size * 2)
        image = image.crop((int(left), int(top), math.ceil(right), math.ceil(bottom)))
        if self.mirrored:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        image = image.rotate(90 * self.turns, expand=True)
        for enhancer, factor in zip(_ENHANCERS, self.colour, strict=False):
            image = enhancer(image).enhance(factor)
        return resize(image, preprocessing)

    def of_grid(self, grid: Floats, side: int) -> Floats:
        """The same view of a feature map of the whole image, by area averaging.

        From shape (rows, columns, width) to (side, side, width).
        """
        left, top, right, bottom = self.box
        rows, columns, width = grid.shape
        cropped = _overlaps(top, bottom, rows, side) @ grid.reshape(rows, -1)
        cropped = _overlaps(left, right, columns, side) @ cropped.reshape(side, columns, width)
        return np.rot90(cropped[:, ::-1] if self.mirrored else cropped, self.turns)


def blend(parts: Sequence[tuple[Image.Image, View, float]], preprocessing: Preprocessing) -> Pixels:
    """Mixup (Zhang et al., 2018): the sum of some images' views, each times its share."""
    views = (np.float32(share) * view.of_image(image, preprocessing) for image, view, share in parts)
    return np.asarray(np.rint(sum(views)), np.uint8)


def _overlaps(start: float, end: float, cells: int, parts: int) -> Floats:
    """The share that each of a side's cells has in each equal part of a span, of shape (parts, cells)."""
    edges, cell = np.linspace(start, end, parts + 1)[:, None] * cells, np.arange(cells)
    lengths = (np.minimum(edges[1:], cell + 1) - np.maximum(edges[:-1], cell)).clip(0)
    return np.asarray(lengths / lengths.sum(axis=1, keepdims=True), np.float32)


def augment(
    image: Image.Image, kinds: Collection[str], preprocessing: Preprocessing, rng: np.random.Generator
) -> Pixels:
    return View.draw(kinds, rng).of_image(image, preprocessing)
