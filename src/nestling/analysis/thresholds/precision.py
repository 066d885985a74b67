"""Selective classification: the confidence threshold above which new answers keep a guaranteed precision.

Each threshold is put to an exact binomial test. They are tried from the strictest, and trying stops at the
first that fails, so the many tests risk no more than one does (fixed-sequence testing, as in "Learn then
Test"). One confident mistake would stop that at once, so several starts share the risk.
"""

import bisect
import math
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from nestling.analysis.thresholds.costs import LabelledSample
from nestling.core.gate.statistics import GROWTHS
from nestling.serving.policies import Doubles, Mask

# People check a guarantee on a few hundred images, where a precision that is barely enough often falls short.
RISK = 0.01
STARTS = 5
# A few answers that happen to be right are no ground for saying that more data would do.
_LEAST_COVERAGE = 0.1


class RiskCurve(NamedTuple):
    """The risk-coverage curve: each threshold, the strictest first, and the answers that reach it."""

    confidences: Doubles
    error_rates: Doubles
    sizes: Doubles
    """Effective sample sizes, which take relatives to be right or wrong together."""
    families: int

    def confidence_threshold(self, precision: float) -> float | None:
        """The least confidence that guarantees the precision, if any does."""
        # The starts depend on no label, which keeps the tests exact.
        enough = np.flatnonzero(self.sizes >= min_sample_size(precision))
        if not len(enough):
            return None
        correct, wrong = self.sizes * (1 - self.error_rates), self.sizes * self.error_rates
        passes = betainc(np.maximum(correct, 1e-9), wrong + 1, precision) <= RISK / STARTS
        fails = np.r_[np.flatnonzero(~passes), len(self.sizes)]
        starts = np.geomspace(enough[0] + 1, len(self.sizes), STARTS).round().astype(int) - 1
        ends = fails[np.searchsorted(fails, starts)]
        return float(self.confidences[ends[ends > starts].max() - 1]) if (ends > starts).any() else None

    def growth_needed(self, precision: float) -> float | None:
        """How many times as many families would do, at these error rates. None past a hundred times."""
        if not self.families:
            return None
        strictest = self.confidences[math.floor(_LEAST_COVERAGE * len(self.sizes))]

        def would_do(times: float) -> bool:
            threshold = self._replace(sizes=self.sizes * times).confidence_threshold(precision)
            return threshold is not None and threshold <= strictest

        place = bisect.bisect_left(GROWTHS, True, lo=1, key=would_do)
        return GROWTHS[place] if place < len(GROWTHS) else None


def min_sample_size(precision: float) -> int:
    """How many families a guarantee takes, with no mistake among them."""
    return math.ceil(math.log(RISK / STARTS) / math.log(precision))


def risk_curve(sample: LabelledSample, confidences: Doubles, wrong: Mask) -> RiskCurve:
    """From arrays of shape (images,). An answer whose confidence is 0 never counts."""
    order = np.argsort(-confidences, kind="stable")[: np.count_nonzero(confidences)]
    weights, families, confidences = sample.weights[order], sample.families[order], confidences[order]
    family_weights, squares = dict[int, float](), []
    for family, weight in zip(families.tolist(), weights.tolist(), strict=True):
        before = family_weights.get(family, 0)
        family_weights[family] = before + weight
        squares.append(weight * (2 * before + weight))
    last, totals = np.flatnonzero(np.diff(confidences, append=0)), weights.cumsum()
    error_rates, sizes = (weights * wrong[order]).cumsum() / totals, totals**2 / np.cumsum(squares)
    return RiskCurve(confidences[last], error_rates[last], sizes[last], len(family_weights))
