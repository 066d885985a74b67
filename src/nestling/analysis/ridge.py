"""Ridge regression: for several penalties at once, and with exact leave-one-out predictions.

scikit-learn's `Ridge` forms the Gram matrix again for each penalty, so the ridge head's cross-validation
takes 1.5 s, not 0.7 s, after 1.1 s of imports. Its `RidgeCV` neither streams nor leaves groups out.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

Array = NDArray[Any]


def ridge_path(features: Array, targets: Array, alphas: Sequence[float]) -> Iterator[Array]:
    """For each penalty, coefficients of shape (features, targets). Both inputs must be centred."""
    # The dual and the primal have the same solution, so the smaller system is solved.
    dual = features.shape[1] > len(features)
    gram = (features @ features.T if dual else features.T @ features).astype(np.float64)
    moments = targets if dual else features.T @ targets
    for alpha in alphas:
        factor = cho_factor(gram + alpha * np.eye(len(gram)), overwrite_a=True)
        solution = cho_solve(factor, moments).astype(features.dtype)
        yield features.T @ solution if dual else solution


class StreamingRidge:
    """Ridge regression with an intercept, fitted from batches of features and targets."""

    def __init__(self, batches: Iterable[tuple[Array, Array]], alpha: float) -> None:
        gram: Any = 0
        moments: Any = 0
        for features, targets in batches:
            design = np.c_[features, np.ones(len(features))]
            gram, moments = gram + design.T @ design, moments + design.T @ targets
        self._inverse = np.linalg.inv(gram + np.diag([*[alpha] * (len(gram) - 1), 0]))
        self._coefficients = self._inverse @ moments

    def leave_one_out(self, features: Array, targets: Array) -> Array:
        """For rows that it was fitted on, what a fit without each predicts, of shape (rows, targets)."""
        design = np.c_[features, np.ones(len(features))]
        leverage = (design @ self._inverse * design).sum(axis=1, keepdims=True)
        return np.asarray((design @ self._coefficients - leverage * targets) / (1 - leverage))


class KernelRidge:
    """Kernel ridge regression with no intercept, on a kernel matrix of shape (rows, rows)."""

    def __init__(self, kernel: Array, alpha: float) -> None:
        self._identity = np.eye(len(kernel), dtype=kernel.dtype)
        self._inverse = np.linalg.inv(kernel + alpha * self._identity)

    def dual_coefficients(self, targets: Array) -> Array:
        return np.asarray(self._inverse @ targets)

    def leave_out_weights(self, left_out: Array | None = None) -> Array:
        """The matrix, of shape (rows, rows), whose product with any targets is their held-out predictions.

        Row i is predicted without the rows `left_out[i]`, which start with i. By default that is i alone.
        """
        out = np.arange(len(self._inverse))[:, None] if left_out is None else left_out
        correction = np.linalg.inv(self._inverse[out[:, :, None], out[:, None, :]])[:, 0]
        return np.asarray(self._identity - np.einsum("nk,nkj->nj", correction, self._inverse[out]))
