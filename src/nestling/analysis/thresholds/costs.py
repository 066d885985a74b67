"""The expected cost of answers, and the prior correction that it needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import betainc, log_softmax

from nestling.core.gate.statistics import Estimate, Family
from nestling.core.models.policy import CostComparison, Tally
from nestling.core.settings.decision import ANY, Decision
from nestling.core.tasks.rules import SIGNIFICANCE

Marks = NDArray[np.bool_]
Doubles = NDArray[np.float64]
_DRAWS = 2000


class Answers(Protocol):
    """The part of `nestling.serving.answers.Answers` that a policy is fitted and measured by."""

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


class Focus(NamedTuple):
    name: str
    others: bool = False
    """Whether that class is the normal one, and all the others are looked for."""

    def __str__(self) -> str:
        return f"anything but {self.name}" if self.others else self.name

    @classmethod
    def likely(cls, sample: Sample, decision: Decision) -> Self:
        """What the dearest mistake misses. Failing that, all but a prevailing class, or else the rarest."""
        named = [(cost, t, a) for t, row in decision.costs.items() for a, cost in row.items() if t != a]
        if named:
            _, truth, answer = max(named)
            if sample.tags or answer == ANY:
                return cls(answer if truth == ANY else truth)
            return cls(answer, others=True)
        shares = np.average(sample.truth, axis=0, weights=sample.weights)
        if not sample.tags and shares.max() > 0.5:
            return cls(sample.classes[shares.argmax()], others=True)
        return cls(sample.classes[shares.argmin()])

    def mistakes(self, sample: Sample, chosen: Marks) -> tuple[Marks, Marks]:
        """The misses, and the false alarms."""
        has, flagged = (marks[:, self._sought(sample)].any(axis=1) for marks in (sample.truth, chosen))
        return np.asarray(has & ~flagged), np.asarray(flagged & ~has)

    def prices(self, sample: Sample, prices: Doubles) -> tuple[float, float]:
        """The most that a miss costs, and that a false alarm does."""
        sought = self._sought(sample)
        if sample.tags:
            return float(prices[0, sought].max()), float(prices[1, sought].max())
        return float(prices[sought][:, ~sought].max()), float(prices[~sought][:, sought].max())

    def repriced(self, decision: Decision, cost: float, *, miss: bool, tags: bool) -> Decision:
        """With every miss, or every false alarm, at this cost, and the other mistakes as they were."""
        costs = {(t, a): each for t, row in decision.costs.items() for a, each in row.items()}
        side = int(miss == self.others)  # Whether the class is the truth or the answer in those mistakes.

        def pair(other: str) -> tuple[str, str]:
            return (other, self.name) if side else (self.name, other)

        # Another class's wildcard would outbid ours, so the pair that they share is named.
        rivals = [] if tags else [key[1 - side] for key in costs if key[side] == ANY]
        costs = {key: each for key, each in costs.items() if key[side] != self.name}
        costs |= {pair(other): cost for other in (ANY, *rivals) if other != self.name}
        table: dict[str, dict[str, float]] = {}
        for (truth, answer), each in costs.items():
            table.setdefault(truth, {})[answer] = each
        return decision.model_copy(update={"costs": table})

    def _sought(self, sample: Sample) -> Marks:
        return np.array([(name == self.name) != self.others for name in sample.classes])


_POWERS = (0.1, 10.0)


def fit_chances(sample: Sample, probabilities: NDArray[np.float32]) -> tuple[float, list[float]]:
    """The power and offsets with which softmax(power * log(probabilities) + offsets) fits the truth best.

    They start from Bayes' rule, which adds the log of each class's share, and leave it only as far as the
    families give evidence. No head is weighted perfectly, and a user's script may not be at all.
    """
    classes, families = len(sample.classes), sample.count(sample.weights)
    weights = sample.weights * families / sample.weights.sum()
    logs = np.log(np.maximum(probabilities, np.finfo(np.float32).tiny), dtype=np.float64)
    # One more mistake than was seen, or a model that made none would be certain.
    doubt = 1 / (families + 2)
    targets = np.where(sample.truth, 1 - doubt, doubt / (classes - 1))
    counts = sample.weights @ sample.truth + 0.5
    start = np.r_[1, np.log(counts / counts.sum())]

    def objective(values: Doubles) -> tuple[float, Doubles]:
        fitted, moved = log_softmax(values[0] * logs + values[1:], axis=1), values - start
        slopes = (np.exp(fitted) - targets) * weights[:, None]
        loss = moved @ moved / 2 - weights @ (targets * fitted).sum(axis=1)
        return float(loss), moved + np.r_[(slopes * logs).sum(), slopes.sum(axis=0)]

    bounds = [_POWERS, *[(None, None)] * classes]
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7).x.round(6)
    return float(best[0]), best[1:].tolist()
