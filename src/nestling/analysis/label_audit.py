"""The label audit: finds probable label errors, and outliers, from embeddings alone.

Each image is predicted by a ridge classifier fitted on all the others. Ridge regression gives those
leave-one-out predictions exactly from a single fit, so there are no folds to draw, and the cost is linear.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from nestling.analysis.ridge import StreamingRidge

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
_MIN_TAG_ERROR = 0.95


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


FindSuspects = Callable[[Array, Array, Array], list[SuspectLabel]]
"""From embeddings, labels, and the rows of a random sample."""


def audit_labels(embeddings: Array, labels: Array, find_suspects: FindSuspects, *, seed: int) -> Audit:
    """`embeddings` has shape (images, width), and `labels` are as the task's `find_suspects` takes them.

    The seed draws the sample that a large dataset is calibrated on and compared with.
    """
    if len(labels) < _FEWEST_IMAGES:
        return Audit([], [])
    sample = np.sort(np.random.default_rng(seed).permutation(len(labels))[:_SAMPLE])
    return Audit(find_suspects(embeddings, labels, sample), _outliers(embeddings, sample))


def _blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, count, _BLOCK))


def _leave_one_out(
    embeddings: Array, targets: Callable[[Any], Array], sample: Array
) -> Callable[[Any], Array]:
    """Fits the ridge classifier. Both functions map rows to an array of shape (rows, classes)."""
    mean, std = embeddings[sample].mean(axis=0, dtype=float), embeddings[sample].std(axis=0, dtype=float)
    # A feature that is almost always zero must not be blown up.
    std = np.maximum(std, 0.1 * std.mean() + 1e-12)

    def batch(rows: slice | Array) -> tuple[Array, Array]:
        return (embeddings[rows] - mean) / std, targets(rows)

    ridge = StreamingRidge(map(batch, _blocks(len(embeddings))), alpha=len(mean))
    return lambda rows: ridge.leave_one_out(*batch(rows))


def _inverse_temperature(scores: Array, targets: Array) -> float:
    """Temperature scaling under label noise. That likelihood is not convex, so a grid is searched."""

    def likelihood(factor: float) -> float:
        given = softmax(factor * scores, axis=1)[np.arange(len(targets)), targets]
        return float(np.log((1 - _EXPECTED_NOISE) * given + _EXPECTED_NOISE / scores.shape[1]).sum())

    return float(max(np.geomspace(0.1, 300, 40), key=likelihood))


def suspect_classes(embeddings: Array, labels: Array, sample: Array) -> list[SuspectLabel]:
    """The images whose class has a low leave-one-out probability. `labels` has shape (images,)."""
    classes, targets = np.unique(labels, return_inverse=True)
    one_hot = np.eye(len(classes))
    predict = _leave_one_out(embeddings, lambda rows: one_hot[targets[rows]], sample)
    scale = _inverse_temperature(predict(sample), targets[sample])
    given, best, suggested = np.empty(len(labels)), np.empty(len(labels)), np.empty(len(labels), int)
    for block in _blocks(len(labels)):
        probabilities = softmax(scale * predict(block), axis=1)
        given[block] = probabilities[np.arange(len(probabilities)), targets[block]]
        best[block], suggested[block] = probabilities.max(axis=1), probabilities.argmax(axis=1)
    # A rare or hard class scores low throughout, so an image must also stand out within its class.
    medians = np.array([np.median(given[targets == target]) for target in range(len(classes))])
    wrong = np.flatnonzero((best > 5 * given) & (given < 0.1 * medians[targets]))
    ranked = wrong[np.argsort(given[wrong], kind="stable")][:MAX_SUSPECTS]
    return [
        SuspectLabel(int(at), int(classes[suggested[at]]), float(given[at]), float(best[at])) for at in ranked
    ]


def suspect_tags(embeddings: Array, labels: Array, sample: Array) -> list[SuspectLabel]:
    """The images with a tag that is probably wrong or missing. `labels` has shape (images, tags).

    A tag's leave-one-out scores are modelled as two Gaussians of one variance: with the tag, and without.
    """
    predict = _leave_one_out(embeddings, labels.__getitem__, sample)
    moments = np.zeros((3, 2, labels.shape[1]))
    for block in _blocks(len(labels)):
        scores, sides = predict(block), np.stack([1 - labels[block], labels[block]])
        moments += [(sides * scores**power).sum(axis=1) for power in range(3)]
    counts = np.maximum(moments[0], 1)
    means = moments[1] / counts
    # The larger variance, or the many images without a rare tag would make all its scores look certain.
    variance = (moments[2] / counts - means**2).max(axis=0) + 1e-12
    learnt = (counts.min(axis=0) >= _FEWEST_TAGGED) & (means[1] > means[0])
    p_error, tags = np.empty(len(labels)), np.empty(len(labels), int)
    for block in _blocks(len(labels)):
        log_ratio = (predict(block) - means.mean(axis=0)) * (means[1] - means[0]) / variance
        # A tag's prior alone must not condemn an image, so the lower odds, with it or without, are taken.
        log_odds = np.stack([log_ratio, log_ratio + np.log(counts[1] / counts[0])]) * (1 - 2 * labels[block])
        p_wrong = expit(log_odds.min(axis=0)) * learnt
        p_error[block], tags[block] = p_wrong.max(axis=1), p_wrong.argmax(axis=1)
    wrong = np.flatnonzero(p_error > _MIN_TAG_ERROR)
    ranked = wrong[np.argsort(-p_error[wrong], kind="stable")][:MAX_SUSPECTS]
    return [SuspectLabel(int(at), int(tags[at]), float(1 - p_error[at]), float(p_error[at])) for at in ranked]


def _outliers(embeddings: Array, sample: Array) -> list[Outlier]:
    """k-nearest-neighbour outlier detection, by cosine distance to the sample."""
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
