"""Trains the linear probe in TensorFlow, with its L2 strength chosen on the validation split.

The loss is convex, so L-BFGS on the whole split reaches its one minimum in tens of passes, with no learning
rate to choose and no dependence on a seed. An epoch is one of its steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from nestling.serving.images import Floats
from training.data.examples import Examples, standardisation
from training.fit.cluster import Cluster
from training.fit.metrics import Epoch, History, Scores, Trial
from training.heads.strengths import REGULARISATIONS as REGULARISATIONS
from training.heads.strengths import best_of, try_regularisations
from training.tasks.task import TrainingTask

MAX_EPOCHS = 300
_CHUNK = 8192

Parameters = NDArray[np.float64]


@dataclass(frozen=True)
class Head:
    """Takes embeddings as the backbone gives them: the standardisation is folded in."""

    kernel: Floats
    bias: Floats

    def logits(self, embeddings: Floats) -> Floats:
        return np.asarray(embeddings @ self.kernel + self.bias)


class HeadTrainer:
    """Each `fit` goes on from where the last one ended, until `reset`.

    A host holds only its share of the examples. All get the same sums, and so take the same steps.
    """

    def __init__(
        self, train: Examples, classes: int, smoothing: float = 0, cluster: Cluster | None = None
    ) -> None:
        self._cluster = cluster or Cluster()
        self._mean, self._spread = standardisation(train.embeddings)
        embeddings, labels, weights = (
            values[self._cluster.share]
            for values in (
                train.embeddings,
                train.labels,
                train.task.weights(train.labels).astype(np.float32),
            )
        )
        # All the logits at once would take gigabytes, with a thousand classes.
        self._chunks = [
            tuple(map(tf.constant, ((embeddings[at] - self._mean) / self._spread, labels[at], weights[at])))
            for at in (slice(start, start + _CHUNK) for start in range(0, max(len(labels), 1), _CHUNK))
        ]
        layer = keras.layers.Dense(classes, kernel_initializer="zeros")
        layer.build(embeddings.shape)
        # The kernel's rows, then the bias as one more row.
        self._shape = (embeddings.shape[1] + 1, classes)
        self._loss_and_gradient = tf.function(_differentiation(layer, train.task, smoothing), autograph=False)
        self.reset()

    def reset(self) -> None:
        self._parameters: Parameters = np.zeros(self._shape).ravel()

    def fit(self, l2: float, on_epoch: Callable[[Head], None] | None = None) -> Head:
        """Minimises the weighted cross-entropy plus `l2` / 2 times the kernel's squared norm."""
        strength = tf.constant(l2 / self._cluster.size / len(self._chunks), tf.float32)

        def objective(parameters: Parameters) -> tuple[float, Parameters]:
            matrix = tf.constant(parameters.reshape(self._shape).astype(np.float32))
            parts = (self._loss_and_gradient(matrix, strength, *chunk) for chunk in self._chunks)
            own = np.zeros(parameters.size + 1)
            for loss, gradient in parts:
                own += np.append(gradient, loss)
            sums = self._cluster.total(own)
            return float(sums[-1]), sums[:-1]

        result = minimize(
            objective,
            self._parameters,
            jac=True,
            method="L-BFGS-B",
            callback=(lambda parameters: on_epoch(self._head(parameters))) if on_epoch else None,
            options={"maxiter": MAX_EPOCHS, "gtol": 1e-4, "ftol": 1e-7},
        )
        self._parameters = result.x
        return self._head(result.x)

    def _head(self, parameters: Parameters) -> Head:
        matrix = parameters.reshape(self._shape)
        kernel = matrix[:-1] / self._spread[:, None]
        return Head(kernel.astype(np.float32), (matrix[-1] - self._mean @ kernel).astype(np.float32))


def _differentiation(layer: keras.Layer, task: TrainingTask[Any], smoothing: float) -> Callable[..., Any]:
    """No method, since TensorFlow would then keep the trainer, and its copy of the embeddings, alive."""

    def differentiate(
        matrix: tf.Tensor, l2: tf.Tensor, features: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(matrix)
            kernel, bias = matrix[:-1], matrix[-1]
            logits, _ = layer.stateless_call([kernel, bias], [], features)
            losses = task.losses(logits, labels, smoothing)
            loss = tf.reduce_sum(losses * weights) + l2 * tf.nn.l2_loss(kernel)
        return loss, tape.gradient(loss, matrix)

    return differentiate


# The curves are drawn from this many rows of a split. Those lie in the order of their hashes, so at random.
CURVE_ROWS = 20_000


# Between TensorFlow's steps, idle BLAS threads would spin on the cores that it needs.
@threadpool_limits.wrap(limits=1, user_api="blas")
def train_head(
    train: Examples,
    validation: Examples,
    classes: int,
    l2: float | None,
    smoothing: float = 0,
    cluster: Cluster | None = None,
) -> tuple[Head, History]:
    """With `l2`, nothing else is tried."""
    trainer = HeadTrainer(train, classes, smoothing, cluster)
    trials = []
    if l2 is None:
        trials = try_regularisations(
            lambda l2: validation.task.score(trainer.fit(l2).logits(validation.embeddings), validation.labels)
        )
        l2 = best_of(trials).l2

    epochs: list[Epoch] = []

    def glance(head: Head, split: Examples) -> Scores:
        return split.task.score(head.logits(split.embeddings[:CURVE_ROWS]), split.labels[:CURVE_ROWS])

    def record(head: Head) -> None:
        epochs.append(
            Epoch(epoch=len(epochs) + 1, train=glance(head, train), validation=glance(head, validation))
        )

    # From the start again, so that naming this l2 later gives this very head.
    trainer.reset()
    head = trainer.fit(l2, record)
    logits = head.logits(validation.embeddings)
    trials = trials or [Trial(l2=l2, validation=validation.task.score(logits, validation.labels))]
    temperature, scores = validation.task.calibrate(logits, validation.labels)
    return head, History(l2=l2, temperature=temperature, validation=scores, epochs=epochs, trials=trials)
