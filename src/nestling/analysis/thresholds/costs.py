"""Scores answers by their cost and precision, and by their misses and false alarms on a positive class."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from nestling.core.gate.statistics import SIGNIFICANCE, Estimate, Family
from nestling.core.models.policy import CostComparison, PolicyScores
from nestling.core.settings.decision import ANY, DecisionSettings
from nestling.core.wording import mistake_name
from nestling.serving.policies import CostModel, Doubles, Mask

_DRAWS = 2000
_PREVAILING = 2 / 3


@dataclass(frozen=True)
class LabelledSample:
    """The true classes of some images, which answers are scored against."""

    classes: list[str]
    truth: Mask
    """Of shape (images, classes), as is each `chosen` that marks answers."""
    families: NDArray[np.intp]
    """Numbered from 0."""
    weights: Doubles

    @classmethod
    def of(
        cls,
        classes: list[str],
        labels: Sequence[Sequence[int]],
        families: Iterable[Family],
        weights: Sequence[float] | None = None,
    ) -> Self:
        """`labels` has the indices of each image's classes."""
        truth = np.zeros((len(labels), len(classes)), bool)
        for row, own in enumerate(labels):
            truth[row, list(own)] = True
        seen: dict[object, int] = {}
        numbers = [seen.setdefault((row,) if f is None else f, len(seen)) for row, f in enumerate(families)]
        return cls(classes, truth, np.array(numbers), np.array(weights or [1.0] * len(labels)))

    def mean_cost(self, chosen: Mask, costs: CostModel) -> float:
        return float(np.average(costs.of(self.truth, chosen), weights=self.weights))

    def effective_size(self, weights: Doubles) -> float:
        """Kish's effective sample size over families, for images that have these weights."""
        return float(weights.sum() ** 2 / np.square(np.bincount(self.families, weights)).sum())

    def score(self, chosen: Mask, review: Mask, costs: CostModel, min_precision: float = 0) -> PolicyScores:
        """The mean cost, beside a constant answer's, and the precision of what needs no review."""
        constant = costs.best_constant(self.weights @ self.truth, self.weights.sum())
        trusted = self.weights * ~review
        given, correct = trusted * chosen.sum(axis=1), trusted * (chosen & self.truth).sum(axis=1)
        precision, broken = None, False
        if given.any():
            share, count = float(correct.sum() / given.sum()), self.effective_size(given)
            precision = Estimate.of(share, count)
            # An exact binomial test: the p-value of so many mistakes, were the guarantee only just kept.
            broken = share < min_precision and (
                betainc((1 - share) * count, share * count + 1, 1 - min_precision) <= SIGNIFICANCE
            )
        return PolicyScores(
            images=len(review),
            families=self.families.max() + 1,
            cost=self.mean_cost(chosen, costs),
            constant=list(compress(self.classes, constant)),
            constant_cost=self.mean_cost(np.broadcast_to(constant, chosen.shape), costs),
            review=np.average(review, weights=self.weights),
            precision=precision,
            broken=bool(broken),
        )

    def compare(self, ours: Doubles, theirs: Doubles, shared: Mask, version: int) -> CostComparison:
        """A paired permutation test of two models' costs on the `shared` images, swapping whole families.

        Each array has shape (images,).
        """
        gaps = np.bincount(self.families[shared], (ours - theirs)[shared])
        gaps, generator = gaps[gaps != 0], np.random.default_rng(0)
        drawn = np.array([generator.choice((-1.0, 1.0), len(gaps)) @ gaps for _ in range(_DRAWS)])
        rounding = 1e-9 * np.abs(gaps).sum()
        return CostComparison(
            version=version,
            images=shared.sum(),
            candidate=ours[shared].mean(),
            other=theirs[shared].mean(),
            p_worse=(1 + (drawn >= gaps.sum() - rounding).sum()) / (1 + _DRAWS),
            p_better=(1 + (drawn <= gaps.sum() + rounding).sum()) / (1 + _DRAWS),
        )


class PositiveClass(NamedTuple):
    """What is looked for, by which a mistake is a miss or a false alarm.

    Methods that take `exclusive` need to know whether an image has exactly one class.
    """

    name: str
    others: bool = False
    """Whether that class is the normal one, and all the others are looked for."""

    def __str__(self) -> str:
        return f"anything but {self.name}" if self.others else self.name

    @classmethod
    def guess(cls, sample: LabelledSample, decision: DecisionSettings, *, exclusive: bool) -> Self | None:
        """What the costliest mistake misses. Failing that, the rarest tag, or all but a prevailing class.

        Classes that are about as common say nothing of which one is the defect, so they give None.
        """
        named = [(cost, t, a) for t, row in decision.costs.items() for a, cost in row.items() if t != a]
        if named:
            _, truth, answer = max(named)
            if exclusive and answer != ANY:
                return cls(answer, others=True)
            return cls(answer if truth == ANY else truth)
        if not exclusive:
            return cls.rarest(sample)
        shares = np.average(sample.truth, axis=0, weights=sample.weights)
        return cls(sample.classes[shares.argmax()], others=True) if shares.max() >= _PREVAILING else None

    @classmethod
    def rarest(cls, sample: LabelledSample) -> Self:
        return cls(sample.classes[(sample.weights @ sample.truth).argmin()])

    def mistake_names(self, classes: Sequence[str], *, exclusive: bool) -> tuple[str, str]:
        """A miss and a false alarm, in the classes' names."""
        rest = [name for name in classes if name != self.name]
        other = rest[0] if exclusive and len(rest) == 1 else ANY
        truth, answer = (other, self.name) if self.others else (self.name, other)
        return mistake_name(truth, answer), mistake_name(answer, truth)

    def among(self, classes: Sequence[str]) -> Mask:
        return np.array([(name == self.name) != self.others for name in classes])

    def mistakes(self, sample: LabelledSample, chosen: Mask) -> tuple[Mask, Mask]:
        """The images that are misses, and those that are false alarms."""
        has, flagged = (marks[:, self.among(sample.classes)].any(axis=1) for marks in (sample.truth, chosen))
        return np.asarray(has & ~flagged), np.asarray(flagged & ~has)

    def repriced(
        self, decision: DecisionSettings, cost: float, *, miss: bool, exclusive: bool
    ) -> DecisionSettings:
        """With every miss, or every false alarm, at this cost, and the other mistakes as they were."""
        costs = {(t, a): each for t, row in decision.costs.items() for a, each in row.items()}
        side = int(miss == self.others)  # Whether the class is the truth or the answer in those mistakes.

        def pair(other: str) -> tuple[str, str]:
            return (other, self.name) if side else (self.name, other)

        # In a cost matrix, another class's wildcard would outbid ours, so the pair that they share is named.
        outbidding = [key[1 - side] for key in costs if exclusive and key[side] == ANY]
        costs = {key: each for key, each in costs.items() if key[side] != self.name}
        costs |= {pair(other): cost for other in (ANY, *outbidding) if other != self.name}
        table: dict[str, dict[str, float]] = {}
        for (truth, answer), each in costs.items():
            table.setdefault(truth, {})[answer] = each
        return decision.model_copy(update={"costs": table})
