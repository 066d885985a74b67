"""The simplest head: logistic regression on the embedding."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from nestling.serving.images import Floats
from nestling.serving.outputs import EMBEDDING
from training.data.examples import standardisation
from training.fit.metrics import Trial
from training.heads.data import Data, Rows
from training.heads.ensemble import blend
from training.heads.linear import Part
from training.heads.strengths import best_of, try_regularisations

if TYPE_CHECKING:
    from training.fit.cluster import Cluster

# Close enough to the minimum to compare by. The head that is kept is fitted all the way.
_ROUGHLY = {"maxiter": 60, "maxcor": 5, "ftol": 1e-4}


class Probe:
    """With `l2`, no other strength is tried."""

    def __init__(self, data: Data, l2: float | None, smoothing: float, cluster: "Cluster | None") -> None:
        self.l2, self.trials = l2, list[Trial]()
        self._data, self._smoothing, self._cluster = data, smoothing, cluster

    def out_of_fold(self, rows: Rows) -> Floats:
        data, labels = self._data, self._data.labels[rows]
        embeddings, folds = data.read(EMBEDDING, rows), np.array(data.folds(rows))
        centre, spread = standardisation(embeddings)
        features = np.c_[(embeddings - centre) / spread, np.ones(len(rows), np.float32)]
        targets, shares = data.task.targets(labels, data.classes, self._smoothing), data.shares(rows, ~folds)
        # Every fold's head is fitted at once, and each strength goes on from the last one's.
        parameters = np.zeros((features.shape[1], len(folds), data.classes))
        answers: dict[float, Floats] = {}

        def objective(flat: NDArray[np.float64], l2: float) -> tuple[float, NDArray[np.float64]]:
            matrix = flat.reshape(parameters.shape).astype(np.float32)
            losses, slopes = data.task.cross_entropy(np.tensordot(features, matrix, 1), targets[:, None])
            gradient = np.tensordot(features, slopes * shares[..., None], (0, 0))
            gradient[:-1] += l2 * matrix[:-1]
            loss = (losses * shares).sum(dtype=float) + l2 / 2 * np.square(matrix[:-1]).sum(dtype=float)
            return float(loss), gradient.ravel().astype(float)

        def answer(l2: float) -> Floats:
            best = minimize(objective, parameters.ravel(), (l2,), "L-BFGS-B", jac=True, options=_ROUGHLY).x
            parameters[:] = best.reshape(parameters.shape)
            logits = np.tensordot(features, parameters.astype(np.float32), 1)
            answers[l2] = logits[np.arange(len(rows)), folds.argmax(axis=0)]
            return answers[l2]

        if self.l2 is not None:
            return answer(self.l2)
        self.trials = try_regularisations(
            lambda l2: data.task.score(blend([answer(l2)], labels, data.task).logits, labels)
        )
        self.l2 = best_of(self.trials).l2
        return answers[self.l2]

    def fit(self, rows: Rows) -> Part:
        # Choosing a pass fits no head, and so is spared the seconds that TensorFlow takes to import.
        from training.heads.trainer import HeadTrainer

        assert self.l2 is not None
        trainer = HeadTrainer(self._data.examples(rows), self._data.classes, self._smoothing, self._cluster)
        head = trainer.fit(self.l2)
        return Part(EMBEDDING, head.kernel, head.bias)
