"""The gate's confidence intervals and significance tests, without SciPy, which is too large for Lambda."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import Literal, Self

from pydantic import BaseModel

Z_95 = NormalDist().inv_cdf(0.975)
SIGNIFICANCE = 0.05
# How many times as large a dataset might grow, from 1 to 100 in steps of 2%.
GROWTHS = [100 ** (step / 233) for step in range(234)]

# An image's family. With None, the image is a family of its own.
Family = int | None


def family_sizes(families: Iterable[Family]) -> list[int]:
    sizes = Counter(families)
    return [1] * sizes.pop(None, 0) + list(sizes.values())


def effective_sample_size(families: Iterable[Family]) -> float:
    """Kish's effective sample size of these images, if relatives are right or wrong together.

    Families of one size count once each, and uneven ones a little less. How far relatives
    really agree is not estimated, since the few families of a small test cannot show it.
    """
    sizes = family_sizes(families)
    return sum(sizes) ** 2 / sum(size**2 for size in sizes)


def net_changes(gains: Iterable[float], families: Iterable[Family]) -> tuple[int, int]:
    """How many families got worse on the whole, and how many better, from each image's gain."""
    totals: dict[int, float] = {}
    alone = []
    for gain, family in zip(gains, families, strict=True):
        if family is None:
            alone.append(gain)
        else:
            totals[family] = totals.get(family, 0) + gain
    nets = [*alone, *totals.values()]
    return sum(net < 0 for net in nets), sum(net > 0 for net in nets)


def rounded_up(count: float, figures: int = 2) -> int:
    """To so many significant figures."""
    step: int = 10 ** max(len(str(int(count))) - figures, 0)
    return math.ceil(count / step) * step


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """Wilson's 95% score interval for a proportion of `count` trials."""
    spread = Z_95**2 / count
    centre = (share + spread / 2) / (1 + spread)
    half = Z_95 * math.sqrt(share * (1 - share) / count + spread / (4 * count)) / (1 + spread)
    return max(centre - half, 0), min(centre + half, 1)


def mcnemar_exact(broken: int, fixed: int) -> float:
    """McNemar's exact test, one-sided: the p-value of so many broken answers, were both models as good."""
    changed = broken + fixed
    ways, tail = 1, 0
    for count in range(fixed + 1):
        tail += ways
        ways = ways * (changed - count) // (count + 1)
    return tail / (1 << changed)


def tarone_level(changed: Sequence[int]) -> float:
    """The significance level for each of several exact McNemar tests, given their numbers of changes.

    Tarone's correction is Bonferroni's, without the tests that have too few changes ever to be significant.
    It counts at least three tests, if there are so many, since retraining always moves some class a little.
    """
    tests = min(len(changed), 3) or 1
    while sum(0.5**count <= SIGNIFICANCE / tests for count in changed) > tests:
        tests += 1
    return SIGNIFICANCE / tests


def largest_plausible_loss(broken: float, fixed: float, images: float) -> float:
    """The one-sided 95% bound on the accuracy lost, by Bonett and Price's interval for paired proportions."""
    worse, better = (broken + 1) / (images + 2), (fixed + 1) / (images + 2)
    error = math.sqrt((worse + better - (worse - better) ** 2) / (images + 2))
    return min(max(worse - better + NormalDist().inv_cdf(0.95) * error, 0), 1)


class Figure(BaseModel):
    value: float
    standard_deviation: float | Literal["NaN"] = "NaN"


class Estimate(Figure):
    """A proportion, with its 95% confidence interval."""

    low: float
    high: float

    @classmethod
    def of(cls, share: float, count: float) -> Self:
        low, high = wilson_interval(share, count)
        return cls(value=share, standard_deviation=math.sqrt(share * (1 - share) / count), low=low, high=high)

    @property
    def trials(self) -> float:
        """The effective sample size: the count that `of` needs to give this interval."""
        bound = self.low if self.value > 0.5 else self.high
        return Z_95**2 * bound * (1 - bound) / (self.value - bound) ** 2

    def __str__(self) -> str:
        return f"{self.value:.1%} (95% interval {self.low:.1%} to {self.high:.1%})"
