"""Synthetic defects, which stand in for real ones when a detector's input size is chosen."""

import math

import numpy as np
from PIL import Image, ImageEnhance

# A defect's side, as a share of the image's: from about one pixel of the usual input to about one patch.
_SIDES = (0.005, 0.06)
# Anything thinner would not show in the original either.
_LEAST_PIXELS = 3
_MAX_ELONGATION = 8
_BRIGHTNESS = (0.5, 1.6)


def with_scar(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """CutPaste's scar (Li et al., 2021): a sliver of the image, turned, dimmed or lit, and pasted elsewhere.

    It lies in the middle half of each side, where the part is likelier to be than its background.
    """
    side = math.sqrt(image.width * image.height) * math.exp(rng.uniform(*np.log(_SIDES)))
    stretch = math.sqrt(rng.uniform(1, _MAX_ELONGATION))
    width, height = (max(round(length), _LEAST_PIXELS) for length in (side * stretch, side / stretch))
    (left, top), (x, y) = (rng.uniform(0.25, 0.75, (2, 2)) * image.size).astype(int).tolist()
    sliver = ImageEnhance.Brightness(image.crop((left, top, left + width, top + height)))
    scar = sliver.enhance(rng.choice(_BRIGHTNESS)).convert("RGBA").rotate(rng.uniform(0, 180), expand=True)
    scarred = image.copy()
    scarred.paste(scar, (x - scar.width // 2, y - scar.height // 2), scar)
    return scarred
