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
    has_heads: bool = True
    """Whether its model is learnt from the labels, and not from good parts alone."""
    metrics: tuple[str, ...] = ()
    """What its training jobs print besides the loss and the accuracies, and a search can rank by."""

    def explain_too_few(self, classes: Sequence[str]) -> str:
        """Why a dataset cannot be trained on if these, fewer than two, are all of its classes."""
        return f"Every image is labelled {classes[0]!r}."

    def advise(self, large: Sequence[str]) -> list[str]:
        """What else can be done with a dataset if only these, fewer than two, have enough images."""
        return []

    def model_classes(self, classes: Iterable[str], normal: str | None) -> list[str]:
        """Those of a model whose dataset has these, sorted. `normal` is any class of good parts."""
        return sorted(classes)

    def fair_recall(self, settings: GateSettings) -> float:
        """The recall of a fair model, by which a class that is never found is told from bad luck."""
        return settings.min_accuracy

    def holds(self, evaluation: Evaluated, settings: GateSettings) -> Iterable[str]:
        """The task's own reasons why a version that passes must wait for a person."""
        return ()

    def remarks(self, evaluation: Evaluated) -> Iterable[str]:
        """What the task adds to a verdict that neither declines nor holds."""
        return ()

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
