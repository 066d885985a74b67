"""Scores on the test split, tag by tag. Every interval counts families, not images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from nestling.core.errors import InputError
from nestling.core.gate.evidence import ClassRecall
from nestling.core.gate.statistics import Estimate, Family, effective_sample_size
from nestling.core.tasks.documents import BaseComparison, BaseEvaluation, BasePrediction, PredictionOutcome


class TagPrediction(BasePrediction):
    labels: list[str]
    predicted: list[str]
    probabilities: dict[str, float]
    """Of the tags that are in either list, at least."""
    live_predicted: list[str] | None = None

    def outcome(self, unshared: Set[str] = frozenset()) -> PredictionOutcome:
        truth, given, live = set(self.labels), set(self.predicted), self.live_predicted
        confidences = {tag: 1 - self.probabilities.get(tag, 0) for tag in truth}
        confidences |= {tag: self.probabilities[tag] for tag in given}
        least = min(confidences.values(), default=0)
        confidence = max((confidences[tag] for tag in truth ^ given), default=least)
        gain = 0 if live is None else (truth ^ given <= unshared) - (truth ^ set(live) <= unshared)
        return PredictionOutcome(truth, given, confidence, gain)

    @staticmethod
    def fields_of(truth: list[str], given: list[str], probabilities: Mapping[str, float]) -> dict[str, Any]:
        return {"labels": truth, "predicted": given, "probabilities": probabilities}


class TagFigures(BaseModel):
    support: int
    threshold: float
    missed: int
    false_alarms: int
    precision: float
    recall: Estimate
    f1: Estimate
    average_precision: Estimate


class TagScores(BaseModel):
    """A tag that no test image has is not in `per_class` or the means. Its false alarms count in the rest."""

    mean_average_precision: Estimate
    macro_f1: Estimate
    micro_f1: Estimate
    exact_match: Estimate
    """The share of images with no tag missed and none too many."""
    per_class: dict[str, TagFigures]


class PairedTest(BaseModel):
    """On macro F1. The chances are one-sided p-values, and the loss is a one-sided 95% bound."""

    p_worse: float
    p_better: float
    largest_plausible_loss: float


class TagComparison(BaseComparison):
    """An image is fixed, or broken, when its whole set of shared tags becomes right, or wrong."""

    left_out = "they count towards its own scores"
    class_measure = "F1"

    candidate: TagScores | None
    live: TagScores | None
    test: PairedTest | None

    @property
    def headlines(self) -> tuple[float, float] | None:
        if not (self.candidate and self.live):
            return None
        return self.candidate.mean_average_precision.value, self.live.mean_average_precision.value

    def plausible_loss(self) -> float:
        return self.test.largest_plausible_loss if self.test else 0


class TagEvaluation(BaseEvaluation):
    task = "multi-label"
    measure = "mean average precision"

    multilabel_classification_metrics: TagScores
    comparison: TagComparison | None = None

    @property
    def scores(self) -> TagScores:
        return self.multilabel_classification_metrics

    @property
    def headline(self) -> Estimate:
        return self.scores.mean_average_precision

    @property
    def judged(self) -> dict[str, Estimate]:
        return {self.measure: self.headline, "macro F1": self.scores.macro_f1}

    @property
    def recalls(self) -> dict[str, ClassRecall]:
        classes = self.scores.per_class.items()
        return {name: ClassRecall(images=each.support, recall=each.recall) for name, each in classes}

    @property
    def weakest(self) -> str:
        tag, each = min(self.scores.per_class.items(), key=lambda item: item[1].f1.value)
        return (
            f"Its weakest tag is {tag!r}, found in {each.support - each.missed:,} of {each.support:,} test "
            f"images, and wrongly given to {each.false_alarms:,}."
        )

    @property
    def figures(self) -> dict[str, float]:
        return {
            "macro_f1": self.scores.macro_f1.value,
            "micro_f1": self.scores.micro_f1.value,
            "exact_match": self.scores.exact_match.value,
            "lowest_recall": min(each.recall.value for each in self.scores.per_class.values()),
        }


def score(
    images: Sequence[tuple[set[str], set[str], Family]],
    average_precisions: Mapping[str, float],
    thresholds: Mapping[str, float],
) -> TagScores:
    """From each image's true tags, predicted tags and family."""
    found: dict[str, list[Family]] = defaultdict(list)
    missed: dict[str, list[Family]] = defaultdict(list)
    false: dict[str, list[Family]] = defaultdict(list)
    for truth, predicted, family in images:
        for cases, among in (
            (found, truth & predicted),
            (missed, truth - predicted),
            (false, predicted - truth),
        ):
            for tag in among:
                cases[tag].append(family)
    tags = sorted(found.keys() | missed.keys())
    if not tags:
        raise InputError("No image that is scored has a tag, so there is nothing to find. Add some that do.")
    counts = {tag: effective_sample_size(found[tag] + missed[tag]) for tag in tags}
    per_class = {}
    for tag in tags:
        right, support = len(found[tag]), len(found[tag]) + len(missed[tag])
        per_class[tag] = TagFigures(
            support=support,
            threshold=thresholds[tag],
            missed=len(missed[tag]),
            false_alarms=len(false[tag]),
            precision=right / (right + len(false[tag])) if right else 0,
            recall=Estimate.of(right / support, counts[tag]),
            f1=_f1(
                right, support + len(false[tag]), effective_sample_size(found[tag] + missed[tag] + false[tag])
            ),
            average_precision=Estimate.of(average_precisions[tag], counts[tag]),
        )
    families = effective_sample_size(family for _, _, family in images)
    involved = [family for truth, predicted, family in images if truth | predicted]
    # A mean over tags is as sure as a plain share of this many trials, so rare tags widen its interval.
    # An image's tags can be right or wrong together, so it is never more than the families that have any.
    count = min(len(tags) ** 2 / sum(1 / each for each in counts.values()), effective_sample_size(involved))
    return TagScores(
        mean_average_precision=Estimate.of(fmean(average_precisions[tag] for tag in tags), count),
        macro_f1=Estimate.of(fmean(each.f1.value for each in per_class.values()), count),
        micro_f1=_f1(
            sum(len(truth & predicted) for truth, predicted, _ in images),
            sum(len(truth | predicted) for truth, predicted, _ in images),
            effective_sample_size(involved),
        ),
        exact_match=Estimate.of(fmean(truth == predicted for truth, predicted, _ in images), families),
        per_class=per_class,
    )


def _f1(right: int, cases: int, count: float) -> Estimate:
    """F1 is 2s / (1 + s), where s is the right share of the cases that are true or predicted."""
    share = Estimate.of(right / cases, count)
    value, low, high = (2 * each / (1 + each) for each in (share.value, share.low, share.high))
    spread = float(share.standard_deviation) * 2 / (1 + share.value) ** 2
    return Estimate(value=value, standard_deviation=spread, low=low, high=high)
