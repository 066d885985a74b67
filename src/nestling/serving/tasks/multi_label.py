"""Any number of tags for each image: those whose sigmoid reaches the tag's own decision threshold."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ..answers import AnswerRules, Answers
from ..images import Floats
from ..outputs import LOGITS
from ..policies import BinaryCosts, Doubles, Mask


class TagAnswers(Answers):
    has_thresholds = True
    more_fields: ClassVar[Mapping[str, Any]] = {"labels": list[str]}
    cost_model = BinaryCosts
    compared = "the tags of {} images"

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, Floats], card: AnswerRules, unknown: Mask) -> Self:
        logits = card.calibration.scaled(outputs[LOGITS])
        sigmoids = np.exp(-np.logaddexp(0, -logits)).astype(np.float32)
        return cls(card.classes, sigmoids, unknown, card.calibration.thresholds, card.policy)

    @staticmethod
    def decisions(classes: Sequence[str]) -> Sequence[str | None]:
        return classes

    @staticmethod
    def by_decision(marks: Mask) -> Mask:
        return marks

    @property
    def decision_confidences(self) -> Doubles:
        """Precision is promised only for the tags that are given."""
        return self.probabilities.astype(np.float64) * self.chosen

    @property
    def thresholds(self) -> tuple[float, ...]:
        fitted = self.fitted_thresholds or (0.5,) * len(self.classes)
        if not (self.policy and self.policy.costs):
            return fitted
        costs = BinaryCosts(self.policy.costs, self.policy.classes)
        kept = ~costs.priced & self.policy.keeps_thresholds
        return tuple(np.where(kept, fitted, costs.thresholds()).tolist())

    @cached_property
    def chosen(self) -> Mask:
        return np.asarray(self.probabilities >= np.array(self.thresholds, np.float32))

    @property
    def labels(self) -> NDArray[np.intp]:
        """The likeliest tag, whether or not it is given."""
        return np.asarray(self.probabilities.argmax(axis=1))

    def distances(self, other: Self) -> Floats:
        """The most that any one tag's probability differs."""
        return np.asarray(np.abs(self.probabilities - other.probabilities).max(axis=1))

    def summary(self, row: int) -> dict[str, Any]:
        return {"labels": self.chosen_classes(row)}

    def predictions(self) -> list[dict[str, Any]]:
        return [prediction | self.summary(row) for row, prediction in enumerate(super().predictions())]

    def as_array(self) -> NDArray[Any]:
        """A record for each image, of `probabilities` and `labels`."""
        each = (len(self.classes),)
        records = np.empty(len(self.unknown), [("probabilities", "<f4", each), ("labels", "?", each)])
        records["probabilities"], records["labels"] = self.probabilities, self.chosen
        return records


ANSWERS = TagAnswers
