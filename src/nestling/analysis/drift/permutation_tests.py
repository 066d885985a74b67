"""Finds novel images in a window of traffic, by three permutation tests against the reference images.

- A classifier two-sample test finds a group that lies apart from the reference images.
- A low-margin test finds a class between known ones, such as a mild disease between a grave one and health.
- A test of patch anomaly scores finds a small shared detail, such as a new defect.

Each test works on a pooled sample with one image of each family, the window's first. `memberships` has shape
(1 + permutations, pooled images), with a 1 for an image of the window. Row 0 is true, and the rest shuffled.
"""

import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import xlogy

from nestling.analysis.arrays import Floats, Indices, Mask, Patches, UnitScaler
from nestling.analysis.drift.images import ImageSet
from nestling.analysis.drift.z_tests import ALPHA
from nestling.analysis.ridge import KernelRidge

TestName = Literal["classifier", "margin", "patch"]
Margins = Callable[[Floats], Floats]
"""A task's margin for each row of scores, which have shape (images, classes)."""

_PERMUTATIONS = 999
# How many times its expected share a region must hold. Some images of every class have a low margin.
_MIN_ENRICHMENT: dict[TestName, float] = {"classifier": 3, "margin": 1.5, "patch": 3}
_CLASSIFIER_PENALTY, _MARGIN_PENALTY = 2, 0.3
_MAX_RELATIVES = 8
# An image's most anomalous quarter of patches is searched, up to so many. An eighth of those make its query.
_MAX_PATCHES = 64
# A query is replaced by the mean of its best matches in this many images, which leaves what they share.
_QUERY_MATCHES = 6
# This many times the mean variance is added in every direction, or mere noise would be anomalous.
_COVARIANCE_SHRINKAGE = 2
# Where objects come in several shots, a detail may show in only some, so the sample is drawn this often.
_DRAWS = 4
_COVARIANCE_IMAGES, _BATCH = 200, 64


class Novelty(NamedTuple):
    test: TestName
    rows: Indices
    """Images of the window, the most novel first."""
    share: float
    """Their share of the window, less the share that was to be expected in their region."""


def find_novelty(window: ImageSet, reference: ImageSet, margins: Margins) -> Iterator[Novelty]:
    """What each test finds, if anything. A test runs only when the next result is asked for."""
    rng = np.random.default_rng(0)
    new_rows, old_rows = (one_per_family(each.families, rng) for each in (window, reference))
    new, old = window.subset(new_rows), reference.subset(old_rows)
    memberships = permuted_memberships(len(new), len(new) + len(old), rng)

    def regions() -> Iterator[tuple[TestName, Indices]]:
        # Where objects come in several shots, some relatives are missed, and would predict each other.
        shots = round(max(len(window) / len(new), len(reference) / len(old)))
        yield "classifier", _classifier_test(new, old, memberships, min(shots - 1, _MAX_RELATIVES))
        if not new.features.size:
            return
        yield "margin", _low_margin_test(new, old, memberships, margins)
        if window.patches is not None and reference.patches is not None:
            families = _widened_families(window, reference)
            if score := _patch_test(window.patches, families, reference.patches, reference.families, rng):
                images = chain(window.patches[new_rows], reference.patches[old_rows])
                yield "patch", _best_region(np.array(list(map(score, images))), memberships)

    for test, region in regions():
        if novelty := _if_enriched(test, region, window.families, new.answers, old.answers):
            yield novelty


def _if_enriched(test: TestName, region: Indices, families: Indices, new: Mask, old: Mask) -> Novelty | None:
    """The window's images in a region of the pooled sample, unless a change in the class mix explains them.

    `families` has shape (window images,). `new` and `old` are the answers of the sample's two parts.
    """
    _, family, family_sizes = np.unique(families, return_inverse=True, return_counts=True)
    new_inside, old_inside = region[region < len(new)], region[region >= len(new)] - len(new)
    # More of a known class fills a region too, but that class's reference images then lie there as well.
    _, answer = np.unique(np.r_[new, old], axis=0, return_inverse=True)
    new_answer, old_answer = np.split(answer, [len(new)])
    inside, total = (
        np.bincount(each, minlength=len(answer)) for each in (old_answer[old_inside], old_answer)
    )
    expected = (inside / np.maximum(total, 1))[new_answer] @ family_sizes
    observed = family_sizes[new_inside].sum()
    if not observed or observed < _MIN_ENRICHMENT[test] * expected:
        return None
    rank = np.full(len(new), len(new))
    rank[new_inside] = np.arange(len(new_inside))
    rows = np.argsort(rank[family], kind="stable")[:observed]
    return Novelty(test, rows, float((observed - expected) / len(families)))


