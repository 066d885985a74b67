"""The array types that the analyses share, and the scaling that they apply before comparing embeddings."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Patches = NDArray[np.float16]


class UnitScaler:
    """Standardises each column as in `sample`, then L2-normalises each row, so that dot products are cosines.

    `sample` and the vectors to scale have shape (images, width).
    """

    def __init__(self, sample: Floats) -> None:
        self._mean, std = sample.mean(axis=0, dtype=np.float32), sample.std(axis=0, dtype=np.float32)
        # Without a floor, which scikit-learn's scaler lacks, a near-constant column would be loud noise.
        self._std = np.maximum(std, 0.05 * std.mean() + 1e-9)

    def __call__(self, vectors: Floats) -> Floats:
        rows = (vectors - self._mean) / self._std
        return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9), np.float32)
