"""Active learning: chooses images to label by margin sampling, made diverse by k-means.

Anomalies and out-of-distribution images come first, as they may be a new class. A random tenth is to test on.
"""

from collections.abc import Callable
from typing import NamedTuple

import faiss
import numpy as np

from nestling.analysis.arrays import Floats, Indices, Mask, UnitScaler
from nestling.core.traffic.documents import SuggestionKind

UnitRows = Callable[[Indices], Floats]
"""Reads these images' embeddings, scaled to unit length."""

_RANDOM_ONE_IN = 10
# The diverse images are chosen from this many times as many with the lowest margins.
_SHORTLIST = 3
_MAX_UNKNOWNS, _BACKGROUND = 2000, 4000
_NEIGHBOURS = 5
_KMEANS_ITERATIONS = 10


class Pick(NamedTuple):
    row: int
    kind: SuggestionKind


def pick(
    embeddings: Floats,
    margins: Floats,
    unknown: Mask,
    candidates: Indices,
    count: int,
    seed: int = 0,
    anomalies: Floats | None = None,
) -> list[Pick]:
    """Up to `count` of the candidate rows: anomalies, unknowns, low margins, and random ones.

    `margins` and `unknown` have shape (images,). Of `embeddings`, shape (images, width), few rows are read.
    `anomalies` has a detector's score for each image that only the detector flags, and 0 for the others.
    """
    rng = np.random.default_rng(seed)
    shuffled, count = rng.permutation(candidates), min(count, len(candidates))
    if not count:
        return []
    scale = UnitScaler(embeddings[shuffled[:_BACKGROUND]])

    def unit_rows(rows: Indices) -> Floats:
        return scale(embeddings[rows])

    # The random ones are drawn before any other is taken, or they would be a sample of the easy ones.
    random, rest = np.split(shuffled, [count // _RANDOM_ONE_IN])
    budget, flagged = count - len(random), rest[:0]
    if anomalies is not None:
        # A small defect hardly moves an embedding, so these are ranked by their scores and not clustered.
        flagged = rest[np.argsort(-anomalies[rest], kind="stable")[: budget // 2]]
        flagged = flagged[anomalies[flagged] > 0]
        rest, budget = rest[~np.isin(rest, flagged)], budget - len(flagged)
    unknowns, background = rest[unknown[rest]][:_MAX_UNKNOWNS], rest[:_BACKGROUND]
    is_clustered = _among_unknowns(unit_rows, unknowns, background[~unknown[background]])
    clustered = _diverse(unit_rows, unknowns[is_clustered], budget // 2, rng)
    lone = _diverse(unit_rows, unknowns[~is_clustered], budget // 10, rng)
    rest, budget = rest[~np.isin(rest, np.r_[clustered, lone])], budget - len(clustered) - len(lone)
    shortlist = rest[np.argsort(margins[rest], kind="stable")[: _SHORTLIST * budget]]
    unsure = _diverse(unit_rows, shortlist, budget, rng)
    picks: dict[SuggestionKind, Indices] = {
        "anomaly": flagged,
        "new": clustered,
        "unknown": lone,
        "unsure": unsure,
        "random": random,
    }
    return [Pick(int(row), kind) for kind, rows in picks.items() for row in rows]


def _among_unknowns(unit_rows: UnitRows, unknowns: Indices, known: Indices) -> Mask:
    """Whether most of each unknown image's nearest neighbours are unknown too. If not, it is an outlier."""
    if len(unknowns) < _NEIGHBOURS:
        return np.zeros(len(unknowns), bool)
    points = unit_rows(np.r_[unknowns, known])
    _, nearest = faiss.knn(points[: len(unknowns)], points, _NEIGHBOURS, faiss.METRIC_INNER_PRODUCT)
    return np.asarray((nearest < len(unknowns)).sum(axis=1) >= _NEIGHBOURS - 1)


def _diverse(unit_rows: UnitRows, rows: Indices, count: int, rng: np.random.Generator) -> Indices:
    """The most central row of each of `count` spherical k-means clusters. The least sure is often a freak."""
    if len(rows) <= count or not count:
        return rows[:count]
    points = unit_rows(rows)
    kmeans = faiss.Kmeans(points.shape[1], count, niter=_KMEANS_ITERATIONS, spherical=True)
    kmeans.cp.init_method = faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS
    kmeans.cp.seed, kmeans.cp.min_points_per_centroid = int(rng.integers(2**31)), 1
    kmeans.train(points)
    cosines, clusters = kmeans.assign(points)
    order = np.argsort(-cosines, kind="stable")
    is_central = np.zeros(len(order), bool)
    is_central[np.unique(clusters[order], return_index=True)[1]] = True
    # A cluster can end up empty, and the next most central row then takes its place.
    return np.asarray(rows[order[np.argsort(~is_central, kind="stable")[:count]]])
