"""What a task says about its labels: how people give them, and how they are read and written."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from nestling.core.dataset.examples import Example
from nestling.core.settings.schema import LabelSettings
from nestling.core.tasks import ByTask, TaskName


class LabelRules(ABC):
    task: TaskName
    """The task that its labels are read as, which a project keeps for life."""
    meaning: str
    """What an image has, in words, such as "one class"."""
    field: Literal["label", "labels"]
    """The field of a correction that gives an image's labels: one name, or a list of names."""
    mismatch_advice: str
    """How to have labels that were read as this task's read as another's."""

    @abstractmethod
    def labelled(self, example: Example, names: Sequence[str]) -> Example:
        """The example with these labels. Raises InputError if an image cannot have them."""

    @abstractmethod
    def as_cell(self, names: Sequence[str]) -> str:
        """An image's labels as one cell of a table, which reads back the same."""

    @abstractmethod
    def predicted(self, prediction: Mapping[str, Any]) -> tuple[dict[str, float], float]:
        """The labels of an endpoint's prediction with their probabilities, and its overall confidence."""

    def settings(self, labels: LabelSettings) -> LabelSettings:
        """The settings for reading more labels into a project that has this task."""
        return labels

    def manifest_warnings(self, manifest: str, examples: Sequence[Example]) -> list[str]:
        """What a run says of the examples in its own manifest."""
        return []

    def new_class_doubts(self, manifest: str, new: Collection[str], older_images: int) -> list[str]:
        """Why a model needs approval when some of its images were labelled before a class was first used."""
        return []


LABEL_RULES: ByTask[LabelRules] = ByTask("nestling.core.tasks.{}.labels", "LABEL_RULES")
