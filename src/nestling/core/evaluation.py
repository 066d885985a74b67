"""Scores on the test split, in SageMaker's model-quality form."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, Self

from pydantic import BaseModel

from nestling.core import statistics
from nestling.core.datasets import Span
from nestling.core.documents import Document

# Past this many classes the confusion matrix leaves out its zeros.
DENSE_CLASSES = 200


class Prediction(BaseModel):
    """What the candidate, and the live model if there is one, answered for one test image."""

    uri: str
    label: str
    predicted: str
    confidence: float
    unknown: bool
    live_predicted: str | None = None
    pixels: Span
    thumbnail: Span


class KnownImage(BaseModel):
    name: str
    probabilities: list[float]


class KnownAnswers(Document):
    """`answers.json` in the archive of test images by which a release checks what it ships."""

    classes: list[str]
    images: list[KnownImage]


class Figure(BaseModel):
    value: float
    standard_deviation: float | Literal["NaN"] = "NaN"


class Estimate(Figure):
    """A share, with its 95% interval."""

    low: float
    high: float

    @classmethod
    def of(cls, share: float, count: float) -> Self:
        low, high = statistics.wilson_interval(share, count)
        return cls(value=share, standard_deviation=math.sqrt(share * (1 - share) / count), low=low, high=high)

    def __str__(self) -> str:
        return f"{self.value:.1%} (95% interval {self.low:.1%} to {self.high:.1%})"


class ClassScores(BaseModel):
    support: int
    precision: float
    recall: Estimate
    f1: float


class Scores(BaseModel):
    accuracy: Estimate
    balanced_accuracy: Estimate
    weighted_precision: Figure
    weighted_recall: Figure
    weighted_f0_5: Figure
    weighted_f1: Figure
    weighted_f2: Figure
    confusion_matrix: dict[str, dict[str, int]]
    """True class, then predicted class."""
    per_class: dict[str, ClassScores]


class Comparison(BaseModel):
    """The candidate against the live version, on the test images of the classes that both know."""

    version: int
    dataset_size: int
    added_classes: list[str]
    lost_classes: list[str]
    images: int
    fixed: int
    broken: int
    candidate: Scores | None
    live: Scores | None


class Evaluation(Document):
    multiclass_classification_metrics: Scores
    test_images: int
    dataset_size: int
    unknown_rate: float
    inputs: dict[str, list[int]]
    """The graph's input and its shape for one image, which a compiler must be told."""
    comparison: Comparison | None = None

    @property
    def scores(self) -> Scores:
        return self.multiclass_classification_metrics


def score(pairs: Sequence[tuple[str, str]]) -> Scores:
    """Score (true class, predicted class) pairs."""
    cells, supports = Counter(pairs), Counter(label for label, _ in pairs)
    answers = Counter(predicted for _, predicted in pairs)
    per_class = {
        name: _class_scores(cells[name, name], supports[name], answers[name]) for name in sorted(supports)
    }
    classes = list(per_class.values())
    accuracy = Estimate.of(sum(cells[name, name] for name in supports) / len(pairs), len(pairs))

    def weighted(values: list[float]) -> Figure:
        return Figure(value=fmean(values, [scores.support for scores in classes]))

    def weighted_f(beta: float) -> Figure:
        return weighted([_f_score(scores.precision, scores.recall.value, beta) for scores in classes])

    # A mean of recalls is as sure as a plain share of this many images, so rare classes widen its interval.
    effective_count = len(classes) ** 2 / sum(1 / scores.support for scores in classes)
    return Scores(
        accuracy=accuracy,
        balanced_accuracy=Estimate.of(fmean(scores.recall.value for scores in classes), effective_count),
        weighted_precision=weighted([scores.precision for scores in classes]),
        weighted_recall=Figure(value=accuracy.value, standard_deviation=accuracy.standard_deviation),
        weighted_f0_5=weighted_f(0.5),
        weighted_f1=weighted_f(1),
        weighted_f2=weighted_f(2),
        confusion_matrix=_matrix(cells, sorted(supports | answers)),
        per_class=per_class,
    )


def compare(
    predictions: Sequence[Prediction], *, version: int, live_classes: Sequence[str], live_size: int
) -> Comparison:
    classes, known = {prediction.label for prediction in predictions}, set(live_classes)
    shared = [prediction for prediction in predictions if prediction.label in known]
    return Comparison(
        version=version,
        dataset_size=live_size,
        added_classes=sorted(classes - known),
        lost_classes=sorted(known - classes),
        images=len(shared),
        fixed=sum(p.predicted == p.label != p.live_predicted for p in shared),
        broken=sum(p.live_predicted == p.label != p.predicted for p in shared),
        candidate=score([(p.label, p.predicted) for p in shared]) if shared else None,
        live=score([(p.label, p.live_predicted or "") for p in shared]) if shared else None,
    )


def _class_scores(right: int, support: int, answered: int) -> ClassScores:
    precision, recall = right / answered if answered else 0, right / support
    return ClassScores(
        support=support,
        precision=precision,
        recall=Estimate.of(recall, support),
        f1=_f_score(precision, recall, 1),
    )


def _f_score(precision: float, recall: float, beta: float) -> float:
    return (1 + beta**2) * precision * recall / (beta**2 * precision + recall) if recall else 0


def _matrix(cells: Counter[tuple[str, str]], classes: list[str]) -> dict[str, dict[str, int]]:
    blank = dict.fromkeys(classes, 0) if len(classes) <= DENSE_CLASSES else {}
    matrix = {name: dict(blank) for name in classes}
    for (label, predicted), count in cells.items():
        matrix[label][predicted] = count
    return matrix
