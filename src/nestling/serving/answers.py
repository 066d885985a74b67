"""From a graph's outputs to calibrated answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .card import Card, ModelError
from .images import Floats
from .policies import Doubles, Policy, sigmoid, softmax, tag_costs

BANK_FILE = "reference.npy"


def choose(
    probabilities: Floats, thresholds: tuple[float, ...] | None = None, policy: Policy | None = None
) -> NDArray[np.bool_]:
    """Marks the classes that each row is answered with. Whatever needs an answer gets it from here.

    With thresholds they are all those that reach their own. Without, it is the one with the least expected
    cost, or the likeliest if no costs are set.
    """
    if thresholds is not None:
        return np.asarray(probabilities >= np.array(thresholds, np.float32))
    best = policy.cheapest(probabilities) if policy and policy.costs else probabilities.argmax(axis=1)
    return np.asarray(np.arange(probabilities.shape[1]) == best[:, None])


@dataclass(frozen=True)
class Answers:
    """A row for each image. The columns of `probabilities` follow the card's classes."""

    probabilities: Floats
    unknown: NDArray[np.bool_]
    thresholds: tuple[float, ...] | None = None
    """Set if the classes are tags."""
    policy: Policy | None = None

    @cached_property
    def chosen(self) -> NDArray[np.bool_]:
        return choose(self.probabilities, self.thresholds, self.policy)

    @property
    def sureness(self) -> Doubles:
        """The chance that each answer is right, in one column or, for tags, in a column for each.

        A class that is not the likeliest has none, so an answer that is only cheap never counts as sure.
        """
        if self.thresholds is not None:
            return self.probabilities.astype(np.float64)
        chances = (self.policy or Policy(())).chances(self.probabilities)
        return np.asarray(np.where(chances.argmax(axis=1) == self.labels, chances.max(axis=1), 0)[:, None])

    @property
    def prices(self) -> Doubles:
        """What mistakes cost under its policy: `cost_matrix` or, for tags, `tag_costs`."""
        assert self.policy
        return (
            self.policy.matrix
            if self.thresholds is None
            else tag_costs(self.policy.costs, self.policy.classes)
        )

    @property
    def reviews(self) -> bool:
        """Whether the model ever asks for a review."""
        return bool(self.policy and self.policy.sure)

    @cached_property
    def review(self) -> NDArray[np.bool_]:
        if not (self.policy and self.reviews):
            return np.zeros(len(self.unknown), bool)
        doubtful = self.sureness < [np.inf if least is None else least for least in self.policy.sure]
        if self.thresholds is not None:
            doubtful &= self.chosen
        return np.asarray(doubtful.any(axis=1) | self.unknown)

    @property
    def labels(self) -> NDArray[np.intp]:
        """One class for each image. Of tags it is the likeliest, whether or not that is given."""
        return np.asarray((self.chosen if self.thresholds is None else self.probabilities).argmax(axis=1))

    @property
    def confidences(self) -> Floats:
        return np.asarray(self.probabilities[np.arange(len(self.probabilities)), self.labels])

    def tags(self, row: int) -> list[int]:
        """The classes that an image is answered with, the likeliest first."""
        chosen: list[int] = np.flatnonzero(self.chosen[row]).tolist()
        return sorted(chosen, key=lambda column: -self.probabilities[row, column])


def under_policy(
    fields: Mapping[str, Any], classes: Sequence[str], probabilities: Floats, own: tuple[float, ...] | None
) -> Answers:
    """What a model with this policy would make of stored probabilities. `own` are its tags' thresholds."""
    policy = Policy(classes, **fields)
    return Answers(probabilities, np.zeros(len(probabilities), bool), own and policy.over(own), policy)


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
        thresholds, policy = self.card.thresholds, self.card.policy
        probabilities = (softmax(scaled) if thresholds is None else sigmoid(scaled)).astype(np.float32)

        threshold = self.card.calibration.unknown_threshold
        if self.bank is None or threshold is None:
            return Answers(probabilities, np.zeros(len(logits), bool), thresholds, policy)
        if embeddings is None:
            raise ModelError("model.json sets unknown_threshold, but the graph gives no embedding.")
        return Answers(probabilities, self.bank.distances(embeddings) > threshold, thresholds, policy)
