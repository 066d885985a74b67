"""A detector's scores: those of a choice between good and anomaly, its AUROC, and each defect's recall."""

from collections.abc import Sequence, Set
from typing import Any

from nestling.core.gate.evidence import ClassRecall
from nestling.core.gate.statistics import Estimate
from nestling.core.tasks import ANOMALY
from nestling.core.tasks.documents import PredictionOutcome
from nestling.core.tasks.single_label.metrics import (
    MulticlassComparison,
    MulticlassEvaluation,
    MulticlassPrediction,
    MulticlassScores,
    score,
)
from nestling.core.wording import counted

PASSED, CAUGHT = "share of good parts passed", "share of defects caught"


class AnomalyPrediction(MulticlassPrediction):
    """`label` is the image's own class, and any defect is rightly answered as an anomaly."""

    def outcome(self, unshared: Set[str] = frozenset()) -> PredictionOutcome:
        return super().outcome(unshared)._replace(truth={self.good_or_defective().label})


class AnomalyComparison(MulticlassComparison):
    @property
    def headlines(self) -> tuple[float, float] | None:
        if not (self.candidate and self.live):
            return None
        return self.candidate.balanced_accuracy.value, self.live.balanced_accuracy.value


class AnomalyEvaluation(MulticlassEvaluation):
    """Its `scores` have two classes: `normal`, and every defect as one."""

    task = "anomaly"
    measure = "balanced accuracy"

    comparison: AnomalyComparison | None = None
    normal: str
    promised_rate: float | None
    """The false-alarm rate that the threshold was set for."""
    auroc: Estimate | None
    """The chance that a defect scores higher than a good part, if the images have both."""
    defects: dict[str, ClassRecall]
    """The share that is caught, by the defects' own classes."""

    @property
    def false_alarms(self) -> Estimate | None:
        return false_alarm_rate(self.scores, self.normal)

    @property
    def caught(self) -> Estimate | None:
        return share_caught(self.scores)

    @property
    def headline(self) -> Estimate:
        return self.scores.balanced_accuracy

    @property
    def judged(self) -> dict[str, Estimate]:
        """The share caught follows from the false alarms that are allowed, so it has rules of its own."""
        good = self.scores.per_class.get(self.normal)
        return {PASSED: good.recall} if good else {}

    @property
    def judged_on_a_set(self) -> dict[str, Estimate]:
        return self.judged | ({CAUGHT: self.caught} if self.caught else {})

    @property
    def weakest(self) -> str:
        if not self.defects:
            return "The test has no defect, so it cannot show that the model catches any."
        name, each = min(self.defects.items(), key=lambda item: item[1].recall.value)
        caught = f"{round(each.recall.value * each.images):,} of {counted(each.images, 'test image')} caught"
        return f"Its {'weakest' if len(self.defects) > 1 else 'only'} defect is {name!r}, with {caught}."

    @property
    def estimates(self) -> dict[str, Estimate]:
        """The overall figures that its images allow, the headline first."""
        own = {"false_alarm_rate": self.false_alarms, "share_caught": self.caught, "auroc": self.auroc}
        return {"balanced_accuracy": self.headline} | {name: each for name, each in own.items() if each}

    @property
    def figures(self) -> dict[str, float]:
        return {name: each.value for name, each in self.estimates.items()}


def false_alarm_rate(scores: MulticlassScores, normal: str) -> Estimate | None:
    good = scores.per_class.get(normal)
    return Estimate.of(1 - good.recall.value, good.recall.trials) if good else None


def share_caught(scores: MulticlassScores) -> Estimate | None:
    return scores.per_class[ANOMALY].recall if ANOMALY in scores.per_class else None


def evaluate(predictions: Sequence[MulticlassPrediction], **fields: Any) -> AnomalyEvaluation:
    """`fields` are those of the evaluation that do not follow from the answers."""
    folded, normal = [each.good_or_defective() for each in predictions], predictions[0].normal
    defects = [each for each in predictions if each.label != normal]
    pairs = [(each.label, each.label if each.predicted == ANOMALY else each.predicted) for each in defects]
    by_class = score(pairs, [each.family for each in defects]).per_class if defects else {}
    return AnomalyEvaluation(
        multiclass_classification_metrics=score(
            [(each.label, each.predicted) for each in folded], [each.family for each in folded]
        ),
        normal=normal,
        defects={name: ClassRecall(images=c.support, recall=c.recall) for name, c in by_class.items()},
        **fields,
    )
