"""A model's answers for some images. Each module of `tasks` has one task's kind of answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from .calibration import Calibration, DetectorCard, PriorCorrection
from .images import Floats
from .outputs import LOGITS
from .policies import CostModel, Doubles, Mask, Policy


class AnswerRules(Protocol):
    """The part of a model's card that its answers follow."""

    @property
    def classes(self) -> list[str]: ...

    @property
    def calibration(self) -> Calibration: ...

    @property
    def policy(self) -> Policy | None: ...

    @property
    def detector(self) -> DetectorCard | None: ...


@dataclass(frozen=True)
class Answers(ABC):
    """A model's answers for some images. Every field that is an array has a row for each image."""

    classes: list[str]
    probabilities: Floats
    """Of shape (images, classes)."""
    unknown: Mask
    fitted_thresholds: tuple[float, ...] | None = None
    """The card's `calibration.thresholds`."""
    policy: Policy | None = None
    prior_correction: PriorCorrection | None = None
    """The one that `probabilities` have been through."""

    is_default: ClassVar[bool] = False
    """Whether this is the task of a card that names none."""
    has_thresholds: ClassVar[bool] = False
    """Whether its card may have a decision threshold for each class."""
    outputs: ClassVar[tuple[str, ...]] = (LOGITS,)
    """The graph's outputs that `from_outputs` reads."""
    more_fields: ClassVar[Mapping[str, Any]] = {}
    """The keys that it adds to a prediction, with their types."""
    cost_model: ClassVar[type[CostModel]]
    compared: ClassVar[str]
    """What Verify compares on `{}` images, in words."""

    @classmethod
    @abstractmethod
    def from_outputs(cls, outputs: Mapping[str, Floats], card: AnswerRules, unknown: Mask) -> Self:
        """The answers that a graph's named outputs give, each of which has a row for each image."""

    @classmethod
    def from_probabilities(
        cls,
        classes: list[str],
        probabilities: Floats,
        thresholds: tuple[float, ...] | None = None,
        policy: Policy | None = None,
        prior_correction: PriorCorrection | None = None,
    ) -> Self:
        """The answers that stored probabilities give, with no image unknown."""
        unknown = np.zeros(len(probabilities), bool)
        return cls(classes, probabilities, unknown, thresholds, policy, prior_correction)

    def corrected(self, correction: PriorCorrection | None) -> Self:
        """With a prior correction applied to probabilities that have had none."""
        if correction is None:
            return self
        probabilities = correction.apply(self.probabilities).astype(np.float32)
        return replace(self, probabilities=probabilities, prior_correction=correction)

    @cached_property
    def balanced_probabilities(self) -> Floats:
        """As they were before any prior correction, of shape (images, classes)."""
        if self.prior_correction is None:
            return self.probabilities
        return self.prior_correction.undo(self.probabilities).astype(np.float32)

    @staticmethod
    @abstractmethod
    def decisions(classes: Sequence[str]) -> Sequence[str | None]:
        """The separate decisions that make up an answer, each by its class, or None if it is among all."""

    @staticmethod
    @abstractmethod
    def by_decision(marks: Mask) -> Mask:
        """From shape (images, classes) to (images, decisions): whether any of its classes is marked."""

    @property
    @abstractmethod
    def decision_confidences(self) -> Doubles:
        """The probability that each decision is right, or 0 where it must not count as confident."""

    @cached_property
    @abstractmethod
    def chosen(self) -> Mask:
        """Marks the classes that each image is answered with. Whatever needs an answer gets it from here."""

    @property
    @abstractmethod
    def labels(self) -> NDArray[np.intp]:
        """The index of the one class that stands for each image's answer."""

    @abstractmethod
    def distances(self, other: Self) -> Floats:
        """How far each image's probabilities are from those that `other` gives it, from 0 to 1."""

    @abstractmethod
    def summary(self, row: int) -> dict[str, Any]:
        """One image's answer, as the endpoint logs it."""

    @property
    def thresholds(self) -> tuple[float, ...] | None:
        """The decision thresholds that are in force, for a task that has any."""
        return None

    @property
    def confidences(self) -> Floats:
        return np.asarray(self.probabilities[np.arange(len(self.probabilities)), self.labels])

    @property
    def reviews(self) -> bool:
        """Whether the model ever asks for a review."""
        return bool(self.policy and self.policy.confidence_thresholds)

    @cached_property
    def review(self) -> Mask:
        if not (self.policy and self.reviews):
            return np.zeros(len(self.unknown), bool)
        thresholds = [np.inf if each is None else each for each in self.policy.confidence_thresholds]
        doubtful = (self.decision_confidences < thresholds) & self.by_decision(self.chosen)
        return np.asarray(doubtful.any(axis=1) | self.unknown)

    def chosen_classes(self, row: int) -> list[str]:
        """The classes that an image is answered with, the likeliest first."""
        columns = sorted(np.flatnonzero(self.chosen[row]), key=lambda at: -self.probabilities[row, at])
        return list(dict.fromkeys(self.classes[column] for column in columns))

    def predictions(self) -> list[dict[str, Any]]:
        """Each image's answer, as the endpoint's JSON has it."""
        # Seven places are what float32 holds; further digits would be noise.
        rows = self.probabilities.astype(np.float64).round(7).tolist()
        return [
            {
                "label": self.classes[label],
                "confidence": row[label],
                "unknown": bool(unknown),
                "review": bool(review),
                "probabilities": dict(zip(self.classes, row, strict=True)),
            }
            for row, label, unknown, review in zip(rows, self.labels, self.unknown, self.review, strict=True)
        ]

    def as_array(self) -> NDArray[Any]:
        """What the endpoint's NPY reply holds."""
        return self.probabilities

    def take(self, rows: Mask) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in self._arrays()})

    def followed_by(self, others: Sequence[Self]) -> Self:
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in (self, *others)]) for name in self._arrays()
        }
        return replace(self, **joined)

    def _arrays(self) -> list[str]:
        return [each.name for each in fields(self) if isinstance(getattr(self, each.name), np.ndarray)]
