"""What the pipeline asks of a task: its documents, its gate rules and its check of an endpoint."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from nestling.core.gate.rules import GateCheck
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks import ByTask, TaskName
from nestling.core.tasks.documents import BaseEvaluation, BasePrediction

Evaluated = TypeVar("Evaluated", bound=BaseEvaluation)

# Compiling may tip a close call, so an answer is wrong only if it is this far from the original's.
CLOSE_CALL = 0.2


class Task(ABC, Generic[Evaluated]):
    name: TaskName
    evaluation: type[Evaluated]
    """What `evaluation.json` holds."""
    prediction: type[BasePrediction]
    """A line of `predictions.jsonl.gz`."""
    exclusive_classes: bool
    """Whether an image has exactly one class, so that the classes compete for it."""
    metrics: tuple[str, ...] = ()
    """What its training jobs print besides the loss and the accuracies, and a search can rank by."""

    def explain_too_few(self, classes: Sequence[str]) -> str:
        """Why a dataset cannot be trained on if these, fewer than two, are all of its classes."""
        return f"Every image is labelled {classes[0]!r}."

    @abstractmethod
    def check_floors(self, evaluation: Evaluated, settings: GateSettings) -> Iterable[GateCheck]:
        """The gate's rules for the candidate alone, beginning with one for each judged figure."""

    @abstractmethod
    def check_against_live(self, live: Any) -> GateCheck:
        """The gate's paired significance test, on this task's comparison with the live version."""

    @abstractmethod
    def mistake(
        self, recorded: Mapping[str, float], answer: list[str] | None, prediction: Mapping[str, Any]
    ) -> str | None:
        """How an endpoint's prediction departs from a known image's probabilities and answer, if it does."""


TASKS: ByTask[Task[Any]] = ByTask("nestling.core.tasks.{}", "TASK")


def measure_of(tasks: Iterable[TaskName | None]) -> str:
    """The heading for the headline figures of runs or versions of these tasks."""
    measures = {TASKS[task].evaluation.measure for task in tasks if task}
    return " or ".join(sorted(measures)) or "accuracy"
