"""Finds pairs of fingerprints with similar signs, without comparing all pairs.

Each round sorts the images by a different handful of their signs and compares each with its next few
neighbours. The work is the same however the images cluster, where buckets of equal hashes would blow up.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

from nestling.core.splits.fingerprints import likeness

Pairs = NDArray[np.int64]
Words = NDArray[np.uint64]

_ROUNDS = 64
_KEY_SOURCE_BYTES = 48
_COARSE_WORDS = 4
_KEPT_PER_IMAGE = 4
_BLOCK = 65_536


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
    for start in range(0, len(codes), _BLOCK):
        low, high = np.divmod(codes[start : start + _BLOCK], len(words))
        result[start : start + _BLOCK] = likeness(words[low], words[high])
    return result


def _best(words: Words, codes: Pairs) -> Pairs:
    codes = codes[np.argsort(-_likenesses(words, codes), kind="stable")]
    ends = np.column_stack(np.divmod(codes, len(words))).ravel()
    order = np.argsort(ends, kind="stable")
    rank = np.arange(len(ends)) - np.searchsorted(ends[order], ends[order])
    return _distinct(codes[order[rank < _KEPT_PER_IMAGE] // 2])
