"""Anomaly detection by each patch's distance to a memory of good patches.

It follows PatchCore (Roth et al., 2022), which joins two of a backbone's blocks and bounds the memory, and
AnomalyDINO (Damm et al., 2025), whose score is the mean of the greatest 1% of an image's cosine distances.

The memory is several codebooks, each made by spherical k-means from its own fold of the good families. That
gives every image a held-out score with no refitting, from the other folds' codebooks. A patch is measured
against its two nearest codebooks, so a defect that was filed as good cannot by itself excuse its like.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.stats import median_abs_deviation, norm

from nestling.analysis.arrays import Floats, Indices, Mask

Describe = Callable[[int], Floats]
"""Reads an image's descriptors, of shape (patches, width), each of unit length."""

FOLDS = 8
_VOTES = 2
_TOP_SHARE = 0.01
_PATCHES_PER_CENTROID, _SEEDING_ROUNDS, _KMEANS_ITERATIONS = 32, 12, 2
# Iglewicz and Hoaglin's limit for an outlier, in robust standard deviations.
_OUTLIER_DEVIATIONS = 3.5
# A spread of log scores under this is noise, as from a very steady camera.
_LEAST_SPREAD = 0.05
# More outliers than this are no slips of labelling, but a second kind of good part.
_MAX_OUTLIER_SHARE = 0.25
_LEAST_DISTANCE = 1e-4


@dataclass(frozen=True)
class PatchMemory:
    codebooks: Floats
    """Of shape (folds, centroids, width). Each centroid has unit length."""
    typical: float = 1.0
    """The median distance of held-out good images, which scores are multiples of."""

    @property
    def votes(self) -> int:
        """How many codebooks a patch is measured against. A held-out image must have as many."""
        return min(_VOTES, len(self.codebooks) - 1)

    def distances(self, descriptors: Floats) -> Floats:
        """Each patch's cosine distance to each codebook, of shape (patches, folds)."""
        folds, centroids, width = self.codebooks.shape
        cosines = descriptors @ self.codebooks.reshape(-1, width).T
        return np.asarray(1 - cosines.reshape(-1, folds, centroids).max(axis=2))

    def score(self, descriptors: Floats) -> float:
        """One new image's score, as the graph computes it."""
        nearest = np.sort(self.distances(descriptors))[:, : self.votes]
        return float(_image_scores(nearest.mean(axis=1))) / self.typical


@dataclass(frozen=True)
class FittedMemory:
    """The arrays have shape (images,)."""

    memory: PatchMemory
    scores: Floats
    """Each from the codebooks that lack the image's family."""
    outliers: Mask
    """The good images that look defective, and were left out of the memory."""


def top_patches(patches: int) -> int:
    """How many of an image's patches make its score."""
    return math.ceil(_TOP_SHARE * patches)


