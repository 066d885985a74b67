"""Changes in the plain measures, and in how often an answer is given. Each must be both large and clear."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from nestling.analysis.drift.images import Images, Indices, Marks
from nestling.analysis.drift.measures import MEASURES, Measure

# How often chance alone may pass for one kind of change.
CHANCE = 0.005
# A class's own level of a measure is believed as if this many of its images were at everyone's level.
_DOUBT = 3


class Shift(NamedTuple):
    measure: Measure
    ratio: float
    """The usual image's measure against the usual known one's."""
    is_alarm: bool
    order: Indices
    """The images that have moved furthest that way come first."""

    @property
    def word(self) -> str:
        return self.measure.less if self.ratio < 1 else self.measure.more


def shifts(window: Images, known: Images) -> list[Shift]:
    found = (_shift(window, known, column) for column in range(len(MEASURES)))
    return [shift for shift in found if shift]


def _shift(window: Images, known: Images, column: int) -> Shift | None:
    window, known = (each.only(np.isfinite(each.measures[:, column])) for each in (window, known))
    if not (len(window) and len(known)):
        return None
    ours, theirs = (np.log(each.measures[:, column]) for each in (window, known))
    ours, theirs, answers = ours - theirs.mean(), theirs - theirs.mean(), known.answers.astype(float)
    levels = np.linalg.solve(answers.T @ answers + _DOUBT * np.eye(answers.shape[1]), answers.T @ theirs)
    # More of a dark class makes no image darker, and nor do answers that the change itself has moved.
    moved = ours - window.answers @ levels
    change = float(np.median([0, ours.mean(), moved.mean()]))
    error = (theirs - answers @ levels).std() * np.sqrt(1 / window.worth + 1 / known.worth)
    is_large = abs(change) >= np.log(MEASURES[column].tolerance)
    is_clear = abs(change) > _needed(len(MEASURES)) * error
    order = np.argsort(-np.sign(change) * moved, kind="stable")
    return Shift(MEASURES[column], float(np.exp(change)), bool(is_large and is_clear), order)


def changed_shares(ours: Marks, window: Images, theirs: Marks, held_out: Images) -> Marks:
    """Which columns are marked more or less often than chance would explain."""
    now, before = ours.mean(axis=0), theirs.mean(axis=0)
    pooled = (now * window.worth + before * held_out.worth) / (window.worth + held_out.worth)
    error = np.sqrt(pooled * (1 - pooled) * (1 / window.worth + 1 / held_out.worth))
    return np.asarray(np.abs(now - before) > _needed(ours.shape[1]) * error)


def _needed(tests: int) -> float:
    """How many standard errors from nothing a change must be, where so many are looked for."""
    return NormalDist().inv_cdf(1 - CHANCE / tests / 2)
