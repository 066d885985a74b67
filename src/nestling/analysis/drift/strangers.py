"""Finding the images of a window that lie where known images seldom do.

A regression learns to tell the window from the known images, and scores each family without having seen it.
Failing that, a new class may lie between known ones, or show only in a detail.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from nestling.analysis.drift.between import in_doubt
from nestling.analysis.drift.chance import clearest, evidence, is_beyond_chance, one_of_each, shuffled_sides
from nestling.analysis.drift.details import new_detail
from nestling.analysis.drift.images import Directions, Floats, Images, Indices, Marks

How = Literal["apart", "between", "detail"]

# Strangers are at least this many times as common as their answers would make them. Some are always in doubt.
_TIMES: dict[How, float] = {"apart": 3, "between": 1.5, "detail": 3}
_RIDGE = 2
_MOST_RELATIVES = 8


class Strangers(NamedTuple):
    rows: Indices
    """Of the window, the strangest first."""
    share: float
    """Of the window, less what is to be expected there."""
    how: How = "apart"


def strangers(window: Images, known: Images, least: float = 0) -> Strangers | None:
    """The first that any search finds, with a share of `least` or more."""
    return next((found for found in _searches(window, known) if found and found.share >= least), None)


def _searches(window: Images, known: Images) -> Iterator[Strangers | None]:
    rng = np.random.default_rng(0)
    our_rows, their_rows = (one_of_each(each.families, rng) for each in (window, known))
    ours, theirs = window.only(our_rows), known.only(their_rows)
    # Where objects come in several shots, some relatives are missed, and would vouch for each other.
    relatives = min(round(max(len(window) / len(ours), len(known) / len(theirs))) - 1, _MOST_RELATIVES)
    views = np.r_[ours.vectors, theirs.vectors], np.r_[ours.features, theirs.features]
    sides = shuffled_sides(len(ours), len(ours) + len(theirs), rng)
    region = _region([_regression(view, relatives) for view in views if view.size], sides)
    within = partial(_within, window.families, ours.answers, theirs.answers)
    yield within("apart", region)
    if not ours.features.size:
        return
    yield within("between", in_doubt(ours, theirs, sides))
    if shows := new_detail(window, known, rng):
        assert window.patches is not None
        assert known.patches is not None
        patches = chain(window.patches[our_rows], known.patches[their_rows])
        yield within("detail", clearest(np.array(list(map(shows, patches))), sides))


def _within(families: Indices, ours: Marks, theirs: Marks, how: How, region: Indices) -> Strangers | None:
    """`families` are the window's. `ours` and `theirs` have an answer for each family of either side."""
    _, family, sizes = np.unique(families, return_inverse=True, return_counts=True)
    inside, strays = region[region < len(ours)], region[region >= len(ours)] - len(ours)
    # More of a known class fills a region too, but that class's known images then lie there as well.
    _, answer = np.unique(np.r_[ours, theirs], axis=0, return_inverse=True)
    there, anywhere = (np.bincount(answer[len(ours) :][at], minlength=len(answer)) for at in (strays, ...))
    expected = (there / np.maximum(anywhere, 1))[answer[: len(ours)]] @ sizes
    found = sizes[inside].sum()
    if not found or found < _TIMES[how] * expected:
        return None
    rank = np.full(len(ours), len(ours))
    rank[inside] = np.arange(len(inside))
    rows = np.argsort(rank[family], kind="stable")[:found]
    return Strangers(rows, float((found - expected) / len(families)), how)


def _regression(vectors: Floats, relatives: int) -> Floats:
    """A column of weights for each point: kernel ridge regression, fitted without it and its nearest."""
    points, identity = Directions(vectors)(vectors), np.eye(len(vectors), dtype=np.float32)
    cosines = points @ points.T
    inverse = np.linalg.inv(np.exp(cosines - 1) + _RIDGE * identity)
    apart = np.argsort(-cosines - identity, axis=1)[:, : relatives + 1]
    undone = np.linalg.inv(inverse[apart[:, :, None], apart[:, None, :]])[:, 0]
    return np.asarray((identity - np.einsum("nk,nkj->nj", undone, inverse[apart])).T)


def _region(regressions: list[Floats], sides: Floats) -> Indices:
    """Where our points most outnumber the rest, best first. Empty if chance could do it."""
    best, region = np.zeros(len(sides), np.float32), np.arange(0)
    for weights in regressions:
        order = np.argsort((sides[0].mean() - sides) @ weights, axis=1)
        clearness = evidence(sides, order)
        if clearness[0].max() > best[0]:
            region = order[0, : clearness[0].argmax() + 1]
        best = np.maximum(best, clearness.max(axis=1))
    return region if is_beyond_chance(best) else region[:0]
