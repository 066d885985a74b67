"""Scores answers of one class for each image, and compares them with a baseline's."""

from collections.abc import Sequence
from typing import Any

from nestling.core.dataset.splits import DatasetRow
from nestling.core.tasks.single_label import metrics
from nestling.core.tasks.single_label.metrics import (
    MulticlassComparison,
    MulticlassEvaluation,
    MulticlassPrediction,
)
from nestling.serving.answers import Answers
from training.evaluation.scoring import Evaluator


class MulticlassEvaluator(Evaluator[MulticlassPrediction]):
    def predictions(
        self, rows: Sequence[DatasetRow], classes: list[str], answers: Answers
    ) -> list[MulticlassPrediction]:
        return [
            MulticlassPrediction(
                uri=row.uri,
                label=classes[row.numbers[0]],
                predicted=answers.classes[label],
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

    def evaluation(
        self, predictions: Sequence[MulticlassPrediction], answers: Answers, **common: Any
    ) -> MulticlassEvaluation:
        scores = metrics.score([(p.label, p.predicted) for p in predictions], [p.family for p in predictions])
        return MulticlassEvaluation(multiclass_classification_metrics=scores, **common)

    def compare(
        self,
        predictions: Sequence[MulticlassPrediction],
        answers: Answers,
        baseline: Answers,
        version: int,
        size: int,
    ) -> MulticlassComparison:
        for prediction, label in zip(predictions, baseline.labels, strict=True):
            prediction.live_predicted = baseline.classes[label]
        return metrics.compare(predictions, version=version, live_classes=baseline.classes, live_size=size)


EVALUATOR = MulticlassEvaluator()
