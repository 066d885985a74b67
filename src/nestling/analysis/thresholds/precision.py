"""How sure an answer must be, for those that are at least so sure to have a given precision on new images.

Each cut is put to an exact binomial test. Cuts are tried from the strictest, and trying stops at the first
that fails, so the many tests risk no more than one does (fixed-sequence testing, as in "Learn then Test").
One sure mistake would stop that at once, so it is done from several starts, which share the risk.
"""

import bisect
import math
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from nestling.analysis.thresholds.costs import Doubles, Marks, Sample

# People check a promise on a few hundred images, where a precision that is barely enough often falls short.
RISK = 0.01
STARTS = 5
# A few answers that happen to be right are no ground for saying that more data would do.
_LEAST_SHARE = 0.1
_GROWTHS = [100 ** (step / 233) for step in range(1, 234)]


class Cuts(NamedTuple):
    """Each place where the answers can be cut, the strictest first, and what lies at or above it."""

    sureness: Doubles
    wrong: Doubles
    """The share of those answers that is wrong."""
    counts: Doubles
    """How many independent trials they are worth, if relatives are right or wrong together."""
    objects: int

    def sure(self, precision: float) -> float | None:
        """The least sureness that keeps the promise."""
        # The starts depend on no label, which keeps the tests exact.
        enough = np.flatnonzero(self.counts >= fewest(precision))
        if not len(enough):
            return None
        fails = np.r_[np.flatnonzero(~_passes(self.wrong, self.counts, precision)), len(self.counts)]
        starts = np.geomspace(enough[0] + 1, len(self.counts), STARTS).round().astype(int) - 1
        ends = fails[np.searchsorted(fails, starts)]
        return float(self.sureness[ends[ends > starts].max() - 1]) if (ends > starts).any() else None

    def growth(self, precision: float) -> float | None:
        """How many times as many objects would do, if the shares held. None if a hundred times would not."""
        if not self.objects:
            return None
        least = self.sureness[math.floor(_LEAST_SHARE * len(self.counts))]

        def would_do(times: float) -> bool:
            sure = self._replace(counts=self.counts * times).sure(precision)
            return sure is not None and sure <= least

        place = bisect.bisect_left(_GROWTHS, True, key=would_do)
        return _GROWTHS[place] if place < len(_GROWTHS) else None


def fewest(precision: float) -> int:
    """How many objects it takes, with no mistake among them."""
    return math.ceil(math.log(RISK / STARTS) / math.log(precision))


def cuts(sample: Sample, sureness: Doubles, wrong: Marks) -> Cuts:
    """Answers whose sureness is 0 never count."""
    order = np.argsort(-sureness, kind="stable")[: np.count_nonzero(sureness)]
    weights, families, sureness = sample.weights[order], sample.families[order], sureness[order]
    sizes, squares = dict[int, float](), []
    for family, weight in zip(families.tolist(), weights.tolist(), strict=True):
        before = sizes.get(family, 0)
        sizes[family] = before + weight
        squares.append(weight * (2 * before + weight))
    last, totals = np.flatnonzero(np.diff(sureness, append=0)), weights.cumsum()
    shares, counts = (weights * wrong[order]).cumsum() / totals, totals**2 / np.cumsum(squares)
    return Cuts(sureness[last], shares[last], counts[last], len(sizes))


def _passes(wrong: Doubles, counts: Doubles, precision: float) -> Marks:
    """Whether so few mistakes would be too unlikely, were the precision any lower."""
    chance = betainc(np.maximum(counts * (1 - wrong), 1e-9), counts * wrong + 1, precision)
    return np.asarray(chance <= RISK / STARTS)
