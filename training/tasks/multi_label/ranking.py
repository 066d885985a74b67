"""One tag's average precision, and its F1-optimal decision threshold, from arrays of shape (images,)."""

import numpy as np
from scipy.special import expit, ndtr

from nestling.serving.images import Floats
from nestling.serving.policies import Mask

# Thresholds are sought among these logits, from a probability of 0.0003 to one of 0.9997.
_STEP, _LAST_CUT, _LAST_BIN = 0.05, 160, 200
_CUTS = np.arange(-_LAST_CUT, _LAST_CUT + 1) * _STEP
_BINS = np.arange(-_LAST_BIN, _LAST_BIN + 1) * _STEP
# Each logit is blurred by this much. Unblurred, a rare tag's best cut would hug one image.
_BLUR = 0.5
_PASSING = ndtr((_BINS - _CUTS[:, None]) / _BLUR)


def average_precision(scores: Floats, truth: Mask) -> float:
    """Average precision: the area under the precision-recall curve, without interpolation.

    Training asks for every tag at every step, and scikit-learn's takes 50 times as long on 1,000 images.
    """
    everything, tagged = np.sort(scores), np.sort(scores[truth])
    found = len(tagged) - np.searchsorted(tagged, tagged)
    return float(np.mean(found / (len(everything) - np.searchsorted(everything, tagged))))


def best_threshold(logits: Floats, truth: Mask) -> float:
    """The probability that maximises the smoothed F1. A tie goes to the threshold nearest 0.5."""
    if not truth.any():
        return 0.5
    bins = np.rint(logits / _STEP).clip(-_LAST_BIN, _LAST_BIN).astype(int) + _LAST_BIN
    found, answered = (_PASSING @ np.bincount(each, minlength=len(_BINS)) for each in (bins[truth], bins))
    f1 = 2 * found / (answered + truth.sum())
    good = _CUTS[f1 >= f1.max() - 1e-4]
    return round(float(expit(good[np.abs(good).argmin()])), 6)
