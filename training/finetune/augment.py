"""Random changes to one image that leave its class the same."""

import math
from collections.abc import Collection

import numpy as np
from PIL import Image, ImageEnhance

from nestling.serving.images import Pixels, Preprocessing, resize

# Mild, since a crop can lose a defect at the edge, and colour can be what tells two classes apart.
_LEAST_AREA = 0.7
_MOST_STRETCH = 1.15
_COLOUR_CHANGE = 0.15


def augment(
    image: Image.Image, kinds: Collection[str], preprocessing: Preprocessing, chance: np.random.Generator
) -> Pixels:
    if "crop" in kinds:
        image = _crop(image, chance)
    if "flip" in kinds and chance.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if "turn" in kinds:
        image = image.rotate(90 * int(chance.integers(4)), expand=True)
    if "colour" in kinds:
        for kind in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = kind(image).enhance(1 + chance.uniform(-_COLOUR_CHANGE, _COLOUR_CHANGE))
    return resize(image, preprocessing)


def _crop(image: Image.Image, chance: np.random.Generator) -> Image.Image:
    side = math.sqrt(chance.uniform(_LEAST_AREA, 1))
    stretch = _MOST_STRETCH ** chance.uniform(-0.5, 0.5)
    width = min(math.ceil(image.width * side * stretch), image.width)
    height = min(math.ceil(image.height * side / stretch), image.height)
    left, top = int(chance.integers(image.width - width + 1)), int(chance.integers(image.height - height + 1))
    return image.crop((left, top, left + width, top + height))
