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
        balanced, likeliest = answers.balanced_probabilities[row], answers.probabilities[row].argmax()
        first, second = (f"{answers.classes[at]} ({balanced[at]:.0%})" for at in np.argsort(-balanced)[:2])
        proviso = ", were all classes equally common" if answers.prior_correction else ""
        reason = f"It is among the least sure answers: {first} or {second}{proviso}."
        if answers.policy and answers.policy.costs and answers.labels[row] != likeliest:
            reason += f" {answers.classes[likeliest]} is likeliest, but that answer would risk a higher cost."
        return reason


UNCERTAINTY = TopTwoMargin()
