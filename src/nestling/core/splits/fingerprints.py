"""A small summary of an image, and two measures of how alike two summaries are.

The signs of the image's cosine transform survive resizing, re-encoding and a change of exposure, and can be
indexed. They cannot tell a copy from a look-alike, such as the next part under the same camera. A grey
thumbnail can: a copy's thumbnail is the original's under some tone curve, and a look-alike's is not.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Bytes = NDArray[np.uint8]

_INPUT, _WORKING, _FREQUENCIES, _THUMBNAIL = 224, 64, 32, 14
_CELLS = _THUMBNAIL**2
_SIGNS = slice(0, _FREQUENCIES**2 // 8)
_GREYS = slice(_SIGNS.stop, _SIGNS.stop + _CELLS)
_BLOWN = slice(_GREYS.stop, _GREYS.stop + (_CELLS + 7) // 8)
SIZE = _BLOWN.stop

_STEPS = np.arange(_FREQUENCIES)
_COSINES = np.cos(np.pi * np.outer(_STEPS, np.arange(_WORKING) + 0.5) / _WORKING)
_COARSE_FIRST = np.argsort(np.add.outer(_STEPS**2, _STEPS**2), axis=None, kind="stable")
_CURVE_TERMS = 5
_FEWEST_CELLS = 32


def fingerprint(image: Image.Image) -> bytes:
    """SIZE bytes for an RGB image. All are zero for a blank one, which is like no other image."""
    if image.size != (_INPUT, _INPUT):
        image = image.resize((_INPUT, _INPUT), Image.Resampling.BICUBIC)
    grey = image.convert("F")
    thumbnail = _shrunk(grey, _THUMBNAIL, Image.Resampling.BILINEAR)
    if np.ptp(thumbnail) < 0.5:
        return bytes(SIZE)
    spectrum = _COSINES @ _shrunk(grey, _WORKING, Image.Resampling.LANCZOS) @ _COSINES.T
    # A symmetric drawing has terms that are zero but for rounding, which must not decide a sign.
    signs = spectrum.ravel()[_COARSE_FIRST] > 0.01
    greys = np.round((thumbnail - thumbnail.min()) / np.ptp(thumbnail) * 255).astype(np.uint8)
    red, green, blue = (np.asarray(band) >= 250 for band in image.split())
    white = Image.fromarray((red | green | blue).astype(np.float32))
    blown = _shrunk(white, _THUMBNAIL, Image.Resampling.BILINEAR) > 0.1
    return b"".join(part.tobytes() for part in (np.packbits(signs), greys, np.packbits(blown)))


def _shrunk(image: Image.Image, side: int, method: Image.Resampling) -> NDArray[np.float64]:
    return np.asarray(image.resize((side, side), method), dtype=np.float64)


def sign_words(prints: Bytes) -> NDArray[np.uint64]:
    return np.ascontiguousarray(prints[:, _SIGNS]).view("<u8")


def likeness(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> NDArray[np.float32]:
    """From rows of sign words: 1 for the same signs, about 0 for unrelated images."""
    differing = np.bitwise_count(first ^ second).sum(axis=-1, dtype=np.float32)
    return np.asarray(1 - differing / (32 * first.shape[-1]), dtype=np.float32)


def mismatch(first: Bytes, second: Bytes) -> NDArray[np.float64]:
    """For each pair of rows, the share of the thumbnails' contrast that no tone curve explains."""
    a, b = first[:, _GREYS] / 127.5 - 1, second[:, _GREYS] / 127.5 - 1
    # Overexposure erases what was in a cell, so only the others can be compared, if enough remain.
    weights = 1.0 - np.unpackbits(first[:, _BLOWN] | second[:, _BLOWN], axis=1, count=_CELLS)
    partly = (weights.sum(axis=1) >= _FEWEST_CELLS) & (weights.min(axis=1) == 0)
    result = _either_way(a, b, np.ones_like(a))
    result[partly] = np.minimum(result[partly], _either_way(a[partly], b[partly], weights[partly]))
    return result


def _either_way(
    a: NDArray[np.float64], b: NDArray[np.float64], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    return np.minimum(_unexplained(a, b, weights), _unexplained(b, a, weights))


def _unexplained(
    x: NDArray[np.float64], y: NDArray[np.float64], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The residual of a least-squares polynomial from x to y, over y's standard deviation."""
    terms = np.empty((len(x), _CURVE_TERMS, _CELLS))
    terms[:, 0] = weights
    for power in range(1, _CURVE_TERMS):
        terms[:, power] = terms[:, power - 1] * x
    centred = weights * (y - (weights * y).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True))
    moments = terms @ centred[:, :, None]
    curve = np.linalg.solve(terms @ terms.transpose(0, 2, 1) + 1e-6 * np.eye(_CURVE_TERMS), moments)
    explained = (curve * moments).sum(axis=(1, 2)) / ((centred**2).sum(axis=1) + 1e-9)
    return np.asarray(np.sqrt(np.clip(1 - explained, 0, 1)))
