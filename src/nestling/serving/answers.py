"""From a graph's outputs to calibrated answers. Each module of `tasks` has one task's kind of answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from .card import Card, ModelError
from .images import Floats
from .outputs import EMBEDDING, LOGITS
from .policies import CostModel, Doubles, Mask, Policy

BANK_FILE = "reference.npy"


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
    def from_outputs(cls, outputs: Mapping[str, Floats], card: Card, unknown: Mask) -> Self:
        """The answers that a graph's named outputs give, each of which has a row for each image."""

    @classmethod
    def from_probabilities(
        cls,
        classes: list[str],
        probabilities: Floats,
        thresholds: tuple[float, ...] | None = None,
        policy: Policy | None = None,
    ) -> Self:
        """The answers that stored probabilities give, with no image unknown."""
        return cls(classes, probabilities, np.zeros(len(probabilities), bool), thresholds, policy)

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


def calibrated_logits(outputs: Mapping[str, Floats], card: Card) -> Doubles:
    """The graph's logits, checked against the card and divided by its temperature."""
    logits, classes = outputs[LOGITS], len(card.classes)
    if logits.shape[1:] != (classes,):
        raise ModelError(f"model.json names {classes} classes, but the logits have shape {logits.shape}.")
    if not np.isfinite(logits).all():
        raise ModelError("The graph gave logits that are not finite.")
    return logits.astype(np.float64) / card.calibration.temperature


def unit_rows(rows: NDArray[np.floating]) -> Floats:
    wide = rows.astype(np.float32)
    return np.asarray(wide / np.maximum(np.linalg.norm(wide, axis=-1, keepdims=True), 1e-12))


class EmbeddingBank:
    """Nearest-neighbour detection of out-of-distribution images, from a bank of training embeddings."""

    def __init__(self, embeddings: NDArray[np.floating]) -> None:
        self._rows = unit_rows(embeddings)

    def distances(self, embeddings: Floats) -> Floats:
        """The cosine distance from each of (images, width) embeddings to its nearest in the bank."""
        if embeddings.shape[1:] != self._rows.shape[1:]:
            raise ModelError(
                f"{BANK_FILE} has shape {self._rows.shape}, which does not fit an embedding "
                f"of shape {embeddings.shape[1:]}."
            )
        # Row by row and without BLAS, whose rounding depends on the batch and whose threads spin.
        nearest = [np.einsum("bd,d->b", self._rows, row).max() for row in unit_rows(embeddings)]
        return 1 - np.array(nearest, np.float32)


@dataclass(frozen=True)
class Postprocessor:
    """All of a model but its graph: what turns the graph's outputs into answers."""

    card: Card
    bank: EmbeddingBank | None

    @classmethod
    def load(cls, folder: Path) -> "Postprocessor":
        card = Card.read(folder)
        if card.calibration.unknown_threshold is None:
            return cls(card, None)
        try:
            return cls(card, EmbeddingBank(np.load(folder / BANK_FILE, allow_pickle=False)))
        except (OSError, ValueError, EOFError) as error:
            raise ModelError(f"unknown_threshold needs {BANK_FILE}, which cannot be read: {error}") from error

    def postprocess(self, outputs: Mapping[str, Floats]) -> Answers:
        """From the graph's named outputs, each of which has a row for each image."""
        threshold = self.card.calibration.unknown_threshold
        unknown = np.zeros(len(next(iter(outputs.values()))), bool)
        if self.bank is not None and threshold is not None:
            if EMBEDDING not in outputs:
                raise ModelError("model.json sets unknown_threshold, but the graph gives no embedding.")
            unknown = self.bank.distances(outputs[EMBEDDING]) > threshold
        return self.card.answers.from_outputs(outputs, self.card, unknown)
