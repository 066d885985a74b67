"""Linear discriminant analysis: which class's mean the embedding is nearest, given how a class varies.

All the classes share one estimate of that variation, so it needs fewer images of each than the probe does.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from nestling.serving.images import Floats
from nestling.serving.outputs import EMBEDDING
from training.data.examples import standardisation
from training.heads.data import Data, Rows
from training.heads.ensemble import blend
from training.heads.linear import Part

# How far the variation is taken to be the same in every direction. Less would magnify int8's noise.
SHRINKAGES = (0.9, 0.6, 0.3)
_LEAST_VARIANCE = 1e-3


class Means:
    def __init__(self, data: Data) -> None:
        self._data, self._shrinkage = data, SHRINKAGES[0]

    def out_of_fold(self, rows: Rows) -> Floats:
        data = self._data
        answers = np.empty((len(SHRINKAGES), len(rows), data.classes), np.float32)
        for held in data.folds(rows):
            embeddings = data.read(EMBEDDING, rows[held])
            answers[:, held] = [part.logits(embeddings) for part in self._solve(rows[~held], SHRINKAGES)]
        best = int(np.argmin([blend([logits], data.labels[rows], data.task).loss for logits in answers]))
        self._shrinkage = SHRINKAGES[best]
        return np.asarray(answers[best])

    def fit(self, rows: Rows) -> Part:
        return self._solve(rows, [self._shrinkage])[0]

    def _solve(self, rows: Rows, shrinkages: Sequence[float]) -> list[Part]:
        data, labels = self._data, self._data.labels[rows]
        embeddings, members = data.read(EMBEDDING, rows), data.task.targets(labels, data.classes)
        centre, spread = standardisation(embeddings)
        features = (embeddings - centre) / spread
        means = features.T @ members / np.maximum(members.sum(axis=0), 1)
        strays = (features - members @ means.T) * np.sqrt(data.task.weights(labels), dtype=np.float32)[
            :, None
        ]
        variation = (strays.T @ strays).astype(np.float64)
        even = max(variation.diagonal().mean(), _LEAST_VARIANCE) * np.eye(len(variation))
        parts = []
        for shrinkage in shrinkages:
            system = (1 - shrinkage) * variation + shrinkage * even
            weights = cho_solve(cho_factor(system, overwrite_a=True), means)
            distances = (weights * means).sum(axis=0)
            kernel = weights / spread[:, None]
            part = Part(EMBEDDING, kernel, -distances / 2 - centre @ kernel)
            # To about the scale of a logit, which is where a blend starts from.
            parts.append(part.times(10 / max(distances.mean(), 1)))
        return parts
