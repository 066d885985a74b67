"""Any number of tags: a sigmoid and a threshold for each. Labels are 0s and 1s, a column for each tag."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, xlogy

from nestling.analysis.label_audit import suspect_tags
from nestling.core.dataset.splits import DatasetRow
from nestling.serving.images import Floats
from training.tasks.multi_label.ranking import average_precision, best_threshold
from training.tasks.task import Labels, SplitScores, Tensor, TrainingTask


class MultiLabelTraining(TrainingTask):
    name = "multi-label"
    balanced = False
    activation = "sigmoid"
    keras_labels = np.float32
    suspect_labels = staticmethod(suspect_tags)

    def labels(self, rows: Iterable[DatasetRow], classes: int) -> Labels:
        tags = [row.tags or [] for row in rows]
        labels = np.zeros((len(tags), classes), np.int8)
        for row, columns in enumerate(tags):
            labels[row, columns] = 1
        return labels

    def strata(self, labels: Labels) -> Labels:
        """Each image's rarest tag. Images with no tag have a number of their own."""
        strata = np.full(len(labels), labels.shape[1])
        for tag in np.argsort(-labels.sum(axis=0), kind="stable"):
            strata[labels[:, tag] > 0] = tag
        return strata

    def classes_present(self, labels: Labels) -> set[int]:
        return set(np.flatnonzero(labels.any(axis=0)).tolist())

    def targets(self, labels: Labels, classes: int, smoothing: float = 0) -> Floats:
        return (labels * (1 - smoothing) + smoothing / 2).astype(np.float32)

    def cross_entropy(self, logits: Floats, targets: Floats) -> tuple[Floats, Floats]:
        return (np.logaddexp(0, logits) - logits * targets).sum(axis=-1), expit(logits) - targets

    def background_class(self, labels: Labels) -> None:
        return None

    def sample_weights(self, labels: Labels) -> NDArray[np.float64]:
        """All alike, so that probabilities mean what they say. A rare tag is served by its threshold."""
        return np.full(len(labels), 1 / len(labels))

    def losses(self, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """Summed over the tags, so that a strength of regularisation means the same with few or many."""
        import tensorflow as tf

        targets = tf.cast(labels, logits.dtype) * (1 - smoothing) + smoothing / 2
        return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), axis=1)

    def minimum_loss(self, classes: int, smoothing: float) -> float:
        targets = np.array([smoothing / 2, 1 - smoothing / 2])
        return float(-classes * xlogy(targets, targets).sum())

    def correct(self, logits: Tensor, labels: Tensor) -> Tensor:
        import tensorflow as tf

        return tf.cast(tf.reduce_all((logits >= 0) == (labels > 0), axis=1), tf.float32)

    def score(self, logits: Floats, labels: Labels) -> SplitScores:
        """The accuracies take even odds for every threshold, since the real ones are fitted last."""
        truth = labels > 0
        correct = (logits >= 0) == truth
        tags = sorted(self.classes_present(labels))
        sides = (correct[side, tag] for tag in tags for side in (truth[:, tag], ~truth[:, tag]))
        return SplitScores(
            loss=_cross_entropy(logits, truth) / len(labels),
            accuracy=correct.all(axis=1).mean(),
            balanced_accuracy=fmean([side.mean() for side in sides if len(side)] or [0]),
            mean_average_precision=fmean([average_precision(logits[:, t], truth[:, t]) for t in tags] or [0]),
        )

    def one_more_mistake(self, images: int, classes: int) -> float:
        return 2 / (images * classes + 2)

    def are_probabilities(self, outputs: Floats) -> bool:
        return bool(((outputs >= 0) & (outputs <= 1)).all())

    def thresholds(self, logits: Floats, labels: Labels) -> tuple[float, ...]:
        return tuple(best_threshold(logits[:, tag], labels[:, tag] > 0) for tag in range(labels.shape[1]))

    def logits(self, probabilities: Floats) -> Floats:
        limits = np.finfo(np.float32)
        return np.asarray(logit(probabilities.clip(limits.tiny, 1 - limits.epsneg)))


def _cross_entropy(logits: Floats, targets: NDArray[Any]) -> float:
    return float((np.logaddexp(0, logits) - logits * targets).sum(dtype=np.float64))


TASK = MultiLabelTraining()
