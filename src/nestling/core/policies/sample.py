"""Labelled images, and what a model's answers for them cost."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from nestling.core.estimates import Estimate
from nestling.core.policies.documents import CostComparison, Tally
from nestling.core.statistics import Family
from nestling.core.tasks.rules import SIGNIFICANCE

Marks = NDArray[np.bool_]
Doubles = NDArray[np.float64]
_DRAWS = 2000


class Answers(Protocol):
    """The part of `training.serving.answers.Answers` that a policy is fitted and measured by."""

    @property
    def chosen(self) -> Marks: ...
    @property
    def review(self) -> Marks: ...
    @property
    def sureness(self) -> Doubles: ...
    @property
    def prices(self) -> Doubles: ...


@dataclass(frozen=True)
class Sample:
    classes: list[str]
    tags: bool
    truth: Marks
    families: NDArray[np.intp]
    """Numbered from 0."""
    weights: Doubles

    @classmethod
    def of(
        cls,
        classes: list[str],
        tags: bool,
        numbers: Sequence[Sequence[int]],
        families: Iterable[Family],
        weights: Sequence[float] | None = None,
    ) -> Self:
        truth = np.zeros((len(numbers), len(classes)), bool)
        for row, own in enumerate(numbers):
            truth[row, list(own)] = True
        seen: dict[object, int] = {}
        known = [seen.setdefault((row,) if f is None else f, len(seen)) for row, f in enumerate(families)]
        return cls(classes, tags, truth, np.array(known), np.array(weights or [1.0] * len(numbers)))

    def costs(self, chosen: Marks, prices: Doubles) -> Doubles:
        """What each image's answer costs."""
        if self.tags:
            return np.asarray((self.truth & ~chosen) @ prices[0] + (chosen & ~self.truth) @ prices[1])
        return np.asarray(prices[self.truth.argmax(axis=1), chosen.argmax(axis=1)])

    def cost(self, chosen: Marks, prices: Doubles) -> float:
        return float(np.average(self.costs(chosen, prices), weights=self.weights))

    def count(self, weights: Doubles) -> float:
        """`statistics.effective_count`, for images that have weights."""
        return float(weights.sum() ** 2 / np.square(np.bincount(self.families, weights)).sum())

    def tally(self, chosen: Marks, review: Marks, prices: Doubles, promised: float = 0) -> Tally:
        constant, trusted = self._constant(prices), self.weights * ~review
        given, right = trusted * chosen.sum(axis=1), trusted * (chosen & self.truth).sum(axis=1)
        precision, broken = None, False
        if given.any():
            share, count = float(right.sum() / given.sum()), self.count(given)
            precision = Estimate.of(share, count)
            # The chance of so many mistakes, if the promise were only just kept.
            broken = share < promised and (
                betainc((1 - share) * count, share * count + 1, 1 - promised) <= SIGNIFICANCE
            )
        return Tally(
            images=len(review),
            families=self.families.max() + 1,
            cost=self.cost(chosen, prices),
            constant=list(compress(self.classes, constant)),
            constant_cost=self.cost(np.broadcast_to(constant, chosen.shape), prices),
            review=np.average(review, weights=self.weights),
            precision=precision,
            broken=bool(broken),
        )

    def compare(self, ours: Doubles, theirs: Doubles, shared: Marks, version: int) -> CostComparison:
        """Were the two equally good, any family's two costs could as well have been swapped."""
        gaps = np.bincount(self.families[shared], (ours - theirs)[shared])
        gaps, chance = gaps[gaps != 0], np.random.default_rng(0)
        drawn = np.array([chance.choice((-1.0, 1.0), len(gaps)) @ gaps for _ in range(_DRAWS)])
        rounding = 1e-9 * np.abs(gaps).sum()
        return CostComparison(
            version=version,
            images=shared.sum(),
            candidate=ours[shared].mean(),
            other=theirs[shared].mean(),
            p_worse=(1 + (drawn >= gaps.sum() - rounding).sum()) / (1 + _DRAWS),
            p_better=(1 + (drawn <= gaps.sum() + rounding).sum()) / (1 + _DRAWS),
        )

    def _constant(self, prices: Doubles) -> Marks:
        having = self.weights @ self.truth
        if self.tags:
            return np.asarray(prices[1] * (self.weights.sum() - having) < prices[0] * having)
        return np.asarray(np.arange(len(having)) == (having @ prices).argmin())
