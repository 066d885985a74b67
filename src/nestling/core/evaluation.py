"""The single-label evaluation's names, in one place. `TASKS[run.task].evaluation` reads any task's."""

from nestling.core.estimates import Estimate, Figure
from nestling.core.tasks.documents import KnownAnswers, KnownImage
from nestling.core.tasks.single_label.metrics import (
    ClassScores,
    Comparison,
    Evaluation,
    Prediction,
    Scores,
    compare,
    score,
)

__all__ = [
    "ClassScores",
    "Comparison",
    "Estimate",
    "Evaluation",
    "Figure",
    "KnownAnswers",
    "KnownImage",
    "Prediction",
    "Scores",
    "compare",
    "score",
]
