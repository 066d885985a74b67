"""The LDA head: linear discriminant analysis of the embedding, with a shrunk covariance.

All the classes share one covariance, so it needs fewer images of each than the linear probe does.
Cross-validating on 1,000 images of 20 classes takes 0.2 s, and 3.7 s with scikit-learn's estimator.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from nestling.analysis.arrays import Indices
from nestling.serving.outputs import EMBEDDING
from training.heads.linear import LinearHead, mean_and_std
from training.heads.trainer import ClosedFormTrainer

_MIN_VARIANCE = 1e-3


class ShrinkageLDA(ClosedFormTrainer):
    input_name = EMBEDDING
    # How far the covariance is shrunk towards a multiple of the identity. Less would magnify int8's noise.
    grid = (0.9, 0.6, 0.3)

    def solve(self, rows: Indices, grid: Sequence[float]) -> list[LinearHead]:
        data, labels = self.data, self.data.labels[rows]
        embeddings, one_hot = data.read(EMBEDDING, rows), data.task.targets(labels, data.classes)
        mean, std = mean_and_std(embeddings)
        features = (embeddings - mean) / std
        class_means = features.T @ one_hot / np.maximum(one_hot.sum(axis=0), 1)
        residuals = features - one_hot @ class_means.T
        residuals *= np.sqrt(data.task.sample_weights(labels), dtype=np.float32)[:, None]
        covariance = (residuals.T @ residuals).astype(np.float64)
        spherical = max(covariance.diagonal().mean(), _MIN_VARIANCE) * np.eye(len(covariance))
        heads = []
        for shrinkage in grid:
            shrunk = (1 - shrinkage) * covariance + shrinkage * spherical
            kernel = cho_solve(cho_factor(shrunk, overwrite_a=True), class_means)
            mahalanobis = (kernel * class_means).sum(axis=0)
            head = LinearHead.from_standardised(EMBEDDING, kernel, -mahalanobis / 2, mean, std)
            # To about the scale of a logit, which is where an ensemble's fit starts from.
            heads.append(head.scaled(10 / max(mahalanobis.mean(), 1)))
        return heads