def one_per_family(families: Indices, rng: np.random.Generator) -> Indices:
    """A row of each family, in the families' order. It is random, as first shots may all be of one kind."""
    order = rng.permutation(len(families))
    return order[np.unique(families[order], return_index=True)[1]]


def permuted_memberships(in_window: int, total: int, rng: np.random.Generator) -> Floats:
    true = (np.arange(total) < in_window).astype(np.float32)
    return np.array([true, *(rng.permutation(true) for _ in range(_PERMUTATIONS))])


def is_significant(statistics: Floats) -> bool:
    """Whether the permutation test's p-value is at most ALPHA, given a statistic for each membership."""
    return bool((statistics >= statistics[0]).mean() <= ALPHA)


def scan_statistic(memberships: Floats, order: Indices) -> Floats:
    """Kulldorff's scan statistic for each prefix of each row of `order`, in the shape of `memberships`.

    It is the log likelihood ratio that the prefix is richer than the rest in the window's images.
    """
    hits = np.take_along_axis(memberships, order, axis=1).cumsum(axis=1)
    in_window, total = int(memberships[0].sum()), memberships.shape[1]
    sizes = np.arange(1, total + 1, dtype=np.float32)
    inside, outside = _log_likelihood(hits, sizes), _log_likelihood(in_window - hits, total - sizes)
    return np.where(hits * total > in_window * sizes, inside + outside - _log_likelihood(in_window, total), 0)


def _log_likelihood(hits: Floats | int, trials: Floats | int) -> Floats:
    return np.asarray(xlogy(hits, hits) + xlogy(trials - hits, trials - hits) - xlogy(trials, trials))


def _best_region(scores: Floats, memberships: Floats) -> Indices:
    """The images with the highest scores, as far down as maximises the scan statistic."""
    order = np.argsort(-scores)
    return order[: scan_statistic(memberships[:1], order[None]).argmax() + 1]


def _tail_statistic(memberships: Floats, scores: Floats, deviations: float) -> Floats:
    """How much of each row of scores' upper tail falls in the window. Shape (memberships, rows of scores).

    A score counts by how far it is past so many standard deviations above its row's mean. The tails are
    standardised too, so that every row has the same variance under permutation.
    """
    tails = _z_scores(np.maximum(_z_scores(scores) - deviations, 0))
    return np.asarray((memberships - memberships[0].mean()) @ tails.T)


def _z_scores(rows: Floats) -> Floats:
    return np.asarray((rows - rows.mean(axis=1, keepdims=True)) / (rows.std(axis=1, keepdims=True) + 1e-9))


def _classifier_test(new: ImageSet, old: ImageSet, memberships: Floats, relatives: int) -> Indices:
    """The region where kernel ridge regression best tells the window from the reference, if significant.

    Each image is scored by a fit without it and its `relatives` nearest. Those scores are linear in the
    targets, so one matrix serves every permutation. The embeddings are tried, and so are the features.
    """
    best, region = np.zeros(len(memberships), np.float32), np.arange(0)
    for vectors in (np.r_[new.embeddings, old.embeddings], np.r_[new.features, old.features]):
        if not vectors.size:
            continue
        points = UnitScaler(vectors)(vectors)
        cosines = points @ points.T
        left_out = np.argsort(-cosines - np.eye(len(points), dtype=np.float32), axis=1)[:, : relatives + 1]
        weights = KernelRidge(np.exp(cosines - 1), _CLASSIFIER_PENALTY).leave_out_weights(left_out)
        order = np.argsort((memberships[0].mean() - memberships) @ weights.T, axis=1)
        statistics = scan_statistic(memberships, order)
        if statistics[0].max() > best[0]:
            region = order[0, : statistics[0].argmax() + 1]
        best = np.maximum(best, statistics.max(axis=1))
    return region if is_significant(best) else region[:0]


