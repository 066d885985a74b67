"""One class an image: a softmax, with every class counting alike. Labels are the classes' numbers."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, xlogy

from nestling.core.dataset.splits import DatasetRow
from nestling.core.tasks.single_label import metrics
from nestling.core.tasks.single_label.metrics import Comparison, Evaluation, Prediction
from nestling.serving.images import Floats
from training.tasks.task import TEMPERATURES, Answered, Labels, Scores, Tensor, TrainingTask


class SingleLabelTraining(TrainingTask[Prediction]):
    name = Evaluation.task
    balanced = True

    def labels(self, rows: Iterable[DatasetRow], classes: int) -> Labels:
        return np.array([row.label for row in rows], np.int64)

    def strata(self, labels: Labels) -> Labels:
        return labels

    def taught(self, labels: Labels) -> set[int]:
        return set(labels.tolist())

    def targets(self, labels: Labels, classes: int, smoothing: float = 0) -> Floats:
        marks = labels[:, None] == np.arange(classes)
        return np.asarray(marks * (1 - smoothing) + smoothing / classes, np.float32)

    def cross_entropy(self, logits: Floats, targets: Floats) -> tuple[Floats, Floats]:
        logs = log_softmax(logits, axis=-1)
        return -(targets * logs).sum(axis=-1), np.exp(logs) - targets

    def background(self, labels: Labels) -> int:
        return int(np.bincount(labels).argmax())

    def weights(self, labels: Labels) -> NDArray[np.float64]:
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

    def least_loss(self, classes: int, smoothing: float) -> float:
        targets = np.full(classes, smoothing / classes)
        targets[0] += 1 - smoothing
        return float(-xlogy(targets, targets).sum())

    def right(self, logits: Tensor, labels: Tensor) -> Tensor:
        import tensorflow as tf

        return tf.cast(tf.argmax(logits, axis=1) == labels, tf.float32)

    def score(self, logits: Floats, labels: Labels) -> Scores:
        weights = self.weights(labels)
        losses = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
        right = logits.argmax(axis=1) == labels
        return Scores(
            loss=np.average(losses, weights=weights),
            accuracy=right.mean(),
            balanced_accuracy=np.average(right, weights=weights),
        )

    def fit_temperature(self, logits: Floats, labels: Labels) -> float:
        """The temperature with the least cross-entropy.

        The targets allow for one more mistake than was seen (Laplace's rule), so that n images that are all
        right earn a confidence of about (n + 1) / (n + 2), not certainty.
        """
        count, classes = logits.shape
        doubt = 1 / (count + 2)
        targets = np.full(logits.shape, doubt / (classes - 1))
        targets[np.arange(count), labels] = 1 - doubt
        wide = logits.astype(np.float64)

        def loss(log_temperature: float) -> float:
            return float(-(targets * log_softmax(wide / math.exp(log_temperature), axis=1)).sum())

        return math.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES), method="bounded").x)

    def thresholds(self, logits: Floats, labels: Labels) -> None:
        return None

    def logits(self, probabilities: Floats) -> Floats:
        return np.asarray(np.log(np.maximum(probabilities, np.finfo(np.float32).tiny)))

    def predictions(
        self, rows: Sequence[DatasetRow], classes: list[str], given: Answered
    ) -> list[Prediction]:
        answers = given.answers
        return [
            Prediction(
                uri=row.uri,
                label=classes[row.numbers[0]],
                predicted=given.classes[label],
                confidence=confidence,
                unknown=bool(unknown),
                pixels=row.pixels,
                thumbnail=row.thumbnail,
                family=row.family,
            )
            for row, label, confidence, unknown in zip(
                rows, answers.labels, answers.confidences, answers.unknown, strict=True
            )
        ]

    def compare(
        self, predictions: Sequence[Prediction], given: Answered, other: Answered, version: int, size: int
    ) -> Comparison:
        for prediction, label in zip(predictions, other.answers.labels, strict=True):
            prediction.live_predicted = other.classes[label]
        return metrics.compare(predictions, version=version, live_classes=other.classes, live_size=size)

    def evaluation(self, predictions: Sequence[Prediction], given: Answered, **common: Any) -> Evaluation:
        scores = metrics.score([(p.label, p.predicted) for p in predictions], [p.family for p in predictions])
        return Evaluation(multiclass_classification_metrics=scores, **common)


TASK = SingleLabelTraining()
