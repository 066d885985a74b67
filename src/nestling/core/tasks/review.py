"""A task's part in the API, the console and reports. Its templates are in reports/templates/tasks/<task>/."""

from abc import ABC, abstractmethod
from typing import Any

from nestling.core.gate.statistics import Estimate
from nestling.core.tasks import ByTask

Json = dict[str, Any]


class TaskReview(ABC):
    """Arranges a task's results for reading: the worst first, and no part grows with the classes squared."""

    overall: tuple[str, ...]
    """The names of the overall figures among an evaluation's scores, the headline first."""

    def figures(self, evaluation: Any) -> Json:
        """An evaluation's scores as the API gives them, without a verdict."""
        comparison = evaluation.comparison
        return {
            "task": evaluation.task,
            **evaluation.model_dump(
                mode="json", include={"test_images", "families", "unknown_rate", "policy"}
            ),
            "overall": list(self.overall),
            **self._overall(evaluation.scores),
            "comparison": comparison and self._comparison(comparison),
            "matrix": None,
            "confusions": [],
            **self.details(evaluation),
        }

    @abstractmethod
    def details(self, evaluation: Any) -> Json:
        """The count of `mistakes`, the figures of the `classes`, and any `matrix` and `confusions`."""

    def confusion_matrix(self, evaluation: Any) -> dict[str, dict[str, int]] | None:
        """The whole matrix, by label and then by answer, if the task has one."""
        return None

    def selects_only_mistakes(self, label: str | None, predicted: str | None) -> bool:
        """Whether every image with this label and this answer was answered wrongly."""
        return False

    @abstractmethod
    def linked_images(self, figures: Json) -> list[dict[str, str]]:
        """The image queries that the task's scores.html links to, the most useful first."""

    @abstractmethod
    def correction(self, labels: list[str]) -> Json:
        """The API's correction that gives an image the labels chosen for it."""

    def _overall(self, scores: Any) -> Json:
        return {name: with_interval(getattr(scores, name)) for name in self.overall}

    def _comparison(self, comparison: Any) -> Json:
        return dict(comparison.model_dump(exclude={"candidate", "live"})) | {
            "candidate": comparison.candidate and self._overall(comparison.candidate),
            "live": comparison.live and self._overall(comparison.live),
        }


def with_interval(estimate: Estimate) -> Json:
    return estimate.model_dump(include={"value", "low", "high"})


REVIEWS: ByTask[TaskReview] = ByTask("nestling.core.tasks.{}.review", "REVIEW")
