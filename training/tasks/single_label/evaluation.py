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
from training.evaluation.scoring import Evaluator, normal_if_coarse


class MulticlassEvaluator(Evaluator[MulticlassPrediction]):
    def predictions(
        self, rows: Sequence[DatasetRow], classes: list[str], answers: Answers
    ) -> list[MulticlassPrediction]:
        return [
            MulticlassPrediction(
                uri=row.uri,
                label=classes[row.numbers[0]],
                predicted=answers.chosen_classes(at)[0],
                confidence=confidence,
                anomaly_score=None if answers.anomaly_scores is None else answers.anomaly_scores[at],
                unknown=bool(answers.unknown[at]),
                pixels=row.pixels,
                thumbnail=row.thumbnail,
                family=row.family,
            )
            for at, (row, confidence) in enumerate(zip(rows, answers.confidences, strict=True))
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
        normal = normal_if_coarse(answers, baseline)
        for at, prediction in enumerate(predictions):
            prediction.live_predicted, prediction.normal = baseline.chosen_classes(at)[0], normal
        if normal is None:
            return metrics.compare(
                predictions, version=version, live_classes=baseline.classes, live_size=size
            )
        lost = set(baseline.classes) - set(answers.classes)
        found = metrics.compare_detection(predictions, version=version, lost=lost, live_size=size)
        # A classifier is expected to trade false alarms for defects caught, which its task's holds weigh.
        return found.model_copy(update={"class_changes": {}}) if answers.names_defects else found


EVALUATOR = MulticlassEvaluator()
