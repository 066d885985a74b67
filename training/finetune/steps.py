"""The network that is fine-tuned, and its training step on every replica at once.

Keras 3's `fit` does not work across hosts.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from nestling.core.settings.training import TrainingSettings
from nestling.serving.images import Floats
from nestling.serving.outputs import EMBEDDING, PATCHES
from training.backbones.network import Backbone, Pretrained, Tensor
from training.finetune.batches import Batches
from training.finetune.teacher import ANSWER_SHARE, DistillationLoss, Lesson
from training.heads.linear import LinearHead

# The head already fits the training images, so with hard targets few of them would give any gradient.
SMOOTHING = 0.1
WEIGHT_DECAY = 0.05
WARMUP_SHARE = 0.1
_LOSS_SCALE = 2.0**12


class TunableClassifier(Pretrained):
    """A backbone with its last blocks unfrozen, under the head that was trained on its embedding.

    That head works on standardised embeddings, so that one learning rate suits it and the backbone.
    The `others` add their logits. Their weights stay fixed, and the backbone learns under them.
    """

    def __init__(
        self,
        backbone: Backbone,
        blocks: int,
        head: LinearHead,
        mean: Floats,
        std: Floats,
        others: Sequence[LinearHead] = (),
        distillation: DistillationLoss | None = None,
    ) -> None:
        super().__init__()
        self._others = tuple(others)
        self.backbone, self.distillation = backbone, distillation
        self._mean, self._std = mean, std
        self.kernel = self.variable(head.kernel * std[:, None])
        self.bias = self.variable(head.bias + mean @ head.kernel)
        self._unfrozen = backbone.unfreeze(blocks)

    def by_layer(self) -> dict[str, list[Tensor]]:
        """The variables that training changes, from the input to the output."""
        layers = {name: layer.trainable_weights for name, layer in self._unfrozen}
        head = [self.kernel, self.bias, *(self.distillation.weights if self.distillation else ())]
        return {name: found for name, found in layers.items() if found} | {"head": head}

    def tuned(self) -> list[Tensor]:
        return [variable for variables in self.by_layer().values() for variable in variables]

    def call(self, images: Tensor) -> Tensor:
        return self.logits(self.backbone.forward_features(images))

    def logits(self, outputs: dict[str, Tensor], dropout: Tensor = 1.0) -> Tensor:
        """Of shape (batch, classes), from the backbone's outputs. `dropout` multiplies the embedding."""
        features = (outputs[EMBEDDING] - self._mean) / self._std
        logits = ops.matmul(features * dropout, self.kernel) + self.bias
        for head in self._others:
            scores = ops.matmul(outputs[head.input_name], head.kernel)
            if head.input_name == PATCHES:
                scores = head.scale * (ops.logsumexp(scores, axis=1) - math.log(scores.shape[1]))
            logits += scores + head.bias
        return logits

    def snapshot(self) -> list[Floats]:
        return [variable.numpy() for variable in self.tuned()]

    def restore(self, values: list[Floats]) -> None:
        for variable, value in zip(self.tuned(), values, strict=True):
            variable.assign(value)

    def head(self) -> LinearHead:
        return LinearHead.from_standardised(
            EMBEDDING, self.kernel.numpy(), self.bias.numpy(), self._mean, self._std
        )


class StepTotals(NamedTuple):
    """Totals over the whole batch, which are the same on every host."""

    loss: float
    correct: float
    weighted_correct: float
    labelled: float
    weight: float
    """The number of images that have a label, and the sum of their weights."""
    stopping: float
    """Above 0 if any host has been told to stop."""
    norms: Floats
    """Each layer's gradient norm. With several replicas it is the sum of theirs, which is an upper bound."""


class DistributedTrainer:
    """With `half_precision` the loss is scaled up, so that small gradients survive float16."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        network: TunableClassifier,
        settings: TrainingSettings,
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

    def train(self, batch: Any, stopping: bool, heed: float = 0) -> StepTotals:
        """`heed` is the weight of the teacher, if the batch has its lessons."""
        scalars = [tf.constant(float(value)) for value in (self.loss_scale, stopping, heed)]
        totals, self.gradients = self._train(batch, *scalars)
        sums, norms = np.split(totals.numpy(), [len(StepTotals._fields) - 1])
        if self.loss_scale > 1 and not np.isfinite(norms).all():
            # The scale overflowed, which says nothing of the gradient itself.
            self.loss_scale, norms = self.loss_scale / 2, np.zeros_like(norms)
        return StepTotals._make([*sums.tolist(), norms])

    def predict(self, batches: Batches) -> Floats:
        """The logits of every image, on every host."""
        stream = batches.in_order()
        logits = [self._predict(next(stream)).numpy() for _ in range(batches.count)]
        return batches.without_padding(np.concatenate(logits))

    def _predict_everywhere(self, batch: Any) -> Tensor:
        return self._strategy.gather(self._strategy.run(lambda images: self._network(images), batch), axis=0)

    def _train_everywhere(self, batch: Any, *scalars: Tensor) -> tuple[Tensor, Any]:
        totals, gradients = self._strategy.run(self._train_replica, (batch, *scalars))
        first_replicas = self._strategy.experimental_local_results(gradients)[0]
        return self._strategy.reduce("SUM", totals, axis=None), first_replicas

    def _train_replica(self, batch: Any, scale: Tensor, stopping: Tensor, heed: Tensor) -> tuple[Tensor, Any]:
        images, labels, weights, dropout, *taught = batch
        by_layer = {
            name: [v.value for v in variables] for name, variables in self._network.by_layer().items()
        }
        # Only the unfrozen variables are watched, so the frozen blocks have no backward pass.
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(by_layer)
            outputs = self._network.backbone.forward_features(images)
            logits = self._network.logits(outputs, dropout)
            # Less its floor, so that a perfect fit scores 0.
            floor = self._task.minimum_loss(logits.shape[1], SMOOTHING)
            losses = (self._task.losses(logits, labels, SMOOTHING) - floor) * weights
            loss = total = tf.reduce_sum(losses)
            if distillation := self._network.distillation:
                real, lesson = taught[0], Lesson(*taught[1:])
                copied = distillation(logits, outputs, lesson, tf.where(weights > 0, weights, 1.0)) * real
                total += heed * tf.reduce_sum(copied - ANSWER_SHARE * lesson.has_logits * losses)
                # A student ends as sure as its teacher, or as the smoothed labels. Either is a good fit.
                loss = tf.minimum(loss, tf.reduce_sum(self._task.losses(logits, labels, 0) * weights))
            scaled = total * scale / self._batch_size
        gradients = tf.nest.map_structure(lambda gradient: gradient / scale, tape.gradient(scaled, by_layer))
        norms = tf.stack([tf.linalg.global_norm(gradients[name]) for name in by_layer])

        # A gradient that is not finite on any replica must not reach the weights.
        finite = tf.math.is_finite(
            tf.distribute.get_replica_context().all_reduce("SUM", tf.reduce_sum(norms))
        )
        safe = [tf.where(finite, gradient, 0.0) for name in by_layer for gradient in gradients[name]]
        self.optimizer.apply(safe, self._network.tuned())

        correct, labelled = self._task.correct(logits, labels), tf.sign(weights)
        counts = tf.reduce_sum([correct * labelled, correct * weights, labelled, weights], axis=1)
        return tf.concat([[loss], counts, [stopping], norms], axis=0), gradients
