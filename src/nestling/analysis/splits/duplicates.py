"""Near-duplicate detection with a perceptual hash, checked against a thumbnail.

The signs of an image's discrete cosine transform (DCT) survive resizing, re-encoding and a change of
exposure, and can be indexed. They cannot tell a copy from a look-alike, such as the next part under the same
camera. A grey thumbnail can: a copy's is the original's under some tone curve, and a look-alike's is not.

The threshold adapts to the dataset. Two photos of birds that share most of their signs are one photo. Two
solar cells may not be, so among look-alikes the thumbnails must match far more closely.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nestling.analysis.arrays import Floats, Indices, Mask

Doubles = NDArray[np.float64]
Fingerprints = NDArray[np.uint8]
"""Shape (images, SIZE): the DCT's signs, the thumbnail, and a bit for each of its overexposed cells."""
Hashes = NDArray[np.uint64]
"""Shape (images, 16): the DCT's signs, lowest frequencies first."""

_INPUT_SIDE, _DCT_SIDE, _FREQUENCIES, _THUMBNAIL_SIDE = 224, 64, 32, 14
_CELLS = _THUMBNAIL_SIDE**2
_SIGNS = slice(0, _FREQUENCIES**2 // 8)
_THUMBNAIL = slice(_SIGNS.stop, _SIGNS.stop + _CELLS)
_OVEREXPOSED = slice(_THUMBNAIL.stop, _THUMBNAIL.stop + (_CELLS + 7) // 8)
SIZE = _OVEREXPOSED.stop

_STEPS = np.arange(_FREQUENCIES)
_DCT_BASIS = np.cos(np.pi * np.outer(_STEPS, np.arange(_DCT_SIDE) + 0.5) / _DCT_SIDE)
_LOWEST_FIRST = np.argsort(np.add.outer(_STEPS**2, _STEPS**2), axis=None, kind="stable")

_MIN_SIMILARITY = 0.5
# The largest thumbnail residual of a near duplicate, from the most lenient level to the strictest.
_MAX_RESIDUALS = np.array([0.25, 0.045, 0.02, 0.01])
_MAX_COMPONENT = 50
# Of a thumbnail's 255 levels, which span its own contrast.
_MAX_COPY_LEVELS = 2
# The similarity of unrelated images has a standard deviation of 1/32, so chance rarely reaches this.
_LOOK_ALIKE_SIMILARITY, _LOOK_ALIKE_SAMPLE = 0.1, 1024
_CURVE_TERMS, _MIN_CELLS = 5, 32
_ROUNDS, _KEY_SOURCE_BYTES, _COARSE_WORDS, _PAIRS_PER_IMAGE = 64, 48, 4, 4
_BATCH, _HASH_BATCH = 256, 65_536


def fingerprint(image: Image.Image) -> bytes:
    """The perceptual hash and thumbnail of an RGB image. A blank image's is all zeros, and matches none."""
    if image.size != (_INPUT_SIDE, _INPUT_SIDE):
        image = image.resize((_INPUT_SIDE, _INPUT_SIDE), Image.Resampling.BICUBIC)
    grey = image.convert("F")
    thumbnail = _resized(grey, _THUMBNAIL_SIDE, Image.Resampling.BILINEAR)
    if np.ptp(thumbnail) < 0.5:
        return bytes(SIZE)
    spectrum = _DCT_BASIS @ _resized(grey, _DCT_SIDE, Image.Resampling.LANCZOS) @ _DCT_BASIS.T
    # A symmetric drawing has terms that are zero but for rounding, which must not decide a sign.
    signs = spectrum.ravel()[_LOWEST_FIRST] > 0.01
    levels = np.round((thumbnail - thumbnail.min()) / np.ptp(thumbnail) * 255).astype(np.uint8)
    red, green, blue = (np.asarray(band) >= 250 for band in image.split())
    clipped = Image.fromarray((red | green | blue).astype(np.float32))
    overexposed = _resized(clipped, _THUMBNAIL_SIDE, Image.Resampling.BILINEAR) > 0.1
    return b"".join(part.tobytes() for part in (np.packbits(signs), levels, np.packbits(overexposed)))


def _resized(image: Image.Image, side: int, method: Image.Resampling) -> Doubles:
    return np.asarray(image.resize((side, side), method), dtype=np.float64)


def near_duplicates(fingerprints: Fingerprints) -> Indices:
    """The pairs of rows (i, j), i < j, that show the same picture. The result has shape (pairs, 2)."""
    hashes = np.ascontiguousarray(fingerprints[:, _SIGNS]).view("<u8")
    not_blank = np.flatnonzero(hashes.any(axis=1))
    hashes = hashes[not_blank]
    pairs = _candidate_pairs(hashes)
    residuals = np.empty(len(pairs))
    for start in range(0, len(pairs), _BATCH):
        first, second = not_blank[pairs[start : start + _BATCH]].T
        residuals[start : start + _BATCH] = _thumbnail_residual(fingerprints[first], fingerprints[second])
    strictness = _has_look_alikes(hashes, np.unique(pairs[residuals <= _MAX_RESIDUALS[0]])).astype(int)
    while True:
        matches = pairs[residuals <= _MAX_RESIDUALS[strictness[pairs].max(axis=1)]]
        # A long chain of matches is a run of look-alikes, which would drag a whole class into one split.
        component = components(matches, len(hashes))
        chained = np.bincount(component)[component] > _MAX_COMPONENT
        if not (tighten := chained & (strictness < len(_MAX_RESIDUALS) - 1)).any():
            return np.asarray(not_blank[matches])
        strictness += tighten


def copies(fingerprints: Fingerprints) -> Indices:
    """The near duplicates that differ nowhere by more than saving a file again would make them.

    A small mark on a known part leaves a near duplicate, but changes the thumbnail's cells around it.
    """
    pairs = near_duplicates(fingerprints)
    first, second = (fingerprints[rows, _THUMBNAIL].astype(np.int16) for rows in pairs.T)
    return np.asarray(pairs[np.abs(first - second).max(axis=1) <= _MAX_COPY_LEVELS])


def _has_look_alikes(hashes: Hashes, rows: Indices) -> Mask:
    """Marks those of `rows` that resemble a fiftieth of all the images, as estimated from a sample."""
    sample = hashes[:: max(1, -(-len(hashes) // _LOOK_ALIKE_SAMPLE))]
    result = np.zeros(len(hashes), bool)
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        alike = _similarity(hashes[batch, None], sample) >= _LOOK_ALIKE_SIMILARITY
        result[batch] = alike.sum(axis=1) > max(10, len(sample) / 50)
    return result


def components(pairs: Indices, count: int) -> Indices:
    """The number of each row's connected component. `pairs` has shape (pairs, 2)."""
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _candidate_pairs(hashes: Hashes) -> Indices:
    """The pairs with similar hashes, by sorted-neighbourhood search. In a crowd, only each image's best.

    Each round sorts the images by a different handful of their signs, and compares each with the next few.
    The work is the same however the images cluster, whereas buckets of equal keys can grow quadratically.
    A pair (i, j) is held as the one number i * count + j.
    """
    count = len(hashes)
    window = min(16, max(2, 400_000 // max(count, 1)))
    coarse = np.ascontiguousarray(hashes[:, :_COARSE_WORDS])
    pairs = np.empty(0, np.int64)
    for round_number in range(_ROUNDS):
        order = np.argsort(_sort_keys(hashes, round_number), kind="stable")
        ordered, found = coarse[order], [pairs]
        for gap in range(1, min(window + 1, count)):
            near = np.flatnonzero(_similarity(ordered[:-gap], ordered[gap:]) >= _MIN_SIMILARITY - 0.1)
            first, second = order[near], order[near + gap]
            new = np.minimum(first, second) * count + np.maximum(first, second)
            found.append(new[_pair_similarities(hashes, new) >= _MIN_SIMILARITY])
        pairs = _distinct(np.concatenate(found))
        if len(pairs) > 2 * _PAIRS_PER_IMAGE * count + 200_000:
            pairs = _best_per_image(hashes, pairs)
    return np.column_stack(np.divmod(pairs, max(count, 1)))


def _sort_keys(hashes: Hashes, round_number: int) -> NDArray[np.uint64]:
    # SHA-256 chooses the bytes, as NumPy does not promise the same random numbers in every release.
    chosen = sorted(range(_KEY_SOURCE_BYTES), key=lambda i: hashlib.sha256(bytes([round_number, i])).digest())
    return np.asarray(np.ascontiguousarray(hashes.view(np.uint8)[:, chosen[:8]]).view("<u8").ravel())


def _distinct(pairs: Indices) -> Indices:
    pairs = np.sort(pairs)
    return pairs[np.diff(pairs, prepend=-1) > 0]


def _best_per_image(hashes: Hashes, pairs: Indices) -> Indices:
    pairs = pairs[np.argsort(-_pair_similarities(hashes, pairs), kind="stable")]
    ends = np.column_stack(np.divmod(pairs, len(hashes))).ravel()
    order = np.argsort(ends, kind="stable")
    rank = np.arange(len(ends)) - np.searchsorted(ends[order], ends[order])
    return _distinct(pairs[order[rank < _PAIRS_PER_IMAGE] // 2])


def _pair_similarities(hashes: Hashes, pairs: Indices) -> Floats:
    result = np.empty(len(pairs), np.float32)
    for start in range(0, len(pairs), _HASH_BATCH):
        first, second = np.divmod(pairs[start : start + _HASH_BATCH], len(hashes))
        result[start : start + _HASH_BATCH] = _similarity(hashes[first], hashes[second])
    return result


def _similarity(first: Hashes, second: Hashes) -> Floats:
    """Hamming similarity, scaled to be 1 for equal hashes and about 0 for unrelated images."""
    distance = np.bitwise_count(first ^ second).sum(axis=-1, dtype=np.float32)
    return np.asarray(1 - distance / (32 * first.shape[-1]), dtype=np.float32)


def _thumbnail_residual(first: Fingerprints, second: Fingerprints) -> Doubles:
    """For each pair of rows, the share of the thumbnails' contrast that no tone curve explains."""
    a, b = first[:, _THUMBNAIL] / 127.5 - 1, second[:, _THUMBNAIL] / 127.5 - 1

    def either_way(rows: Mask | slice, weights: Doubles) -> Doubles:
        return np.minimum(_fit_residual(a[rows], b[rows], weights), _fit_residual(b[rows], a[rows], weights))

    residual = either_way(slice(None), np.ones_like(a))
    # Overexposure erases what was in a cell, so the other cells are also compared alone, if enough remain.
    intact = 1.0 - np.unpackbits(first[:, _OVEREXPOSED] | second[:, _OVEREXPOSED], axis=1, count=_CELLS)
    partly = (intact.sum(axis=1) >= _MIN_CELLS) & (intact.min(axis=1) == 0)
    residual[partly] = np.minimum(residual[partly], either_way(partly, intact[partly]))
    return residual


def _fit_residual(x: Doubles, y: Doubles, weights: Doubles) -> Doubles:
    """sqrt(1 - R²) of a least-squares polynomial from x to y, for each row. All have shape (pairs, cells)."""
    powers = np.empty((len(x), _CURVE_TERMS, _CELLS))
    powers[:, 0] = weights
    for degree in range(1, _CURVE_TERMS):
        powers[:, degree] = powers[:, degree - 1] * x
    centred = weights * (y - (weights * y).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True))
    moments = powers @ centred[:, :, None]
    curve = np.linalg.solve(powers @ powers.transpose(0, 2, 1) + 1e-6 * np.eye(_CURVE_TERMS), moments)
    r_squared = (curve * moments).sum(axis=(1, 2)) / ((centred**2).sum(axis=1) + 1e-9)
    return np.asarray(np.sqrt(np.clip(1 - r_squared, 0, 1)))