def _low_margin_test(new: ImageSet, old: ImageSet, memberships: Floats, margins: Margins) -> Indices:
    """The region of lowest margins, if significantly many of its images are the window's.

    The margins are those of a ridge classifier on the reference's features, leave-one-out for its own images.
    """
    scale = UnitScaler(np.r_[new.features, old.features])
    new_points, old_points = scale(new.features), scale(old.features)
    priors = old.answers.mean(axis=0, dtype=np.float32)
    ridge, targets = KernelRidge(old_points @ old_points.T, _MARGIN_PENALTY), old.answers - priors
    coefficients = old_points.T @ ridge.dual_coefficients(targets)
    uncertainty = -margins(priors + np.r_[new_points @ coefficients, ridge.leave_out_weights() @ targets])
    statistics = _tail_statistic(memberships, uncertainty[None], 0.5)[:, 0]
    return _best_region(uncertainty, memberships) if is_significant(statistics) else np.arange(0)


def _patch_test(
    new: Patches, new_families: Indices, old: Patches, old_families: Indices, rng: np.random.Generator
) -> Callable[[Patches], float] | None:
    """A function that scores an image for a detail, if the window has one significantly more often.

    A small detail hardly moves an embedding, but is often the image's most anomalous patch. So each image's
    anomalous patches are looked for in all the others, and the test statistic is that of the best such query.
    """
    in_window = len(np.unique(new_families))
    total = in_window + len(np.unique(old_families))
    samples = [
        [new[row] for row in one_per_family(new_families, rng)]
        + [old[row] for row in one_per_family(old_families, rng)]
        for _ in range(_DRAWS if total < 0.9 * (len(new) + len(old)) else 1)
    ]
    fitted_on = rng.permutation(total)[:_COVARIANCE_IMAGES]
    anomalies = _PatchAnomalies(np.array([samples[0][row] for row in fitted_on], np.float32))
    memberships, statistics, details = permuted_memberships(in_window, total, rng), [], []
    for sample in samples:
        queries, matches = _match_queries(np.array(list(map(anomalies.of, sample))))
        by_query = _tail_statistic(memberships, matches, 1)
        statistics.append(by_query.max(axis=1))
        details.append(queries[by_query[0].argmax()])
    if not is_significant(np.mean(statistics, axis=0)):
        return None
    return lambda image: float((anomalies.of(image) @ np.transpose(details)).max(axis=0).mean())


def _widened_families(window: ImageSet, reference: ImageSet) -> Indices:
    """The window's families, joined wherever two images are closer than either is to any reference image.

    Shots of one object all show its own blemishes, so the patch test must miss fewer relatives than the
    others. It can afford to, since a small detail does not bring images that close.
    """
    scale = UnitScaler(np.r_[window.features, reference.features])
    points = scale(window.features)
    to_reference = (points @ scale(reference.features).T).max(axis=1)
    linked = points @ points.T > np.maximum(to_reference[:, None], to_reference)
    linked |= window.families[:, None] == window.families
    return np.asarray(connected_components(linked)[1], np.intp)


class _PatchAnomalies:
    """Ranks patches by Mahalanobis distance, with a mean for each position and one shrunk covariance."""

    def __init__(self, sample: Floats) -> None:
        self._means = sample.mean(axis=0)
        residuals = (sample - self._means).reshape(-1, sample.shape[-1])
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        self._whitening = axes / np.sqrt(variances + _COVARIANCE_SHRINKAGE * variances.mean() + 1e-9)

    def of(self, image: Patches) -> Floats:
        """An image's most anomalous patches, whitened and in order. The shape is (kept, width)."""
        whitened = (image - self._means) @ self._whitening
        kept = min(math.ceil(len(whitened) / 4), _MAX_PATCHES)
        return np.asarray(whitened[np.argsort(-np.square(whitened).sum(axis=1))[:kept]])


def _match_queries(patches: Floats) -> tuple[Floats, Floats]:
    """Each image's query after one round of query expansion, and its best match in every image.

    `patches` has shape (images, kept, width). The results have shapes (images, width) and (images, images).
    """
    count, kept, width = patches.shape
    queries, matches = patches[:, : math.ceil(kept / 8)].mean(axis=1), np.empty((count, count), np.float32)

    def similarities(batch: slice) -> Floats:
        return np.asarray((queries[batch] @ patches.reshape(-1, width).T).reshape(-1, count, kept))

    for batch in (slice(start, start + _BATCH) for start in range(0, count, _BATCH)):
        initial = similarities(batch)
        images = np.argsort(-initial.max(axis=2), axis=1)[:, :_QUERY_MATCHES]
        best = patches[images, np.take_along_axis(initial, images[..., None], 1).argmax(axis=2)]
        queries[batch] = (best / (np.linalg.norm(best, axis=2, keepdims=True) + 1e-9)).mean(axis=1)
        matches[batch] = similarities(batch).max(axis=2)
    return queries, matches
