"""How a task measures and explains a model's uncertainty, for active learning and drift detection."""

from abc import ABC, abstractmethod

from nestling.core.tasks import ByTask
from nestling.serving.answers import Answers
from nestling.serving.images import Floats


class Uncertainty(ABC):
    @abstractmethod
    def margins(self, probabilities: Floats, thresholds: tuple[float, ...] | None = None) -> Floats:
        """How far each row of `probabilities`, shape (images, classes), is from giving another answer."""

    @abstractmethod
    def explain(self, answers: Answers, row: int) -> str:
        """A sentence for a labeller, on what the model is unsure of in this image."""


UNCERTAINTY: ByTask[Uncertainty] = ByTask("training.tasks.{}.uncertainty", "UNCERTAINTY")
