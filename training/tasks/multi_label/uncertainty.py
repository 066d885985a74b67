"""The margin of the tag that is nearest to its threshold."""

import numpy as np

from nestling.serving.answers import Answers
from nestling.serving.images import Floats
from training.tasks.uncertainty import Uncertainty


class ThresholdMargin(Uncertainty):
    def margins(self, probabilities: Floats, thresholds: tuple[float, ...] | None = None) -> Floats:
        """A distance counts as a share of the room on its side of the threshold, which is 0.5 by default."""
        edges = np.array(thresholds or 0.5, np.float32).clip(1e-6, 1 - 1e-6)
        room = np.where(probabilities >= edges, 1 - edges, edges)
        return np.asarray((np.abs(probabilities - edges) / room).min(axis=1))

    def explain(self, answers: Answers, row: int) -> str:
        probabilities = answers.probabilities[row]
        tag = int(np.abs(probabilities - np.array(answers.thresholds)).argmin())
        return f"The model is least sure whether it has {answers.classes[tag]} ({probabilities[tag]:.0%})."


UNCERTAINTY = ThresholdMargin()
