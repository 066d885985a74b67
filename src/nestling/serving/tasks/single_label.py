"""One class for each image: the softmax's likeliest or, if costs are set, the one of least expected cost."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..answers import Answers, calibrated_logits
from ..card import Card
from ..images import Floats
from ..policies import CostMatrix, Doubles, Mask, Policy, softmax


class MulticlassAnswers(Answers):
    is_default = True
    cost_model = CostMatrix
    compared = "{} labels"

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, Floats], card: Card, unknown: Mask) -> Self:
        probabilities = softmax(calibrated_logits(outputs, card)).astype(np.float32)
        return cls(card.classes, probabilities, unknown, policy=card.policy)

    @staticmethod
    def decisions(classes: Sequence[str]) -> Sequence[str | None]:
        return [None]

    @staticmethod
    def by_decision(marks: Mask) -> Mask:
        return np.asarray(marks.any(axis=1, keepdims=True))

    @property
    def decision_confidences(self) -> Doubles:
        """An answer that is only cheap, and not the likeliest, never counts as confident."""
        posteriors = (self.policy or Policy(())).posteriors(self.probabilities)
        return np.where(posteriors.argmax(axis=1) == self.labels, posteriors.max(axis=1), 0)[:, None]

    @cached_property
    def chosen(self) -> Mask:
        if self.policy and self.policy.costs:
            best = self.policy.cost_matrix.cheapest(self.policy.posteriors(self.probabilities))
        else:
            best = self.probabilities.argmax(axis=1)
        return np.asarray(np.arange(len(self.classes)) == best[:, None])

    @property
    def labels(self) -> NDArray[np.intp]:
        return np.asarray(self.chosen.argmax(axis=1))

    def distances(self, other: Self) -> Floats:
        """The total-variation distance."""
        return np.asarray(np.abs(self.probabilities - other.probabilities).sum(axis=1) / 2)

    def summary(self, row: int) -> dict[str, Any]:
        return {"label": self.chosen_classes(row)[0]}


ANSWERS = MulticlassAnswers
