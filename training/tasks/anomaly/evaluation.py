"""Scores a detector's answers, for which every class but the good one is an anomaly."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nestling.core.dataset.splits import DatasetRow
from nestling.core.gate.statistics import Estimate, effective_sample_size
from nestling.core.tasks.anomaly import metrics
from nestling.core.tasks.anomaly.metrics import AnomalyComparison, AnomalyEvaluation, AnomalyPrediction
from nestling.core.tasks.single_label.metrics import MulticlassPrediction
from nestling.serving.answers import Answers
from training.tasks.single_label.evaluation import MulticlassEvaluator


class AnomalyEvaluator(MulticlassEvaluator):
    def predictions(
        self, rows: Sequence[DatasetRow], classes: list[str], answers: Answers
    ) -> list[MulticlassPrediction]:
        plain = super().predictions(rows, classes, answers)
        return [AnomalyPrediction(**dict(each) | {"normal": answers.normal}) for each in plain]

    def evaluation(
        self, predictions: Sequence[MulticlassPrediction], answers: Answers, **common: Any
    ) -> AnomalyEvaluation:
        assert answers.good
        return metrics.evaluate(
            predictions, promised_rate=answers.good.rate, auroc=_auroc(predictions), **common
        )

    def compare(
        self,
        predictions: Sequence[MulticlassPrediction],
        answers: Answers,
        baseline: Answers,
        version: int,
        size: int,
    ) -> AnomalyComparison:
        return AnomalyComparison(**dict(super().compare(predictions, answers, baseline, version, size)))


def _auroc(predictions: Sequence[MulticlassPrediction]) -> Estimate | None:
    """The Mann-Whitney estimate. Its variance is at most that of a share of the smaller side's families."""
    good, defects = ([p for p in predictions if (p.label == p.normal) == side] for side in (True, False))
    if not (good and defects) or good[0].anomaly_score is None:
        return None
    passed, scores = (np.sort([each.anomaly_score or 0 for each in side]) for side in (good, defects))
    below = sum(np.searchsorted(passed, scores, side).mean() for side in ("left", "right")) / 2
    families = min(effective_sample_size(each.family for each in side) for side in (good, defects))
    return Estimate.of(float(below) / len(passed), families)


EVALUATOR = AnomalyEvaluator()
