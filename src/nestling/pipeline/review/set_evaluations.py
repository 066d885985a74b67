"""An evaluation on a labelled set, arranged for reading."""

from pydantic import Field

from nestling.aws.bucket import Bucket
from nestling.core.dataset.rows import Problem
from nestling.core.errors import NotFoundError
from nestling.core.gate.verdict import check_set
from nestling.core.history import RegisteredVersion
from nestling.core.models.evaluations import SetDetails, SetKeys, SetResult, SetSubset
from nestling.core.models.policy import PolicyReport
from nestling.core.results import Result, WorkResult
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks import TaskName
from nestling.core.tasks.documents import BaseEvaluation
from nestling.core.tasks.review import REVIEWS
from nestling.core.tasks.task import TASKS
from nestling.pipeline.review.views import EvaluationSummary, View

LISTED_PROBLEMS = 100


class ClassFigures(Result):
    """The metrics of one class or tag. The task chooses which of the optional fields it has."""

    images: int
    precision: float
    recall: float
    interval: tuple[float, float]
    """Of the recall."""
    f1: float
    average_precision: float | None = None
    threshold: float | None = None
    missed: int | None = None
    false_alarms: int | None = None


class SubsetScore(Result):
    """The headline metric on some of the images."""

    images: int
    accuracy: float
    interval: tuple[float, float]


class WrongAnswer(Result):
    """An image that was answered wrongly. The task chooses which of the optional fields it has."""

    line: int
    uri: str
    label: str | None = None
    labels: list[str] | None = None
    predicted: str | list[str]
    confidence: float | None = None
    probabilities: dict[str, float] | None = None
    unknown: bool


class SetEvaluation(EvaluationSummary, WorkResult):
    """A version's scores on a labelled set, in full."""

    BRIEF = ("version", "source", "images", "measure", "accuracy", "interval", "warnings", "classes")
    version: int
    task: TaskName
    measure: str
    """What `accuracy` is."""
    figures: dict[str, float]
    unknown_rate: float
    policy: PolicyReport | None = None
    """What its answers cost and how many need review, if it has a policy."""
    classes: dict[str, ClassFigures]
    confusion: dict[str, dict[str, int]] | None
    """Label, then answer. None if the task has no confusion matrix."""
    lacked_classes: list[str]
    known: SubsetScore | None
    unseen: SubsetScore | None
    wrong: int
    mistakes: list[WrongAnswer]
    problems: list[Problem]
    passed: bool
    """Whether it meets the floors that this call gave, if it gave any."""
    reasons: list[str]
    """The floors that it misses or, if there are none, those that it meets."""
    scores: View = Field(exclude=True)
    """The figures as the console draws them."""
    pictured: list[View] = Field(exclude=True)
    """The first mistakes, with thumbnails."""

    @property
    def failure(self) -> str | None:
        return None if self.passed else " ".join(self.reasons)


def read_evaluation(
    bucket: Bucket, version: RegisteredVersion, id: str, floors: GateSettings | None = None
) -> SetEvaluation:
    keys = SetKeys(version.require_run(), id)
    if not (result := bucket.find(keys.result, SetResult)):
        raise NotFoundError(f"Version {version.number} has no evaluation {id}. Its page lists those it has.")
    details = bucket.read(keys.details, SetDetails)
    evaluation: BaseEvaluation = bucket.read(keys.scores, TASKS[result.task].evaluation)
    review = REVIEWS[result.task]
    scores = review.figures(evaluation)
    checks = check_set(evaluation, floors) if floors else []
    passed = all(check.passed for check in checks)
    return SetEvaluation.of(
        result,
        passed=passed,
        reasons=[check.words for check in checks if check.passed == passed],
        version=version.number,
        measure=evaluation.measure,
        figures={name: scores[name]["value"] for name in scores["overall"]},
        unknown_rate=evaluation.unknown_rate,
        policy=scores.get("policy"),
        classes={each["name"]: _class_figures(each) for each in scores["classes"]},
        confusion=review.confusion_matrix(evaluation),
        known=_subset_score(result.known),
        unseen=_subset_score(result.unseen),
        wrong=result.mistakes,
        mistakes=[WrongAnswer(line=mistake.line, **mistake.prediction) for mistake in details.mistakes],
        problems=details.report.problems[:LISTED_PROBLEMS],
        scores=scores,
        pictured=[m.prediction | {"thumbnail": m.thumbnail} for m in details.mistakes if m.thumbnail],
    )


def _class_figures(figures: View) -> ClassFigures:
    """A class's figures as plain numbers, with the recall's interval."""
    own = {key: value for key, value in figures.items() if key != "name" and not key.startswith("live_")}
    values = {key: value["value"] if isinstance(value, dict) else value for key, value in own.items()}
    return ClassFigures(**values, interval=(own["recall"]["low"], own["recall"]["high"]))


def _subset_score(part: SetSubset | None) -> SubsetScore | None:
    if not part:
        return None
    figure = part.headline
    return SubsetScore(images=part.images, accuracy=figure.value, interval=(figure.low, figure.high))
