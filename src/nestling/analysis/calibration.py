"""Temperature scaling (Guo et al., 2017), with a bias for each class and several models if asked.

scikit-learn's calibrators take neither soft targets nor several models' logits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

Array = NDArray[Any]
CrossEntropy = Callable[[Array, Array], tuple[Array, Array]]
"""From logits and targets of shape (images, classes) to each image's loss, and the gradient by the logits."""

_INVERSE_TEMPERATURES = (0.05, 20.0)


class LogitScaling(NamedTuple):
    scales: NDArray[np.float64]
    """Each model's inverse temperature."""
    bias: NDArray[np.float64]

    def apply(self, logits: Array) -> Array:
        """From shape (models, images, classes) to (images, classes), in the same precision."""
        scales, bias = (values.astype(logits.dtype) for values in self)
        return np.asarray(np.tensordot(scales, logits, 1) + bias)


def fit_scaling(
    logits: Array,
    targets: Array,
    weights: Array,
    cross_entropy: CrossEntropy,
    *,
    bounds: tuple[float, float],
    bias: Array | None = None,
    prior: float = 0,
    tolerance: float = 1e-7,
) -> LogitScaling:
    """The scales, within `bounds`, and the bias that minimise the weighted cross-entropy.

    `logits` has shape (models, images, classes), `targets` (images, classes) and `weights` (images,).
    A bias is fitted only if `bias` gives its start. `prior` is the precision of a Gaussian around the start.
    """
    models, _, classes = logits.shape
    start = np.r_[np.full(models, 1 / models), np.zeros(classes) if bias is None else bias]

    def objective(values: Array) -> tuple[float, Array]:
        losses, gradients = cross_entropy(LogitScaling(*np.split(values, [models])).apply(logits), targets)
        gradients, moved = gradients * weights[:, None], values - start
        gradient = np.r_[np.tensordot(logits, gradients, 2), gradients.sum(axis=0)]
        return float(losses @ weights) + prior * (moved @ moved) / 2, gradient + prior * moved

    limits = [bounds] * models + [(0, 0) if bias is None else (None, None)] * classes
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=limits, tol=tolerance).x
    return LogitScaling(best[:models], best[models:])


def fit_temperature(logits: Array, targets: Array, cross_entropy: CrossEntropy) -> float:
    """The temperature with the least cross-entropy. Both arrays have shape (images, classes)."""
    wide, weights = logits[None].astype(np.float64), np.ones(len(logits))
    scaling = fit_scaling(wide, targets, weights, cross_entropy, bounds=_INVERSE_TEMPERATURES, tolerance=1e-9)
    return float(1 / scaling.scales[0])
