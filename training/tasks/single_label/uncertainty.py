"""The margin between the two likeliest classes."""

import numpy as np

from nestling.serving.answers import Answers
from nestling.serving.images import Floats
from training.tasks.uncertainty import Uncertainty


class TopTwoMargin(Uncertainty):
    def margins(self, probabilities: Floats, thresholds: tuple[float, ...] | None = None) -> Floats:
        top = np.partition(probabilities, -2, axis=1)
        return np.asarray(top[:, -1] - top[:, -2])

    def explain(self, answers: Answers, row: int) -> str:
        probabilities = answers.probabilities[row]
        closest = np.argsort(-answers.balanced_probabilities[row])[:2]
        first, second = (f"{answers.classes[at]} ({probabilities[at]:.0%})" for at in closest)
        return f"It is among the least sure answers: {first} or {second}."


UNCERTAINTY = TopTwoMargin()
