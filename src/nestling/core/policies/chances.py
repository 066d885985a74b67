"""Correcting a model that was trained as if all classes were equally common, for how common they are."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from nestling.core.policies.sample import Doubles, Sample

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
