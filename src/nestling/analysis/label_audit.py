"""Lists the labels that look wrong, and the images that look unlike the rest, from embeddings alone.

Each image is predicted by a ridge classifier fitted on all the others. Ridge regression gives those
leave-one-out predictions exactly from a single fit, so there are no folds to draw, and the cost is linear.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

Array = NDArray[Any]

MAX_SUSPECTS = 200
MAX_OUTLIERS = 50

_FEWEST_IMAGES = 20
_BLOCK = 4096
_SAMPLE = 2000
_NEIGHBOURS = 10
# Calibration expects this share of wrong labels, or it would flatten every probability to allow for them.
_EXPECTED_NOISE = 0.05
# A tag needs this many images with it, and without, before any of them is doubted.
_FEWEST_TAGGED = 10
_TAG_DOUBT = 0.95


@dataclass(frozen=True)
class SuspectLabel:
    """Of tags, `suggested` is the one in doubt, which the image should lose if it has it, and else gain."""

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

    suspects: list[SuspectLabel]
    outliers: list[Outlier]


def audit_labels(embeddings: Array, labels: Array, *, seed: int) -> Audit:
    """Labels are classes' numbers, or 0s and 1s with a column for each tag.

    The seed draws the sample that a large dataset is calibrated on and compared with.
    """
    if len(labels) < _FEWEST_IMAGES:
        return Audit([], [])
    sample = np.sort(np.random.default_rng(seed).permutation(len(labels))[:_SAMPLE])
    suspects = _suspects if labels.ndim == 1 else _tag_suspects
    return Audit(suspects(embeddings, labels, sample), _outliers(embeddings, sample))


def _blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, count, _BLOCK))


class _Ridge:
    def __init__(self, embeddings: Array, targets: Callable[[slice | Array], Array], sample: Array) -> None:
        """`targets` gives those of some rows."""
        self._embeddings, self._targets = embeddings, targets
        self._mean = embeddings[sample].mean(axis=0, dtype=np.float64)
        spread = embeddings[sample].std(axis=0, dtype=np.float64)
        # A feature that is almost always zero must not be blown up.
        self._scale = np.maximum(spread, 0.1 * spread.mean() + 1e-12)
        width = embeddings.shape[1]
        gram = np.diag([*[float(width)] * width, 0.0])
        moments = np.zeros((width + 1, targets(sample[:1]).shape[1]))
        for block in _blocks(len(embeddings)):
            features = self._features(block)
            gram += features.T @ features
            moments += features.T @ targets(block)
        self._inverse = np.linalg.inv(gram)
        self._weights = self._inverse @ moments

    def held_out_scores(self, rows: slice | Array) -> Array:
        features = self._features(rows)
        leverage = (features @ self._inverse * features).sum(axis=1, keepdims=True)
        scores: Array = features @ self._weights - leverage * self._targets(rows)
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


def _suspects(embeddings: Array, labels: Array, sample: Array) -> list[SuspectLabel]:
    classes, targets = np.unique(labels, return_inverse=True)
    one_hot = np.eye(len(classes))
    ridge = _Ridge(embeddings, lambda rows: one_hot[targets[rows]], sample)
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
    return [
        SuspectLabel(int(at), int(classes[suggested[at]]), float(given[at]), float(best[at])) for at in ranked
    ]


def _tag_suspects(embeddings: Array, labels: Array, sample: Array) -> list[SuspectLabel]:
    """A tag's scores are taken for two bell curves of one width: the images with it, and those without."""
    ridge = _Ridge(embeddings, labels.__getitem__, sample)
    moments = np.zeros((3, 2, labels.shape[1]))
    for block in _blocks(len(labels)):
        scores, sides = ridge.held_out_scores(block), np.stack([1 - labels[block], labels[block]])
        moments += [(sides * scores**power).sum(axis=1) for power in range(3)]
    counts = np.maximum(moments[0], 1)
    means = moments[1] / counts
    # The wider curve's, or the many images without a rare tag would make all its own look sure.
    variance = (moments[2] / counts - means**2).max(axis=0) + 1e-12
    learnt = (counts.min(axis=0) >= _FEWEST_TAGGED) & (means[1] > means[0])
    doubts, tags = np.empty(len(labels)), np.empty(len(labels), int)
    for block in _blocks(len(labels)):
        evidence = (ridge.held_out_scores(block) - means.mean(axis=0)) * (means[1] - means[0]) / variance
        # A tag's share alone must not condemn an image, so the weaker of two cases is taken.
        cases = np.stack([evidence, evidence + np.log(counts[1] / counts[0])]) * (1 - 2 * labels[block])
        against = expit(cases.min(axis=0)) * learnt
        doubts[block], tags[block] = against.max(axis=1), against.argmax(axis=1)
    wrong = np.flatnonzero(doubts > _TAG_DOUBT)
    ranked = wrong[np.argsort(-doubts[wrong], kind="stable")][:MAX_SUSPECTS]
    return [SuspectLabel(int(at), int(tags[at]), float(1 - doubts[at]), float(doubts[at])) for at in ranked]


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
