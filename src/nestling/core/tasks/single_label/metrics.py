"""Scores on the test split, in SageMaker's model-quality form. Every interval counts families."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from statistics import fmean
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel

from nestling.core.dataset.splits import UNLESS_NONE
from nestling.core.gate.evidence import ClassChange, ClassRecall
from nestling.core.gate.statistics import (
    Estimate,
    Family,
    Figure,
    effective_sample_size,
    largest_plausible_loss,
    mcnemar_exact,
    net_changes,
)
from nestling.core.tasks import ANOMALY, TaskName
from nestling.core.tasks.documents import BaseComparison, BaseEvaluation, BasePrediction, PredictionOutcome
from nestling.core.wording import counted

# Past this many classes the confusion matrix leaves out its zeros.
DENSE_CLASSES = 200


class MulticlassPrediction(BasePrediction):
    label: str
    predicted: str
    confidence: float
    live_predicted: str | None = None
    anomaly_score: Annotated[float | None, UNLESS_NONE] = None
    normal: Annotated[str | None, UNLESS_NONE] = None
    """The class of good parts, if either version only tells those from defects."""

    def outcome(self, unshared: Set[str] = frozenset()) -> PredictionOutcome:
        compared = self.good_or_defective()
        label, given, live = compared.label, compared.predicted, compared.live_predicted
        gain = 0 if live is None or label in unshared else (given == label) - (live == label)
        return PredictionOutcome({self.label}, {self.predicted}, self.confidence, gain)

    def good_or_defective(self) -> Self:
        """With every class but `normal` called an anomaly, if it has that."""
        if self.normal is None:
            return self
        names = {key: getattr(self, key) for key in ("label", "predicted", "live_predicted")}
        return self.model_copy(update={k: ANOMALY for k, v in names.items() if v not in (None, self.normal)})

    @staticmethod
    def fields_of(truth: list[str], given: list[str], probabilities: Mapping[str, float]) -> dict[str, Any]:
        return {"label": truth[0], "predicted": given[0], "confidence": probabilities[given[0]]}


class ClassScores(BaseModel):
    support: int
    precision: float
    recall: Estimate
    f1: float


class MulticlassScores(BaseModel):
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


class MulticlassComparison(BaseComparison):
    candidate: MulticlassScores | None
    live: MulticlassScores | None
    families_broken: int | None = None
    """Families with more answers broken than fixed. With None, each image is a family."""
    families_fixed: int | None = None
    normal: Annotated[str | None, UNLESS_NONE] = None
    """The class of good parts, if the two were compared only on telling those from defects."""

    @property
    def changes(self) -> tuple[int, int]:
        """How many families got worse, and how many better."""
        if self.families_broken is None or self.families_fixed is None:
            return self.broken, self.fixed
        return self.families_broken, self.families_fixed

    def plausible_loss(self) -> float:
        if not self.candidate:
            return 0
        weight = self.candidate.accuracy.trials / self.images
        return largest_plausible_loss(self.broken * weight, self.fixed * weight, self.images * weight)

    @property
    def headlines(self) -> tuple[float, float] | None:
        return (
            (self.candidate.accuracy.value, self.live.accuracy.value)
            if self.candidate and self.live
            else None
        )


class MulticlassEvaluation(BaseEvaluation):
    task: ClassVar[TaskName] = "single-label"
    measure = "accuracy"

    multiclass_classification_metrics: MulticlassScores
    comparison: MulticlassComparison | None = None

    @property
    def scores(self) -> MulticlassScores:
        return self.multiclass_classification_metrics

    @property
    def headline(self) -> Estimate:
        return self.scores.accuracy

    @property
    def judged(self) -> dict[str, Estimate]:
        return {self.measure: self.headline, "balanced accuracy": self.scores.balanced_accuracy}

    @property
    def recalls(self) -> dict[str, ClassRecall]:
        classes = self.scores.per_class.items()
        return {name: ClassRecall(images=each.support, recall=each.recall) for name, each in classes}

    @property
    def weakest(self) -> str:
        name, each = min(self.scores.per_class.items(), key=lambda item: item[1].recall.value)
        found = round(each.recall.value * each.support)
        return (
            f"Its weakest class is {name!r}, with {found:,} of {counted(each.support, 'test image')} found."
        )

    @property
    def figures(self) -> dict[str, float]:
        return {
            "balanced_accuracy": self.scores.balanced_accuracy.value,
            "weighted_precision": self.scores.weighted_precision.value,
            "weighted_f1": self.scores.weighted_f1.value,
            "lowest_recall": min(each.recall.value for each in self.scores.per_class.values()),
        }


def score(pairs: Sequence[tuple[str, str]], families: Sequence[Family] | None = None) -> MulticlassScores:
    """Score (true class, predicted class) pairs, given each one's family."""
    families = families or [None] * len(pairs)
    by_class: dict[str, list[Family]] = defaultdict(list)
    for (label, _), family in zip(pairs, families, strict=True):
        by_class[label].append(family)
    counts = {name: effective_sample_size(each) for name, each in by_class.items()}
    cells, supports = Counter(pairs), Counter(label for label, _ in pairs)
    answers = Counter(predicted for _, predicted in pairs)
    per_class = {
        name: _class_scores(cells[name, name], supports[name], answers[name], counts[name])
        for name in sorted(supports)
    }
    classes = list(per_class.values())
    accuracy = Estimate.of(
        sum(cells[name, name] for name in supports) / len(pairs), effective_sample_size(families)
    )

    def weighted(values: list[float]) -> Figure:
        return Figure(value=fmean(values, [scores.support for scores in classes]))

    def weighted_f(beta: float) -> Figure:
        return weighted([_f_score(scores.precision, scores.recall.value, beta) for scores in classes])

    # A mean of recalls is as sure as a plain share of this many trials, so rare classes widen its interval.
    trials = len(classes) ** 2 / sum(1 / counts[name] for name in per_class)
    return MulticlassScores(
        accuracy=accuracy,
        balanced_accuracy=Estimate.of(fmean(scores.recall.value for scores in classes), trials),
        weighted_precision=weighted([scores.precision for scores in classes]),
        weighted_recall=Figure(value=accuracy.value, standard_deviation=accuracy.standard_deviation),
        weighted_f0_5=weighted_f(0.5),
        weighted_f1=weighted_f(1),
        weighted_f2=weighted_f(2),
        confusion_matrix=_matrix(cells, sorted(supports | answers)),
        per_class=per_class,
    )


