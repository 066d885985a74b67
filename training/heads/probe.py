"""The linear probe: logistic regression on the embedding, with a search for its L2 penalty.

The loss is convex, so L-BFGS on all the images reaches its one minimum in tens of steps, with no learning
rate to choose and no dependence on a seed. An epoch is one of its steps.
scikit-learn's has no label smoothing, cannot span hosts, and takes 2.5 times as long to cross-validate.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from nestling.analysis.arrays import Floats, Indices, Mask
from nestling.serving.outputs import EMBEDDING
from training.cluster import Cluster
from training.diagnostics.history import Epoch, L2Trial, TrainingHistory
from training.heads.data import FeatureSet
from training.heads.ensemble import fit_ensemble
from training.heads.linear import LinearHead, mean_and_std
from training.tasks.task import Labels, SplitScores, Tensor, TrainingTask

# From strong to weak, so that each fit is a good start for the next.
L2_GRID = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)
# The curves are drawn from this many rows of a split. Those lie in the order of their hashes, so at random.
CURVE_ROWS = 20_000
_PATIENCE = 2
# All the logits at once would take gigabytes, with a thousand classes.
_CHUNK = 8192
_CONVERGED = {"maxiter": 300, "gtol": 1e-4, "ftol": 1e-7}
# Close enough to the minimum to compare by.
_ROUGH = {"maxiter": 60, "maxcor": 5, "ftol": 1e-4}

Doubles = NDArray[np.float64]


class LogisticRegression:
    """Weighted logistic regression by L-BFGS. Each `fit` starts where the last one ended.

    Given a `cluster`, TensorFlow computes the gradient, on every host's share of the rows. All hosts get the
    same sums, and so take the same steps. Without one NumPy does, for every mask in `trained_on` at once.
    """

    def __init__(
        self,
        data: FeatureSet,
        rows: Indices,
        smoothing: float = 0,
        cluster: Cluster | None = None,
        trained_on: Mask | None = None,
    ) -> None:
        embeddings, labels = data.read(EMBEDDING, rows), data.labels[rows]
        weights = data.sample_weights(
            rows, np.ones((1, len(rows)), bool) if trained_on is None else trained_on
        )
        self._cluster, (self._mean, self._std) = cluster, mean_and_std(embeddings)
        convert: Callable[[Any], Any] = np.asarray
        self._loss_and_gradient = partial(_in_numpy, data.task, smoothing)
        if cluster:
            # Choosing a backbone needs no cluster, and so is spared the seconds that this import takes.
            import tensorflow as tf

            convert = tf.constant
            self._loss_and_gradient = tf.function(
                partial(_in_tensorflow, data.task, smoothing), autograph=False
            )
            share = cluster.share
            embeddings, labels, weights = embeddings[share], labels[share], weights[share]
        self._chunks = [
            tuple(map(convert, ((embeddings[at] - self._mean) / self._std, labels[at], weights[at])))
            for at in (slice(start, start + _CHUNK) for start in range(0, max(len(labels), 1), _CHUNK))
        ]
        # The kernel's rows, then the bias as one more row.
        self.parameters = np.zeros((embeddings.shape[1] + 1, weights.shape[1], data.classes))

    def fit(
        self, l2: float, rough: bool = False, on_step: Callable[[LinearHead], None] | None = None
    ) -> list[LinearHead]:
        """Minimises each model's weighted cross-entropy plus `l2` / 2 times its kernel's squared norm."""
        self.parameters = minimize(
            partial(self._objective, l2),
            self.parameters.ravel(),
            jac=True,
            method="L-BFGS-B",
            callback=(lambda flat: on_step(self._heads(flat)[0])) if on_step else None,
            options=_ROUGH if rough else _CONVERGED,
        ).x.reshape(self.parameters.shape)
        return self._heads(self.parameters)

    def _objective(self, l2: float, flat: Doubles) -> tuple[float, Doubles]:
        parameters, sums = flat.reshape(self.parameters.shape).astype(np.float32), np.zeros(flat.size + 1)
        for chunk in self._chunks:
            loss, gradient = self._loss_and_gradient(parameters, *chunk)
            sums += np.append(gradient, loss)
        sums = self._cluster.total(sums) if self._cluster else sums
        kernel = flat[: -parameters[-1].size]
        sums[: len(kernel)] += l2 * kernel
        return float(sums[-1] + l2 / 2 * np.square(kernel).sum()), sums[:-1]

    def _heads(self, flat: Doubles) -> list[LinearHead]:
        models = np.moveaxis(flat.reshape(self.parameters.shape), 1, 0)
        return [LinearHead.from_standardised(EMBEDDING, m[:-1], m[-1], self._mean, self._std) for m in models]


def _in_numpy(
    task: TrainingTask, smoothing: float, parameters: Floats, x: Floats, labels: Labels, weights: Floats
) -> tuple[Any, Any]:
    """The loss and its gradient. `parameters` has shape (width + 1, models, classes)."""
    targets = task.targets(labels, parameters.shape[-1], smoothing)
    losses, by_logit = task.cross_entropy(
        np.tensordot(x, parameters[:-1], 1) + parameters[-1], targets[:, None]
    )
    by_logit *= weights[..., None]
    gradient = np.r_[np.tensordot(x, by_logit, (0, 0)), by_logit.sum(axis=0, keepdims=True)]
    return (losses * weights).sum(dtype=np.float64), gradient


def _in_tensorflow(
    task: TrainingTask, smoothing: float, parameters: Tensor, x: Tensor, labels: Tensor, weights: Tensor
) -> tuple[Any, Any]:
    """The same for one model."""
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(parameters)
        logits = x @ parameters[:-1, 0] + parameters[-1]
        loss = tf.reduce_sum(task.losses(logits, labels, smoothing) * weights[:, 0])
    return loss, tape.gradient(loss, parameters)


class LinearProbe:
    """With `l2`, no other penalty is tried."""

    def __init__(
        self,
        data: FeatureSet,
        l2: float | None = None,
        smoothing: float = 0,
        cluster: Cluster | None = None,
    ) -> None:
        self.l2, self.trials = l2, list[L2Trial]()
        self._data, self._smoothing, self._cluster = data, smoothing, cluster

    @property
    def strength(self) -> float | None:
        return self.l2

    def out_of_fold(self, rows: Indices) -> Floats:
        data, labels, folds = self._data, self._data.labels[rows], self._data.folds(rows)
        regression = LogisticRegression(data, rows, self._smoothing, trained_on=~folds)
        embeddings, logits = data.read(EMBEDDING, rows), dict[float, Floats]()

        def predict(l2: float) -> Floats:
            logits[l2] = np.empty((len(rows), data.classes), np.float32)
            for held, head in zip(folds, regression.fit(l2, rough=True), strict=True):
                logits[l2][held] = head.logits(embeddings[held])
            return logits[l2]

        if self.l2 is not None:
            return predict(self.l2)
        return logits[
            self._search(
                lambda l2: data.task.score(fit_ensemble([predict(l2)], labels, data.task).logits, labels)
            )
        ]

    def fit(self, rows: Indices) -> LinearHead:
        assert self.l2 is not None
        return LogisticRegression(self._data, rows, self._smoothing, self._cluster).fit(self.l2)[0]

    # Between TensorFlow's steps, idle BLAS threads would spin on the cores that it needs.
    @threadpool_limits.wrap(limits=1, user_api="blas")
    def learning_curves(self) -> TrainingHistory:
        """Fits the train split and scores each step. If `l2` is None, the validation split chooses it."""
        data, task, epochs = self._data, self._data.task, list[Epoch]()
        # These fits only draw the curves, and on one host TensorFlow earns its import only on a large split.
        cluster = self._cluster
        shared = cluster if cluster and (cluster.size > 1 or len(data.train) > CURVE_ROWS) else None
        regression = LogisticRegression(data, data.train, self._smoothing, shared)
        labels = np.split(data.labels, [len(data.train)])
        train, validation = zip(data.vectors[EMBEDDING], labels, strict=True)

        def score(head: LinearHead, split: tuple[Floats, Labels], rows: int | None = None) -> SplitScores:
            return task.score(head.logits(split[0][:rows]), split[1][:rows])

        def record(head: LinearHead) -> None:
            on_train, on_validation = (score(head, split, CURVE_ROWS) for split in (train, validation))
            epochs.append(Epoch(epoch=len(epochs) + 1, train=on_train, validation=on_validation))

        l2 = self._search(lambda l2: score(regression.fit(l2)[0], validation)) if self.l2 is None else self.l2
        # From the start again, so that naming this l2 later gives this very head.
        regression.parameters[:] = 0
        (head,) = regression.fit(l2, on_step=record)
        trials = self.trials or [L2Trial(l2=l2, validation=score(head, validation))]
        temperature, scores = task.calibrate(head.logits(validation[0]), validation[1])
        return TrainingHistory(
            l2=l2, temperature=temperature, validation=scores, epochs=epochs, trials=trials
        )

    def _search(self, held_out_scores: Callable[[float], SplitScores]) -> float:
        """Sets `l2` by loss, as accuracy on a few hundred images moves in steps too coarse to choose by."""
        self.trials = []
        for l2 in L2_GRID:
            scores = held_out_scores(l2)
            self.trials.append(L2Trial(l2=l2, validation=scores))
            print(f"tried l2={l2:g}: loss {scores.loss:.4f} on held-out images", flush=True)
            best = min(self.trials, key=lambda trial: trial.validation.loss)
            if best not in self.trials[-_PATIENCE:]:
                break
        self.l2 = best.l2
        return best.l2
