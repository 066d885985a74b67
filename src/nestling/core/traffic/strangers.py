"""Finding the images of a window that lie where known images seldom do.

A regression learns to tell the window from the known images, and scores each family without having seen it.
Shuffling which side the families are on shows how well it could do by chance.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from nestling.core.traffic.images import Directions, Floats, Images, Indices
from nestling.core.traffic.shifts import CHANCE

_SHUFFLES = 999
# Strangers are at least this many times as common as their answers would make them.
_TIMES = 3
_RIDGE = 2
_MOST_RELATIVES = 8


class Strangers(NamedTuple):
    rows: Indices
    """Of the window, the strangest first."""
    share: float
    """Of the window, less what is to be expected there."""


def strangers(window: Images, known: Images) -> Strangers | None:
    rng = np.random.default_rng(0)
    _, family, sizes = np.unique(window.families, return_inverse=True, return_counts=True)
    ours, theirs = _one_of_each_family(window, rng), _one_of_each_family(known, rng)
    # Where objects come in several shots, some relatives are missed, and would vouch for each other.
    relatives = min(round(max(len(window) / len(ours), len(known) / len(theirs))) - 1, _MOST_RELATIVES)
    views = np.r_[ours.vectors, theirs.vectors], np.r_[ours.features, theirs.features]
    region = _region([_regression(view, relatives) for view in views if view.size], len(ours), rng)
    inside, strays = region[region < len(ours)], region[region >= len(ours)] - len(ours)
    # More of a known class fills a region too, but that class's known images then lie there as well.
    _, answer = np.unique(np.r_[ours.answers, theirs.answers], axis=0, return_inverse=True)
    there, anywhere = (np.bincount(answer[len(ours) :][at], minlength=len(answer)) for at in (strays, ...))
    expected = (there / np.maximum(anywhere, 1))[answer[: len(ours)]] @ sizes
    found = sizes[inside].sum()
    if not found or found < _TIMES * expected:
        return None
    rank = np.full(len(ours), len(ours))
    rank[inside] = np.arange(len(inside))
    return Strangers(np.argsort(rank[family], kind="stable")[:found], float((found - expected) / len(window)))


def _one_of_each_family(images: Images, rng: np.random.Generator) -> Images:
    """In the order of their families. The first of each could be the same kind of shot every time."""
    order = rng.permutation(len(images))
    return images.only(order[np.unique(images.families[order], return_index=True)[1]])


def _regression(vectors: Floats, relatives: int) -> Floats:
    """A column of weights for each point: kernel ridge regression, fitted without it and its nearest."""
    points, identity = Directions(vectors)(vectors), np.eye(len(vectors), dtype=np.float32)
    cosines = points @ points.T
    inverse = np.linalg.inv(np.exp(cosines - 1) + _RIDGE * identity)
    apart = np.argsort(-cosines - identity, axis=1)[:, : relatives + 1]
    undone = np.linalg.inv(inverse[apart[:, :, None], apart[:, None, :]])[:, 0]
    return np.asarray((identity - np.einsum("nk,nkj->nj", undone, inverse[apart])).T)


def _region(regressions: list[Floats], ours: int, rng: np.random.Generator) -> Indices:
    """Where the first `ours` points most outnumber the rest, best first. Empty if chance could do it."""
    total = len(regressions[0])
    true = (np.arange(total) < ours).astype(np.float32)
    sides = np.array([true, *(rng.permutation(true) for _ in range(_SHUFFLES))])
    best, region = np.zeros(len(sides)), np.arange(0)
    for weights in regressions:
        order = np.argsort((true.mean() - sides) @ weights, axis=1)
        evidence = _evidence(np.take_along_axis(sides, order, axis=1).cumsum(axis=1), ours)
        if evidence[0].max() > best[0]:
            region = order[0, : evidence[0].argmax() + 1]
        best = np.maximum(best, evidence.max(axis=1))
    return region if (best >= best[0]).mean() <= CHANCE else region[:0]


def _evidence(found: Floats, ours: int) -> Floats:
    """For the first so many points, Kulldorff's scan statistic: how clearly they are richer in ours."""
    total = found.shape[1]
    taken = np.arange(1, total + 1, dtype=np.float32)

    def fit(hits: Floats | int, trials: Floats | int) -> Floats:
        return np.asarray(xlogy(hits, hits) + xlogy(trials - hits, trials - hits) - xlogy(trials, trials))

    evidence = fit(found, taken) + fit(ours - found, total - taken) - fit(ours, total)
    return np.where(found * total > ours * taken, evidence, 0)