def fit_memory(
    describe: Describe, families: Indices, good: Mask, centroids: int, seed: int = 0, screen: bool = True
) -> FittedMemory:
    """A memory of at most `centroids`, from two or more good images. The other images are only scored.

    `families` and `good` have shape (images,). With `screen`, outliers among the good images are left out.
    """
    rng, folds = np.random.default_rng(seed), _folds(families, good)
    count = int(folds.max()) + 1

    def codebook(fold: int, kept: Mask) -> Floats:
        return _codebook(describe, np.flatnonzero(kept & (folds == fold)), centroids // count, rng)

    def distances(books: Iterable[Floats]) -> Floats:
        memory = PatchMemory(_stacked(list(books)))
        return np.array([memory.distances(describe(image)) for image in range(len(folds))])

    def held_out(by_fold: Floats) -> Floats:
        """Of shape (images, patches, folds - 1), the nearest first."""
        is_own = folds[:, None, None] == np.arange(count)
        return np.sort(np.where(is_own, np.inf, by_fold))[..., :-1]

    books = [codebook(fold, good) for fold in range(count)]
    by_fold, outliers = distances(books), np.zeros(len(folds), bool)
    if screen:
        # By the median codebook, or a few defects of one kind would vouch for each other.
        outliers[good] = _outliers(_image_scores(np.median(held_out(by_fold)[good], axis=2)))
    if changed := np.intersect1d(folds[outliers], folds[good & ~outliers]).tolist():
        for fold in changed:
            books[fold] = codebook(fold, good & ~outliers)
        by_fold[..., changed] = distances(books[fold] for fold in changed)
    for fold in np.setdiff1d(folds[outliers], changed):
        # It had nothing else. A codebook of zeros is far from every patch.
        books[fold], by_fold[..., fold] = np.zeros_like(books[fold]), 1
    codebooks = _stacked(books)
    scores = _image_scores(held_out(by_fold)[..., : PatchMemory(codebooks).votes].mean(axis=2))
    typical = float(np.median(scores[good]))
    return FittedMemory(PatchMemory(codebooks, typical), scores / np.float32(typical), outliers)


def conformal_threshold(
    scores: Floats, families: Indices, outliers: Mask, rate: float
) -> tuple[float, float]:
    """A threshold that at most `rate` of new good images should exceed, and the rate that it can promise.

    The arrays have a row for each held-out good image. Each family has one vote, and so has the new image's
    (Lee, Barber and Willett, 2023). So n families cannot promise less than 1 / (n + 1). Outliers never raise
    the threshold, but they count against the promise, since they may be good after all.

    Where the families are too few for `rate`, their highest score is low by chance as often as it is high.
    The threshold is then no lower than the prediction limit of a log-normal distribution.
    """
    _, family, sizes = np.unique(families, return_inverse=True, return_counts=True)
    order, vote = np.argsort(-scores), 1 / (len(sizes) + 1)
    weights = vote / sizes[family[order]]
    rates = vote + np.cumsum(weights) - weights
    at = max(int(np.searchsorted(rates, rate + 1e-9)) - 1, int(outliers[order].argmin()))
    threshold, usual = float(scores[order[at]]), ~outliers[order]
    if rates[at] > rate + 1e-9:
        threshold = max(threshold, _prediction_limit(scores[order[usual]], weights[usual], len(sizes), rate))
    # Cached patches have half the precision of served ones, which must not tip an equal score over.
    return threshold * 1.001, max(rate, float(rates[at]))


def _prediction_limit(scores: Floats, weights: NDArray[np.floating], families: int, rate: float) -> float:
    """The score that `rate` of new images exceed, if the scores' logarithms are normally distributed."""
    logs = np.log(scores)
    mean = np.average(logs, weights=weights)
    variance = np.average((logs - mean) ** 2, weights=weights) * (families + 1) / max(families - 1, 1)
    return math.exp(mean + norm.isf(rate) * math.sqrt(variance))


def _folds(families: Indices, good: Mask) -> Indices:
    """Deals the families out in turn, those with most good images first. A lone good family is cut up."""
    if len(np.unique(families[good])) < 2:
        families = np.arange(len(families))
    _, family = np.unique(families, return_inverse=True)
    sizes = np.bincount(family, good)
    turns = np.argsort(np.argsort(-sizes, kind="stable"))
    return np.asarray(turns[family] % min(FOLDS, int(np.count_nonzero(sizes))))


def _codebook(describe: Describe, images: Indices, size: int, rng: np.random.Generator) -> Floats:
    """Spherical k-means on a sample of these images' patches. The shape is (at most `size`, width)."""
    share = math.ceil(_PATCHES_PER_CENTROID * size / len(images))
    points = np.concatenate([rng.permutation(describe(image))[:share].copy() for image in images.tolist()])
    if len(points) <= size:
        return points
    # Farthest-point seeding, in batches. Random seeds would miss the rare parts of a good image.
    first, rest = np.split(rng.permutation(len(points)), [max(size // 4, 1)])
    centroids = points[first]
    for done, batch in enumerate(np.array_split(rest, _SEEDING_ROUNDS)):
        farthest = batch[np.argsort((points[batch] @ centroids.T).max(axis=1))]
        centroids = np.r_[centroids, points[farthest[: (size - len(centroids)) // (_SEEDING_ROUNDS - done)]]]
    for _ in range(_KMEANS_ITERATIONS):
        pairs = (points @ centroids.T).argmax(axis=1), np.arange(len(points))
        sums = csr_array((np.ones(len(points), np.float32), pairs), (len(centroids), len(points))) @ points
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        centroids = np.divide(sums, lengths, out=centroids, where=lengths > 0)
    return centroids


def _stacked(books: list[Floats]) -> Floats:
    """A smaller codebook repeats its centroids, which changes no distance."""
    return np.array([np.resize(book, (max(map(len, books)), book.shape[1])) for book in books])


def _image_scores(distances: NDArray[np.floating]) -> Floats:
    """From patches' distances, which lie along the last axis."""
    greatest = np.sort(distances)[..., -top_patches(distances.shape[-1]) :]
    return np.asarray(np.maximum(greatest.mean(axis=-1), _LEAST_DISTANCE), np.float32)


def _outliers(scores: Floats) -> Mask:
    logs = np.log(scores)
    spread = max(median_abs_deviation(logs, scale="normal"), _LEAST_SPREAD)
    found = logs > np.median(logs) + _OUTLIER_DEVIATIONS * spread
    return np.asarray(found & (found.mean() <= _MAX_OUTLIER_SHARE))
