"""Decides which images are near duplicates.

How close is close enough depends on the company. Two photos of birds that share most of their signs are one
photo. Two solar cells may not be, so among look-alikes the thumbnails must match far more closely.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nestling.core.splits.candidates import Pairs, Words, similar_pairs
from nestling.core.splits.fingerprints import Bytes, likeness, mismatch, sign_words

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
