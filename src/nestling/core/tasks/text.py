"""What the command line prints differently by task. Each task's folder has its own `text.py`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nestling.core.dataset.rows import Suspect
from nestling.core.labels.reading import Reading
from nestling.core.models.selection import HeadTrial
from nestling.core.tasks import ByTask
from nestling.core.wording import figure_name

Json = Mapping[str, Any]


class TextTable(NamedTuple):
    title: str
    columns: list[str]
    rows: Sequence[Sequence[object]]
    shown: int = 30


class TaskText(ABC):
    """`scores` is the object of that name in the API's report, and `answer` an endpoint's prediction."""

    label_noun: str
    """What one of its labels is called."""
    label_count: str
    """A format that follows a count of images, and takes the count of labels, with its noun."""
    answer_keys: frozenset[str] = frozenset()
    """The keys that its answers have besides those that every task's have."""
    answer_columns: tuple[str, ...]

    @abstractmethod
    def describe_labels(self, reading: Reading) -> str:
        """What the task means for a source's images, as a clause."""

    @abstractmethod
    def score_lines(self, headline: str, scores: Json | None) -> list[str]:
        """A run's overall metrics, given its headline metric and interval as text."""

    @abstractmethod
    def score_tables(self, scores: Json, images: str) -> list[TextTable]:
        """The metrics of each label. `images` heads the column that counts them."""

    @abstractmethod
    def trial_metrics(self, trial: HeadTrial) -> dict[str, float | None]:
        """The cross-validated metrics to show beside a trial's loss, by heading."""

    @abstractmethod
    def suspect_cells(self, suspect: Suspect) -> dict[str, str | None]:
        """A doubted label and what the audit suggests, by heading."""

    @abstractmethod
    def answer_cells(self, answer: Json) -> list[str]:
        """One for each of `answer_columns`."""


TASK_TEXTS: ByTask[TaskText] = ByTask("nestling.core.tasks.{}.text", "TEXT")


def text_for_answer(answer: Json) -> TaskText:
    """An answer does not name its task, so this takes the task that accounts for the most of its keys."""
    fitting = (text for text in TASK_TEXTS.values() if text.answer_keys <= answer.keys())
    return max(fitting, key=lambda text: len(text.answer_keys))


def other_metrics(scores: Json) -> str:
    """The overall metrics after the headline."""
    return ", ".join(f"{figure_name(key)} {percent(scores[key]['value'])}" for key in scores["overall"][1:])


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def interval(estimate: Json) -> str:
    return f"{percent(estimate['low'])} to {percent(estimate['high'])}"
