"""The multi-layer ridge head: ridge regression from the pooled features of several blocks to the labels.

The earlier blocks see texture and colour. There are thousands of features and often fewer images, which
suits a closed form.
"""

from collections.abc import Sequence

import numpy as np

from nestling.analysis.arrays import Indices
from nestling.analysis.ridge import ridge_path
from nestling.serving.outputs import FEATURES
from training.heads.linear import LinearHead, mean_and_std
from training.heads.trainer import ClosedFormTrainer

# The features of this many take about a gigabyte.
MAX_IMAGES = 50_000


class MultiLayerRidge(ClosedFormTrainer):
    input_name = FEATURES
    # The L2 penalty for each feature, so that the grid suits a backbone of any width.
    grid = (3.0, 1.0, 0.3, 0.1, 0.03)

    def fit(self, rows: Indices) -> LinearHead:
        return super().fit(self.data.stratified_sample(rows, MAX_IMAGES))

    def solve(self, rows: Indices, grid: Sequence[float]) -> list[LinearHead]:
        data, labels = self.data, self.data.labels[rows]
        features = data.read(FEATURES, rows)
        weights = data.task.sample_weights(labels).astype(np.float32)
        # Ten times a probability is about the scale of a logit, which is where an ensemble's fit starts from.
        targets = 10 * data.task.targets(labels, data.classes)
        mean, std, intercept = weights @ features, mean_and_std(features)[1], weights @ targets
        # Weighted least squares, in place.
        roots = np.sqrt(weights * len(rows))[:, None]
        features -= mean
        features *= roots
        features /= std
        kernels = ridge_path(features, (targets - intercept) * roots, [l2 * len(mean) for l2 in grid])
        return [LinearHead.from_standardised(FEATURES, kernel, intercept, mean, std) for kernel in kernels]