def compare(
    predictions: Sequence[MulticlassPrediction], *, version: int, live_classes: Sequence[str], live_size: int
) -> MulticlassComparison:
    classes, known = {prediction.label for prediction in predictions}, set(live_classes)
    shared = [prediction for prediction in predictions if prediction.label in known]
    families = [prediction.family for prediction in shared]
    gains = [(p.predicted == p.label) - (p.live_predicted == p.label) for p in shared]
    worse, better = net_changes(gains, families)
    by_class = defaultdict(list)
    for prediction in shared:
        by_class[prediction.label].append(prediction)
    return MulticlassComparison(
        version=version,
        dataset_size=live_size,
        added_classes=sorted(classes - known),
        lost_classes=sorted(known - classes),
        images=len(shared),
        fixed=gains.count(1),
        broken=gains.count(-1),
        families_broken=worse,
        families_fixed=better,
        class_changes={name: _recall_change(each) for name, each in sorted(by_class.items())},
        candidate=score([(p.label, p.predicted) for p in shared], families) if shared else None,
        live=score([(p.label, p.live_predicted or "") for p in shared], families) if shared else None,
    )


def compare_detection(
    predictions: Sequence[MulticlassPrediction], *, version: int, lost: Set[str], live_size: int
) -> MulticlassComparison:
    """Compares two versions on what both can do: telling good parts, the predictions' `normal`, from defects.

    `lost` are the classes that only the other version can name.
    """
    folded = [each.good_or_defective() for each in predictions]
    found = compare(folded, version=version, live_classes=[p.label for p in folded], live_size=live_size)
    return found.model_copy(update={"normal": folded[0].normal, "lost_classes": sorted(lost - {ANOMALY})})


def _recall_change(of_one_class: Sequence[MulticlassPrediction]) -> ClassChange:
    changes = net_changes((p.outcome().gain for p in of_one_class), (p.family for p in of_one_class))
    return ClassChange(
        images=len(of_one_class),
        candidate=fmean(p.predicted == p.label for p in of_one_class),
        other=fmean(p.live_predicted == p.label for p in of_one_class),
        changed=sum(changes),
        p_worse=mcnemar_exact(*changes),
    )


def _class_scores(right: int, support: int, answered: int, trials: float) -> ClassScores:
    precision, recall = right / answered if answered else 0, right / support
    return ClassScores(
        support=support,
        precision=precision,
        recall=Estimate.of(recall, trials),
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
