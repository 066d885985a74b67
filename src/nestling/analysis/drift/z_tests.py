"""Two-sample z-tests, with Bonferroni's correction, on pixel statistics and on the shares of answers."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from nestling.analysis.arrays import Indices, Mask
from nestling.analysis.drift.images import MEASURES, ImageSet, PixelMeasure
from nestling.analysis.ridge import ridge_path

# The significance level of each kind of test.
ALPHA = 0.005
# A class's mean is shrunk towards the overall mean, as if this many more of its images were at that.
_CLASS_SHRINKAGE = 3


class MeasureShift(NamedTuple):
    measure: PixelMeasure
    ratio: float
    """The window's geometric mean over the reference's."""
    is_alarm: bool
    """Whether the change is both significant and beyond the measure's tolerance."""
    rows: Indices
    """The window's images, starting with those that have moved furthest that way."""

    @property
    def word(self) -> str:
        return self.measure.lower if self.ratio < 1 else self.measure.higher


def measure_shifts(window: ImageSet, reference: ImageSet) -> list[MeasureShift]:
    """Tests the mean logarithm of each measure that both sets have, adjusted for the mix of classes."""
    shifts = (_measure_shift(window, reference, column) for column in range(len(MEASURES)))
    return [shift for shift in shifts if shift]


def _measure_shift(window: ImageSet, reference: ImageSet, column: int) -> MeasureShift | None:
    window, reference = (each.subset(np.isfinite(each.measures[:, column])) for each in (window, reference))
    if not (len(window) and len(reference)):
        return None
    new, old = (np.log(each.measures[:, column]) for each in (window, reference))
    new, old = new - old.mean(), old - old.mean()
    (class_means,) = ridge_path(reference.answers.astype(float), old, [_CLASS_SHRINKAGE])
    adjusted = new - window.answers @ class_means
    # The raw change would count more of a dark class as darker images. The adjusted one is misled when the
    # change itself has moved the answers. So the smaller counts, and neither if their signs differ.
    change = float(np.median([0, new.mean(), adjusted.mean()]))
    standard_error = (old - reference.answers @ class_means).std() * _error_scale(window, reference)
    is_large = abs(change) >= np.log(MEASURES[column].tolerance)
    is_significant = abs(change) > _critical_value(len(MEASURES)) * standard_error
    rows = np.argsort(-np.sign(change) * adjusted, kind="stable")
    return MeasureShift(MEASURES[column], float(np.exp(change)), bool(is_large and is_significant), rows)


def proportions_differ(new: Mask, old: Mask, window: ImageSet, reference: ImageSet) -> Mask:
    """A two-proportion z-test for each column. `new` and `old` have a row for each image of the two sets."""
    shares = new.mean(axis=0), old.mean(axis=0)
    pooled = np.average(shares, axis=0, weights=[window.effective_size, reference.effective_size])
    standard_error = np.sqrt(pooled * (1 - pooled)) * _error_scale(window, reference)
    return np.asarray(np.abs(shares[0] - shares[1]) > _critical_value(new.shape[1]) * standard_error)


def _error_scale(window: ImageSet, reference: ImageSet) -> float:
    return float(np.sqrt(1 / window.effective_size + 1 / reference.effective_size))


def _critical_value(tests: int) -> float:
    return NormalDist().inv_cdf(1 - ALPHA / tests / 2)
