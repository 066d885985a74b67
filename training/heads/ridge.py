"""A linear head on the statistics of four blocks, whose earlier ones see texture and colour.

It is ridge regression, which has a closed form, since there are thousands of features and often fewer images.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from nestling.serving.images import Floats
from nestling.serving.outputs import FEATURES
from training.data.examples import standardisation
from training.heads.data import Data, Rows
from training.heads.ensemble import blend
from training.heads.linear import Part

# For each feature, so that they suit a backbone of any width.
STRENGTHS = (3.0, 1.0, 0.3, 0.1, 0.03)
# The features of this many take about a gigabyte.
MAX_IMAGES = 50_000


class Blocks:
    def __init__(self, data: Data) -> None:
        self._data, self._strength = data, STRENGTHS[0]

    def out_of_fold(self, rows: Rows) -> Floats:
        data = self._data
        answers = np.empty((len(STRENGTHS), len(rows), data.classes), np.float32)
        for held in data.folds(rows):
            features = data.read(FEATURES, rows[held])
            answers[:, held] = [part.logits(features) for part in self._solve(rows[~held], STRENGTHS)]
        best = int(np.argmin([blend([logits], data.labels[rows], data.task).loss for logits in answers]))
        self._strength = STRENGTHS[best]
        return np.asarray(answers[best])

    def fit(self, rows: Rows) -> Part:
        return self._solve(self._data.at_most(MAX_IMAGES, rows), [self._strength])[0]

    def _solve(self, rows: Rows, strengths: Sequence[float]) -> list[Part]:
        data, labels = self._data, self._data.labels[rows]
        features = data.read(FEATURES, rows)
        shares = data.task.weights(labels).astype(np.float32)
        # Ten times a share is about the scale of a logit, which is where a blend starts from.
        targets = 10 * data.task.targets(labels, data.classes)
        centre, spread, usual = shares @ features, standardisation(features)[1], shares @ targets
        roots = np.sqrt(shares * len(rows))[:, None]
        features -= centre
        features *= roots
        features /= spread
        targets = (targets - usual) * roots
        # The same solution either way, from the smaller of the two systems.
        wide = features.shape[1] > len(rows)
        gram = (features @ features.T if wide else features.T @ features).astype(np.float64)
        right, parts = targets if wide else features.T @ targets, []
        for strength in strengths:
            system = gram + strength * features.shape[1] * np.eye(len(gram))
            solved = cho_solve(cho_factor(system, overwrite_a=True), right).astype(np.float32)
            kernel = (features.T @ solved if wide else solved) / spread[:, None]
            parts.append(Part(FEATURES, kernel, usual - centre @ kernel))
        return parts
