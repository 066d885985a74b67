"""One class an image: a softmax, with every class counting alike. Labels are the classes' numbers."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, xlogy

from nestling.analysis.label_audit import suspect_classes
from nestling.core.dataset.splits import DatasetRow
from nestling.core.tasks import TaskName
from nestling.serving.images import Floats
from training.tasks.task import Labels, SplitScores, Tensor, TrainingTask


class SingleLabelTraining(TrainingTask):
    name: TaskName = "single-label"
    balanced = True
    activation = "softmax"
    keras_labels = np.int64
    suspect_labels = staticmethod(suspect_classes)

    def labels(self, rows: Iterable[DatasetRow], classes: int) -> Labels:
        return np.array([row.label for row in rows], np.int64)

    def strata(self, labels: Labels) -> Labels:
        return labels

    def classes_present(self, labels: Labels) -> set[int]:
        return set(labels.tolist())

    def targets(self, labels: Labels, classes: int, smoothing: float = 0) -> Floats:
        marks = labels[:, None] == np.arange(classes)
        return np.asarray(marks * (1 - smoothing) + smoothing / classes, np.float32)

    def cross_entropy(self, logits: Floats, targets: Floats) -> tuple[Floats, Floats]:
        logs = log_softmax(logits, axis=-1)
        return -(targets * logs).sum(axis=-1), np.exp(logs) - targets

    def background_class(self, labels: Labels) -> int:
        return int(np.bincount(labels).argmax())

    def sample_weights(self, labels: Labels) -> NDArray[np.float64]:
        """A weight for each example. They sum to 1, and every class present has the same share of that."""
        counts = np.bincount(labels)
        return np.asarray(1 / (counts[labels] * np.count_nonzero(counts)))

    def losses(self, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        import tensorflow as tf

        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        if smoothing:
            evenly = -tf.reduce_mean(tf.nn.log_softmax(logits), axis=1)
            losses += smoothing * (evenly - losses)
        return losses

    def minimum_loss(self, classes: int, smoothing: float) -> float:
        targets = np.full(classes, smoothing / classes)
        targets[0] += 1 - smoothing
        return float(-xlogy(targets, targets).sum())

    def correct(self, logits: Tensor, labels: Tensor) -> Tensor:
        import tensorflow as tf

        return tf.cast(tf.argmax(logits, axis=1) == labels, tf.float32)

    def score(self, logits: Floats, labels: Labels) -> SplitScores:
        weights = self.sample_weights(labels)
        losses = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
        correct = logits.argmax(axis=1) == labels
        return SplitScores(
            loss=np.average(losses, weights=weights),
            accuracy=correct.mean(),
            balanced_accuracy=np.average(correct, weights=weights),
        )

    def one_more_mistake(self, images: int, classes: int) -> float:
        return classes / (classes - 1) / (images + 2)

    def are_probabilities(self, outputs: Floats) -> bool:
        return bool((outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1))

    def thresholds(self, logits: Floats, labels: Labels) -> None:
        return None

    def logits(self, probabilities: Floats) -> Floats:
        return np.asarray(np.log(np.maximum(probabilities, np.finfo(np.float32).tiny)))


TASK = SingleLabelTraining()
