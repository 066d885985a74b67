"""A model's answers for some images. Each module of `tasks` has one task's kind of answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from .calibration import Calibration, DetectorCard, PriorCorrection
from .images import Floats
from .outputs import ANOMALY_SCORE, LOGITS
from .policies import CostModel, Doubles, Mask, Policy

ANOMALY = "anomaly"
"""The answer for an image that a model's detector flags, unless the model can name the defect."""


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


class GoodClass(NamedTuple):
    """A card's detector of good parts. It has the class by its column, which outlasts a renaming."""

    column: int
    threshold: float
    rate: float

    @classmethod
    def of(cls, card: AnswerRules) -> Self | None:
        if not card.detector or card.detector.normal is None:
            return None
        return cls(card.classes.index(card.detector.normal), card.detector.threshold, card.detector.rate)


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
    good: GoodClass | None = None
    anomaly_scores: Floats | None = None
    """Of shape (images,). It is set together with `good`."""

    is_default: ClassVar[bool] = False
    """Whether this is the task of a card that names none."""
    has_thresholds: ClassVar[bool] = False
    """Whether its card may have a decision threshold for each class."""
    names_defects: ClassVar[bool] = True
    """False if it only tells good parts from all the others."""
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

    @classmethod
    def added_fields(cls, good: GoodClass | None) -> Mapping[str, Any]:
        """`more_fields`, with the score of a model that has a detector of good parts."""
        return {**cls.more_fields, ANOMALY_SCORE: float} if good else cls.more_fields

    def inspected(self, card: AnswerRules, scores: Floats | None) -> Self:
        """With the scores of the card's detector, one for each image, if it is a detector of good parts."""
        if scores is None or not (good := GoodClass.of(card)):
            return self
        return replace(self, good=good, anomaly_scores=scores.reshape(-1))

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
        """Marks the classes that the probabilities lead to. `given` has the answers, after any detector."""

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
    def normal(self) -> str | None:
        """The class of good parts, if the model has a detector of those."""
        return self.classes[self.good.column] if self.good else None

    @cached_property
    def overruled(self) -> Mask:
        """Marks the images that a classifier calls good and its detector does not."""
        if self.good is None or self.anomaly_scores is None or not self.names_defects:
            return np.zeros(len(self.unknown), bool)
        return np.asarray(self.chosen[:, self.good.column] & (self.anomaly_scores > self.good.threshold))

    @property
    def names(self) -> list[str]:
        """Every answer that the model can give: its classes, and then any that only its detector has."""
        return [*self.classes, ANOMALY] if self.good and ANOMALY not in self.classes else self.classes

    @cached_property
    def given(self) -> Mask:
        """Of shape (images, names): what each image is answered with."""
        if not self.good:
            return self.chosen
        marks = np.pad(self.chosen, ((0, 0), (0, len(self.names) - len(self.classes))))
        marks[self.overruled] = np.arange(len(self.names)) == self.names.index(ANOMALY)
        return marks

    def expected(self, label: str) -> str:
        """The right answer for an image of this class."""
        return label if self.names_defects or label == self.normal else ANOMALY

    @property
    def confidences(self) -> Floats:
        """An overruled image has the share of good parts that its detector promises to pass."""
        own = self.probabilities[np.arange(len(self.probabilities)), self.labels]
        return np.asarray(np.where(self.overruled, np.float32(1 - self.good.rate), own) if self.good else own)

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
        return np.asarray(doubtful.any(axis=1) | self.unknown | self.overruled)

    def chosen_classes(self, row: int) -> list[str]:
        """The classes that an image is answered with, the likeliest first."""
        if self.overruled[row]:
            return [ANOMALY]
        columns = sorted(np.flatnonzero(self.chosen[row]), key=lambda at: -self.probabilities[row, at])
        return list(dict.fromkeys(self.classes[column] for column in columns))

    def predictions(self) -> list[dict[str, Any]]:
        """Each image's answer, as the endpoint's JSON has it."""
        # Seven places are what float32 holds; further digits would be noise.
        rows, confidences = (
            each.astype(np.float64).round(7).tolist() for each in (self.probabilities, self.confidences)
        )
        return [
            {
                "label": ANOMALY if self.overruled[at] else self.classes[label],
                "confidence": confidences[at],
                "unknown": bool(self.unknown[at]),
                "review": bool(self.review[at]),
                "probabilities": dict(zip(self.classes, rows[at], strict=True)),
                **self._score(at),
            }
            for at, label in enumerate(self.labels)
        ]

    def _score(self, row: int) -> dict[str, float]:
        scores = self.anomaly_scores
        return {} if scores is None else {ANOMALY_SCORE: round(float(scores[row]), 5)}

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
