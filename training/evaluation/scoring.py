"""A model's answers for labelled images, and its task's scores of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Generic, Self, TypeVar

from nestling.core.dataset.splits import DatasetRow
from nestling.core.gate.statistics import family_sizes
from nestling.core.tasks import ByTask, TaskName
from nestling.core.tasks.documents import BaseComparison, BaseEvaluation, BasePrediction
from nestling.serving.answers import Answers
from nestling.serving.policies import Mask

Predicted = TypeVar("Predicted", bound=BasePrediction)


class Evaluator(ABC, Generic[Predicted]):
    """How a task scores a model's answers."""

    @abstractmethod
    def predictions(
        self, rows: Sequence[DatasetRow], classes: list[str], answers: Answers
    ) -> list[Predicted]:
        """A record of each image's labels and answer. `classes` are those that the rows' labels index."""

    @abstractmethod
    def evaluation(self, predictions: Sequence[Predicted], answers: Answers, **common: Any) -> BaseEvaluation:
        """`common` has the fields that every task's evaluation has."""

    @abstractmethod
    def compare(
        self, predictions: Sequence[Predicted], answers: Answers, baseline: Answers, version: int, size: int
    ) -> BaseComparison:
        """Adds a baseline version's answers to the predictions, and compares. `size` is its dataset's."""


def normal_if_coarse(*models: Answers) -> str | None:
    """The class of good parts, if one of the models only tells those from defects and cannot name any."""
    return next((each.normal for each in models if not each.names_defects), None)


EVALUATORS: ByTask[Evaluator[Any]] = ByTask("training.tasks.{}.evaluation", "EVALUATOR")


@dataclass(frozen=True)
class AnsweredImages:
    task: TaskName
    rows: list[DatasetRow]
    classes: list[str]
    """Those that the rows' labels index. The answers have the model's own."""
    answers: Answers

    def predictions(self) -> list[BasePrediction]:
        return EVALUATORS[self.task].predictions(self.rows, self.classes, self.answers)

    def evaluation(self, **more: Any) -> BaseEvaluation:
        """`more` sets further fields of the evaluation."""
        common = {
            "test_images": len(self.rows),
            "families": len(family_sizes(row.family for row in self.rows)),
            "dataset_size": len(self.rows),
            "unknown_rate": float(self.answers.unknown.mean()),
            "inputs": {},
        }
        return EVALUATORS[self.task].evaluation(self.predictions(), self.answers, **common | more)

    def take(self, images: Mask) -> Self:
        return replace(self, rows=list(compress(self.rows, images)), answers=self.answers.take(images))

    def without_policy(self) -> Self:
        return replace(self, answers=replace(self.answers, policy=None))
