"""What the searches for strangers share: a fair sample, shuffled sides, and the evidence of a region.

A sample has one image of each family, the window's first. Shuffling which side they are on shows how well a
search could do by chance.
"""

import numpy as np
from scipy.special import xlogy

from nestling.analysis.drift.images import Floats, Indices
from nestling.analysis.drift.shifts import CHANCE

_SHUFFLES = 999


def one_of_each(families: Indices, rng: np.random.Generator) -> Indices:
    """Rows, in the order of their families. The first of each could be the same kind of shot every time."""
    order = rng.permutation(len(families))
    return order[np.unique(families[order], return_index=True)[1]]


def shuffled_sides(ours: int, total: int, rng: np.random.Generator) -> Floats:
    """Rows with a 1 for each of the window's points. The first row is the truth."""
    true = (np.arange(total) < ours).astype(np.float32)
    return np.array([true, *(rng.permutation(true) for _ in range(_SHUFFLES))])


def is_beyond_chance(found: Floats) -> bool:
    """`found` is how well a search did on each row of the sides."""
    return bool((found >= found[0]).mean() <= CHANCE)


def evidence(sides: Floats, order: Indices) -> Floats:
    """For the first so many points, Kulldorff's scan statistic: how clearly they are richer in ours."""
    found = np.take_along_axis(sides, order, axis=1).cumsum(axis=1)
    ours, total = int(sides[0].sum()), len(sides[0])
    taken = np.arange(1, total + 1, dtype=np.float32)

    def fit(hits: Floats | int, trials: Floats | int) -> Floats:
        return np.asarray(xlogy(hits, hits) + xlogy(trials - hits, trials - hits) - xlogy(trials, trials))

    gain = fit(found, taken) + fit(ours - found, total - taken) - fit(ours, total)
    return np.where(found * total > ours * taken, gain, 0)


def clearest(scores: Floats, sides: Floats) -> Indices:
    """The points with the highest scores, as far down as makes the clearest region."""
    order = np.argsort(-scores)
    return order[: evidence(sides[:1], order[None]).argmax() + 1]


def favour(sides: Floats, scores: Floats, deviations: float) -> Floats:
    """For each row of the sides, how much each row of scores favours ours. All have the same chance of luck.

    A score counts by how far it is past so many deviations over its row's mean.
    """
    return np.asarray((sides - sides[0].mean()) @ _standard(np.maximum(_standard(scores) - deviations, 0)).T)


def _standard(rows: Floats) -> Floats:
    return np.asarray((rows - rows.mean(axis=1, keepdims=True)) / (rows.std(axis=1, keepdims=True) + 1e-9))
