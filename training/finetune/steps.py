"""One step of fine-tuning, on every replica at once. Keras 3's `fit` does not work across hosts."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from nestling.core.settings.training import Training
from nestling.serving.images import Floats
from training.backbones.network import Tensor
from training.finetune.batches import Batches
from training.finetune.network import Network

# The head already fits the training images, so with hard targets few of them would give any gradient.
SMOOTHING = 0.1
WEIGHT_DECAY = 0.05
WARMUP_SHARE = 0.1
_LOSS_SCALE = 2.0**12


class Step(NamedTuple):
    """Totals over the whole batch, which are the same on every host."""

    loss: float
    right: float
    weighted_right: float
    leaving: float
    """Above 0 if any host has been told to stop."""
    norms: Floats
    """Each part's gradient norm. With several replicas it is the sum of theirs, which is an upper bound."""


class Stepper:
    """With `half_precision` the loss is scaled up, so that small gradients survive float16."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        network: Network,
        settings: Training,
        batches: Batches,
        half_precision: bool,
    ) -> None:
        self._strategy, self._network, self._batch_size = strategy, network, batches.size
        self._task = batches.images.task
        total = settings.epochs * batches.count
        warmup = math.ceil(WARMUP_SHARE * total)
        schedule = keras.optimizers.schedules.CosineDecay(
            settings.learning_rate / warmup,
            max(total - warmup, 1),
            warmup_target=settings.learning_rate,
            warmup_steps=warmup,
        )
        with strategy.scope():
            self.optimizer = keras.optimizers.AdamW(schedule, weight_decay=WEIGHT_DECAY)
            self.optimizer.exclude_from_weight_decay([v for v in network.tuned() if len(v.shape) < 2])
            self.optimizer.build(network.tuned())
        self.loss_scale = _LOSS_SCALE if half_precision else 1.0
        self.gradients: dict[str, list[Tensor]] = {}
        """One replica's, at the last step."""
        self._train = tf.function(self._train_everywhere, autograph=False)
        self._predict = tf.function(self._predict_everywhere, autograph=False)

    def train(self, batch: Any, leaving: bool) -> Step:
        totals, self.gradients = self._train(batch, tf.constant(self.loss_scale), tf.constant(float(leaving)))
        values = totals.numpy()
        loss, right, weighted_right, left = values[:4].tolist()
        norms = values[4:]
        if self.loss_scale > 1 and not np.isfinite(norms).all():
            # The scale overflowed, which says nothing of the gradient itself.
            self.loss_scale, norms = self.loss_scale / 2, np.zeros_like(norms)
        return Step(loss, right, weighted_right, left, norms)

    def predict(self, batches: Batches) -> Floats:
        """The logits of every image, on every host."""
        stream = batches.in_order()
        logits = [self._predict(next(stream)).numpy() for _ in range(batches.count)]
        return batches.without_fillers(np.concatenate(logits))

    def _predict_everywhere(self, batch: Any) -> Tensor:
        return self._strategy.gather(self._strategy.run(lambda images: self._network(images), batch), axis=0)

    def _train_everywhere(self, batch: Any, scale: Tensor, leaving: Tensor) -> tuple[Tensor, Any]:
        totals, gradients = self._strategy.run(self._train_replica, (batch, scale, leaving))
        return self._strategy.reduce("SUM", totals, axis=None), self._strategy.experimental_local_results(
            gradients
        )[0]

    def _train_replica(self, batch: Any, scale: Tensor, leaving: Tensor) -> tuple[Tensor, Any]:
        images, labels, weights, dropout = batch
        parts = {name: [v.value for v in variables] for name, variables in self._network.parts().items()}
        # Only the thawed variables are watched, so the frozen blocks have no backward pass.
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(parts)
            logits = self._network(images, dropout=dropout)
            # Less its floor, so that a perfect fit scores 0.
            floor = self._task.least_loss(logits.shape[1], SMOOTHING)
            loss = tf.reduce_sum((self._task.losses(logits, labels, SMOOTHING) - floor) * weights)
            scaled = loss * scale / self._batch_size
        gradients = tf.nest.map_structure(lambda gradient: gradient / scale, tape.gradient(scaled, parts))
        norms = tf.stack([tf.linalg.global_norm(gradients[name]) for name in parts])

        # A gradient that is not finite on any replica must not reach the weights.
        finite = tf.math.is_finite(
            tf.distribute.get_replica_context().all_reduce("SUM", tf.reduce_sum(norms))
        )
        safe = [tf.where(finite, gradient, 0.0) for name in parts for gradient in gradients[name]]
        self.optimizer.apply(safe, self._network.tuned())

        right = self._task.right(logits, labels)
        sums = [loss, tf.reduce_sum(right * tf.sign(weights)), tf.reduce_sum(right * weights), leaving]
        return tf.concat([tf.stack(sums), norms], axis=0), gradients
