"""One class for each image: the likeliest if classes were equally common or, with costs, the cheapest."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..answers import AnswerRules, Answers
from ..calibration import PriorCorrection
from ..images import Floats
from ..outputs import ANOMALY_SCORE, LOGITS
from ..policies import CostMatrix, Doubles, Mask, Policy, softmax


class MulticlassAnswers(Answers):
    is_default = True
    cost_model = CostMatrix
    compared = "{} labels"

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, Floats], card: AnswerRules, unknown: Mask) -> Self:
        probabilities = softmax(card.calibration.scaled(outputs[LOGITS])).astype(np.float32)
        answers = cls(card.classes, probabilities, unknown, policy=card.policy)
        corrected = answers.corrected(card.calibration.prior_correction)
        return corrected.inspected(card, outputs.get(ANOMALY_SCORE))

    @staticmethod
    def decisions(classes: Sequence[str]) -> Sequence[str | None]:
        return [None]

    @staticmethod
    def by_decision(marks: Mask) -> Mask:
        return np.asarray(marks.any(axis=1, keepdims=True))

    @cached_property
    def _posteriors(self) -> Doubles:
        """For the dataset's class shares. A card of format 2 has the prior correction in its policy."""
        policy = self.policy or Policy(())
        return PriorCorrection(policy.inverse_temperature, policy.bias).apply(self.probabilities)

    @property
    def decision_confidences(self) -> Doubles:
        """An answer that is not the likeliest never counts as confident."""
        posteriors = self._posteriors
        return np.where(posteriors.argmax(axis=1) == self.labels, posteriors.max(axis=1), 0)[:, None]

    @cached_property
    def chosen(self) -> Mask:
        if self.policy and self.policy.costs:
            best = self.policy.cost_matrix.cheapest(self._posteriors)
        else:
            # The likeliest class of all would seldom be a rare one.
            best = self.balanced_probabilities.argmax(axis=1)
        return np.asarray(np.arange(len(self.classes)) == best[:, None])

    @property
    def labels(self) -> NDArray[np.intp]:
        return np.asarray(self.chosen.argmax(axis=1))

    def distances(self, other: Self) -> Floats:
        """The total-variation distance."""
        return np.asarray(np.abs(self.probabilities - other.probabilities).sum(axis=1) / 2)

    def summary(self, row: int) -> dict[str, Any]:
        return {"label": self.chosen_classes(row)[0], **self._score(row)}


ANSWERS = MulticlassAnswers
