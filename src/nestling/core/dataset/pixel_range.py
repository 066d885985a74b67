"""Choosing which values are black and white in a dataset's images of more than eight bits.

One range serves the whole dataset, since brightness can be the signal. It is made of round numbers, and a
project keeps it while it fits, so that more images do not mean embedding every image again.
"""

import math
from collections.abc import Sequence

from nestling.core.storage.documents import Document

Range = tuple[float, float]

# Floats up to 1, and sensors of 8, 10, 12, 14 and 16 bits.
_USUAL_TOPS = (1, 255, 1023, 4095, 16383, 65535)
_READ_WELL_WITHOUT = ((0, 1), (0, 65535))


class PixelRange(Document):
    """`pixel-range.json`. Only a run that has a range has this document."""

    range: Range


def checked(given: list[float]) -> list[float]:
    if given and not (len(given) == 2 and -1e30 < given[0] < given[1] < 1e30):
        raise ValueError("give two numbers, the lower first, such as [0, 4095]")
    return given


def choose_range(levels: Sequence[Range], sampled: int, earlier: Range | None) -> Range | None:
    """The range that covers the 1st to the 99th percentile of `levels`, or None if the dataset needs none.

    `levels` has the darkest and the brightest value of each deep image among the `sampled` ones.
    """
    if not levels:
        return None
    outliers = len(levels) // 100
    low = sorted(low for low, _ in levels)[outliers]
    high = sorted(high for _, high in levels)[-1 - outliers]
    if earlier and _fits(low, high, earlier, beyond=0.1, least=0.125):
        return earlier
    usual = ((0.0, float(top)) for top in _USUAL_TOPS)
    found = next((r for r in usual if _fits(low, high, r, beyond=0.02, least=0.4)), None) or _rounded(
        low, high
    )
    # A few 16-bit files among ordinary photos should not change what the model takes an array's numbers for.
    return None if found in _READ_WELL_WITHOUT and 2 * len(levels) < sampled else found


def in_words(pixel_range: Range) -> str:
    return f"{pixel_range[0]:.10g} (black) to {pixel_range[1]:.10g} (white)"


def _fits(low: float, high: float, pixel_range: Range, *, beyond: float, least: float) -> bool:
    """The values go no further outside than the share `beyond`, and fill at least the share `least`."""
    black, white = pixel_range
    span = white - black
    return black - beyond * span <= low and high <= white + beyond * span and high - low >= least * span


def _rounded(low: float, high: float) -> Range:
    """With a little room on each side. Temperatures, for one, lie in a narrow band far from zero."""
    span = high - low or max(abs(high), 1)
    digits = 1 - math.floor(math.log10(span))
    step = 10.0**-digits
    black, white = math.floor((low - span / 20) / step) * step, math.ceil((high + span / 20) / step) * step
    return round(max(black, 0.0) if low >= 0 else black, digits), round(white, digits)
