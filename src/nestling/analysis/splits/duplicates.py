"""Near-duplicate detection with perceptual fingerprints.

The signs of the image's cosine transform survive resizing, re-encoding and a change of exposure, and can be
indexed. They cannot tell a copy from a look-alike, such as the next part under the same camera. A grey
thumbnail can: a copy's thumbnail is the original's under some tone curve, and a look-alike's is not.

Each round sorts the images by a different handful of their signs and compares each with its next few
neighbours. The work is the same however the images cluster, where buckets of equal hashes would blow up.

How close is close enough depends on the company. Two photos of birds that share most of their signs are one
photo. Two solar cells may not be, so among look-alikes the thumbnails must match far more closely.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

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


Pairs = NDArray[np.int64]
Words = NDArray[np.uint64]

_ROUNDS = 64
_KEY_SOURCE_BYTES = 48
_COARSE_WORDS = 4
_KEPT_PER_IMAGE = 4
_BLOCK_CANDIDATES = 65_536


def similar_pairs(words: Words, least: float) -> Pairs:
    """Rows (i, j), i < j, whose likeness is at least `least`. In a large crowd, only each image's best."""
    count = len(words)
    neighbours = min(16, max(2, 400_000 // max(count, 1)))
    coarse = np.ascontiguousarray(words[:, :_COARSE_WORDS])
    codes = np.empty(0, np.int64)
    for number in range(_ROUNDS):
        order = np.argsort(_keys(words, number), kind="stable")
        ordered = coarse[order]
        found = [codes]
        for gap in range(1, min(neighbours + 1, count)):
            near = np.flatnonzero(likeness(ordered[:-gap], ordered[gap:]) >= least - 0.1)
            low, high = np.minimum(order[near], order[near + gap]), np.maximum(order[near], order[near + gap])
            new = low * count + high
            found.append(new[_likenesses(words, new) >= least])
        codes = _distinct(np.concatenate(found))
        if len(codes) > 2 * _KEPT_PER_IMAGE * count + 200_000:
            codes = _best(words, codes)
    return np.column_stack(np.divmod(codes, max(count, 1)))


def _keys(words: Words, number: int) -> Words:
    # The choice comes from a hash, as NumPy does not promise the same random numbers in every release.
    chosen = sorted(range(_KEY_SOURCE_BYTES), key=lambda at: hashlib.sha256(bytes([number, at])).digest())
    keys: Words = np.ascontiguousarray(words.view(np.uint8)[:, chosen[:8]]).view("<u8").ravel()
    return keys


def _distinct(codes: Pairs) -> Pairs:
    codes = np.sort(codes)
    return codes[np.diff(codes, prepend=-1) > 0]


def _likenesses(words: Words, codes: Pairs) -> NDArray[np.float32]:
    result = np.empty(len(codes), np.float32)
    for start in range(0, len(codes), _BLOCK_CANDIDATES):
        low, high = np.divmod(codes[start : start + _BLOCK_CANDIDATES], len(words))
        result[start : start + _BLOCK_CANDIDATES] = likeness(words[low], words[high])
    return result


def _best(words: Words, codes: Pairs) -> Pairs:
    codes = codes[np.argsort(-_likenesses(words, codes), kind="stable")]
    ends = np.column_stack(np.divmod(codes, len(words))).ravel()
    order = np.argsort(ends, kind="stable")
    rank = np.arange(len(ends)) - np.searchsorted(ends[order], ends[order])
    return _distinct(codes[order[rank < _KEPT_PER_IMAGE] // 2])


_LEAST_LIKENESS = 0.5
# The greatest mismatch of a pair, from the most lenient level to the strictest.
_LEVELS = np.array([0.25, 0.045, 0.02, 0.01])
_LARGEST_FAMILY = 50
# Unrelated images' likeness has a standard deviation of 1/32, so chance rarely reaches this.
_LOOK_ALIKE = 0.1
_SAMPLE = 1024
_BLOCK = 256


def near_duplicates(prints: Bytes) -> Pairs:
    """Rows (i, j), i < j, of fingerprints that show the same picture."""
    words = sign_words(prints)
    visible = np.flatnonzero(words.any(axis=1))
    words = words[visible]
    pairs = similar_pairs(words, _LEAST_LIKENESS)
    mismatches = np.empty(len(pairs))
    for start in range(0, len(pairs), _BLOCK):
        first, second = visible[pairs[start : start + _BLOCK]].T
        mismatches[start : start + _BLOCK] = mismatch(prints[first], prints[second])
    levels = _has_look_alikes(words, np.unique(pairs[mismatches <= _LEVELS[0]])).astype(int)
    while True:
        linked = pairs[mismatches <= _LEVELS[levels[pairs].max(axis=1)]]
        # A long chain of matches is a run of look-alikes, which would drag a whole class into one split.
        chained = (_family_sizes(linked, len(words)) > _LARGEST_FAMILY) & (levels < len(_LEVELS) - 1)
        if not chained.any():
            return np.asarray(visible[linked])
        levels += chained


def _has_look_alikes(words: Words, asked: Pairs) -> NDArray[np.bool_]:
    """Whether each image asked about resembles a fiftieth of the others, judged by a sample of them."""
    sample = words[:: max(1, -(-len(words) // _SAMPLE))]
    result = np.zeros(len(words), bool)
    for start in range(0, len(asked), _BLOCK):
        block = asked[start : start + _BLOCK]
        alike = likeness(words[block, None], sample) >= _LOOK_ALIKE
        result[block] = alike.sum(axis=1) > max(10, len(sample) / 50)
    return result


def _family_sizes(pairs: Pairs, count: int) -> Pairs:
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    _, family = connected_components(graph, directed=False)
    sizes: Pairs = np.bincount(family)[family]
    return sizes
