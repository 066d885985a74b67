"""Lists the labels that look wrong, and the images that look unlike the rest, from embeddings alone.

Each image is predicted by a ridge classifier fitted on all the others. Ridge regression gives those
leave-one-out predictions exactly from a single fit, so there are no folds to draw, and the cost is linear.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MAX_SUSPECTS = 200
MAX_OUTLIERS = 50

_FEWEST_IMAGES = 20
_BLOCK = 4096
_SAMPLE = 2000
_NEIGHBOURS = 10
# Calibration expects this share of wrong labels, or it would flatten every probability to allow for them.
_EXPECTED_NOISE = 0.05


@dataclass(frozen=True)
class Suspect:
    index: int
    suggested: int
    given_probability: float
    suggested_probability: float


@dataclass(frozen=True)
class Outlier:
    """`distance` is the mean cosine distance to the image's nearest neighbours."""

    index: int
    distance: float


@dataclass(frozen=True)
class Audit:
    """Both lists start with the most suspicious image."""

    suspects: list[Suspect]
    outliers: list[Outlier]


def audit(embeddings: Array, labels: Array, *, seed: int) -> Audit:
    """The seed draws the sample that a large dataset is calibrated on and compared with."""
    if len(labels) < _FEWEST_IMAGES:
        return Audit([], [])
    sample = np.sort(np.random.default_rng(seed).permutation(len(labels))[:_SAMPLE])
    return Audit(_suspects(embeddings, labels, sample), _outliers(embeddings, sample))


def _blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, count, _BLOCK))


class _Ridge:
    def __init__(self, embeddings: Array, targets: Array, sample: Array) -> None:
        self._embeddings, self._targets = embeddings, targets
        self._mean = embeddings[sample].mean(axis=0, dtype=np.float64)
        spread = embeddings[sample].std(axis=0, dtype=np.float64)
        # A feature that is almost always zero must not be blown up.
        self._scale = np.maximum(spread, 0.1 * spread.mean() + 1e-12)
        self._one_hot = np.eye(targets.max() + 1)
        width = embeddings.shape[1]
        gram = np.diag([*[float(width)] * width, 0.0])
        moments = np.zeros((width + 1, len(self._one_hot)))
        for block in _blocks(len(targets)):
            features = self._features(block)
            gram += features.T @ features
            moments += features.T @ self._one_hot[targets[block]]
        self._inverse = np.linalg.inv(gram)
        self._weights = self._inverse @ moments

    def held_out_scores(self, rows: slice | Array) -> Array:
        features = self._features(rows)
        leverage = (features @ self._inverse * features).sum(axis=1, keepdims=True)
        scores: Array = features @ self._weights - leverage * self._one_hot[self._targets[rows]]
        return np.asarray(scores / (1 - leverage))

    def _features(self, rows: slice | Array) -> Array:
        standard = (self._embeddings[rows] - self._mean) / self._scale
        return np.column_stack([standard, np.ones(len(standard))])


def _softmax(scores: Array) -> Array:
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def _sharpness(scores: Array, targets: Array) -> float:
    """The factor that turns scores into the probabilities under which the labels are likeliest."""

    def likelihood(factor: float) -> float:
        given = _softmax(factor * scores)[np.arange(len(targets)), targets]
        return float(np.log((1 - _EXPECTED_NOISE) * given + _EXPECTED_NOISE / scores.shape[1]).sum())

    return float(max(np.geomspace(0.1, 300, 40), key=likelihood))


def _suspects(embeddings: Array, labels: Array, sample: Array) -> list[Suspect]:
    classes, targets = np.unique(labels, return_inverse=True)
    ridge = _Ridge(embeddings, targets, sample)
    sharpness = _sharpness(ridge.held_out_scores(sample), targets[sample])
    given, best, suggested = np.empty(len(labels)), np.empty(len(labels)), np.empty(len(labels), int)
    for block in _blocks(len(labels)):
        probabilities = _softmax(sharpness * ridge.held_out_scores(block))
        given[block] = probabilities[np.arange(len(probabilities)), targets[block]]
        best[block], suggested[block] = probabilities.max(axis=1), probabilities.argmax(axis=1)
    # A rare or hard class scores low throughout, so an image must also stand out within its class.
    usual = np.array([np.median(given[targets == target]) for target in range(len(classes))])
    wrong = np.flatnonzero((best > 5 * given) & (given < 0.1 * usual[targets]))
    ranked = wrong[np.argsort(given[wrong], kind="stable")][:MAX_SUSPECTS]
    return [Suspect(int(at), int(classes[suggested[at]]), float(given[at]), float(best[at])) for at in ranked]


def _outliers(embeddings: Array, sample: Array) -> list[Outlier]:
    references = _unit(embeddings[sample])
    distances = np.empty(len(embeddings))
    for block in _blocks(len(embeddings)):
        cosines = _unit(embeddings[block]) @ references.T
        own = np.flatnonzero((block.start <= sample) & (sample < block.stop))
        cosines[sample[own] - block.start, own] = -1
        distances[block] = 1 - np.partition(cosines, -_NEIGHBOURS, axis=1)[:, -_NEIGHBOURS:].mean(axis=1)
    # Datasets differ too much in spread for any fixed distance, so the fence is Tukey's for "far out".
    low, high = np.quantile(distances, [0.25, 0.75])
    far = np.flatnonzero(distances > high + 3 * (high - low) + 1e-3)
    ranked = far[np.argsort(-distances[far], kind="stable")][:MAX_OUTLIERS]
    return [Outlier(int(at), float(distances[at])) for at in ranked]


def _unit(rows: Array) -> Array:
    rows = rows.astype(np.float32)
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12))
