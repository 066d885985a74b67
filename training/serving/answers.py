"""From a graph's outputs to calibrated answers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .card import Card, ModelError
from .images import Floats

BANK_FILE = "reference.npy"


def choose(probabilities: Floats, thresholds: tuple[float, ...] | None = None) -> NDArray[np.bool_]:
    """Marks the classes that each row is answered with. Whatever needs an answer gets it from here.

    With thresholds they are all those that reach their own, and without, the likeliest.
    """
    if thresholds is not None:
        return np.asarray(probabilities >= np.array(thresholds, np.float32))
    return np.asarray(np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1, keepdims=True))


@dataclass(frozen=True)
class Answers:
    """A row for each image. The columns of `probabilities` follow the card's classes."""

    probabilities: Floats
    unknown: NDArray[np.bool_]
    thresholds: tuple[float, ...] | None = None
    """Set if the classes are tags."""

    @cached_property
    def chosen(self) -> NDArray[np.bool_]:
        return choose(self.probabilities, self.thresholds)

    @property
    def labels(self) -> NDArray[np.intp]:
        """One class for each image. Of tags it is the likeliest, whether or not that is given."""
        return np.asarray(choose(self.probabilities).argmax(axis=1))

    @property
    def confidences(self) -> Floats:
        return np.asarray(self.probabilities[np.arange(len(self.probabilities)), self.labels])

    def tags(self, row: int) -> list[int]:
        """The classes that an image is answered with, the likeliest first."""
        chosen: list[int] = np.flatnonzero(self.chosen[row]).tolist()
        return sorted(chosen, key=lambda column: -self.probabilities[row, column])


def unit_rows(rows: NDArray[np.floating]) -> Floats:
    wide = rows.astype(np.float32)
    return np.asarray(wide / np.maximum(np.linalg.norm(wide, axis=-1, keepdims=True), 1e-12))


class Bank:
    """Training embeddings that stand for what the model knows."""

    def __init__(self, embeddings: NDArray[np.floating]) -> None:
        self._rows = unit_rows(embeddings)

    def distances(self, embeddings: Floats) -> Floats:
        """The cosine distance from each embedding to its nearest in the bank."""
        if embeddings.shape[1:] != self._rows.shape[1:]:
            raise ModelError(
                f"{BANK_FILE} has shape {self._rows.shape}, which does not fit an embedding "
                f"of shape {embeddings.shape[1:]}."
            )
        # Row by row and without BLAS, whose rounding depends on the batch and whose threads spin.
        nearest = [np.einsum("bd,d->b", self._rows, row).max() for row in unit_rows(embeddings)]
        return 1 - np.array(nearest, np.float32)


@dataclass(frozen=True)
class Calibrated:
    """All of a model but its graph."""

    card: Card
    bank: Bank | None

    @classmethod
    def load(cls, folder: Path) -> "Calibrated":
        card = Card.read(folder)
        if card.calibration.unknown_threshold is None:
            return cls(card, None)
        try:
            return cls(card, Bank(np.load(folder / BANK_FILE, allow_pickle=False)))
        except (OSError, ValueError, EOFError) as error:
            raise ModelError(f"unknown_threshold needs {BANK_FILE}, which cannot be read: {error}") from error

    def answer(self, logits: Floats, embeddings: Floats | None = None) -> Answers:
        classes = len(self.card.classes)
        if logits.shape[1:] != (classes,):
            raise ModelError(f"model.json names {classes} classes, but the logits have shape {logits.shape}.")
        if not np.isfinite(logits).all():
            raise ModelError("The graph gave logits that are not finite.")
        scaled = logits.astype(np.float64) / self.card.calibration.temperature
        thresholds = self.card.thresholds
        probabilities = (_softmax(scaled) if thresholds is None else _sigmoid(scaled)).astype(np.float32)

        threshold = self.card.calibration.unknown_threshold
        if self.bank is None or threshold is None:
            return Answers(probabilities, np.zeros(len(logits), bool), thresholds)
        if embeddings is None:
            raise ModelError("model.json sets unknown_threshold, but the graph gives no embedding.")
        return Answers(probabilities, self.bank.distances(embeddings) > threshold, thresholds)


def _softmax(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _sigmoid(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))
