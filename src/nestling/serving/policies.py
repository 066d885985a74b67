"""A decision policy: cost-sensitive answers, and the confidence thresholds under which a person reviews."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .images import Floats

ANY = "*"
Costs = Mapping[str, Mapping[str, float]]
"""By the true class, and then by the answer."""
Doubles = NDArray[np.float64]
Mask = NDArray[np.bool_]

# Each key of `policy` in model.json, with its field of `Policy`.
STORED_FIELDS = {
    "costs": "costs",
    "power": "inverse_temperature",
    "offsets": "bias",
    "min_precision": "min_precision",
    "sure": "confidence_thresholds",
    "keeps_thresholds": "keeps_thresholds",
}
# Expected costs this close are a tie, so that a device's float32 arithmetic decides as float64 does.
TIED_COST_RATIO = 1 + 1e-5


def log_probabilities(probabilities: Floats) -> Doubles:
    return np.asarray(np.log(np.maximum(probabilities, np.finfo(np.float32).tiny), dtype=np.float64))


def softmax(logits: Doubles) -> Doubles:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


class CostModel(ABC):
    """What mistakes cost. `truth` and `chosen` mark classes, and have shape (images, classes)."""

    table: Doubles
    priced: Mask
    """The classes whose answers these costs decide. The others are answered as the model was trained to."""

    def __init__(self, costs: Costs, classes: Sequence[str]) -> None:
        self.priced = np.full(len(classes), bool(costs))
        self._default = costs.get(ANY, {}).get(ANY, 1)
        self._misses = np.array([costs.get(name, {}).get(ANY, math.nan) for name in classes], float)
        self._false_alarms = np.array([costs.get(ANY, {}).get(name, math.nan) for name in classes], float)

    @abstractmethod
    def of(self, truth: Mask, chosen: Mask) -> Doubles:
        """The cost of each image's answer."""

    @abstractmethod
    def best_constant(self, counts: Doubles, images: float) -> Mask:
        """The cheapest answer to give all of `images`, of which `counts` have each class."""

    @abstractmethod
    def worst(self, positive: Mask) -> tuple[float, float]:
        """The most that a miss of these classes costs, and the most that a false alarm does."""

    @abstractmethod
    def comparable(self, truth: Mask, ours: Mask, theirs: Mask) -> tuple[Mask, Mask]:
        """The images, and the classes, on which to compare two models that have these classes."""


class CostMatrix(CostModel):
    """For a choice of one class. `table` has a row for each true class, and a column for each answer.

    A pair that is named has its own cost. Where both `TRUTH.*` and `*.ANSWER` apply, the greater counts.
    """

    def __init__(self, costs: Costs, classes: Sequence[str]) -> None:
        super().__init__(costs, classes)
        self.table = np.nan_to_num(np.fmax.outer(self._misses, self._false_alarms), nan=self._default)
        index = {name: at for at, name in enumerate(classes)}
        for truth in costs.keys() & index.keys():
            for answer in costs[truth].keys() & index.keys():
                self.table[index[truth], index[answer]] = costs[truth][answer]
        np.fill_diagonal(self.table, 0)

    def of(self, truth: Mask, chosen: Mask) -> Doubles:
        return np.asarray(self.table[truth.argmax(axis=1), chosen.argmax(axis=1)])

    def best_constant(self, counts: Doubles, images: float) -> Mask:
        return np.asarray(np.arange(len(counts)) == (counts @ self.table).argmin())

    def worst(self, positive: Mask) -> tuple[float, float]:
        misses, false_alarms = self.table[positive][:, ~positive], self.table[~positive][:, positive]
        return float(misses.max()), float(false_alarms.max())

    def comparable(self, truth: Mask, ours: Mask, theirs: Mask) -> tuple[Mask, Mask]:
        return np.asarray((truth & theirs).any(axis=1)), np.ones_like(ours)

    def cheapest(self, posteriors: Doubles) -> NDArray[np.intp]:
        """The Bayes decision: each image's class of least expected cost. A tie goes to the likeliest."""
        # Without BLAS, whose rounding depends on the batch.
        expected = np.einsum("it,ta->ia", posteriors, self.table)
        tied = expected <= expected.min(axis=1)[:, None] * TIED_COST_RATIO
        return np.asarray(np.where(tied, posteriors, -1).argmax(axis=1))


class BinaryCosts(CostModel):
    """For a yes or no on each class. `table` has a row of the costs of misses, and one of false alarms."""

    def __init__(self, costs: Costs, classes: Sequence[str]) -> None:
        super().__init__(costs, classes)
        given = np.array([self._misses, self._false_alarms])
        self.table = np.nan_to_num(given, nan=self._default)
        self.priced = ~np.isnan(given).all(axis=0) | (ANY in costs.get(ANY, {}))

    def of(self, truth: Mask, chosen: Mask) -> Doubles:
        return np.asarray((truth & ~chosen) @ self.table[0] + (chosen & ~truth) @ self.table[1])

    def best_constant(self, counts: Doubles, images: float) -> Mask:
        return np.asarray(self.table[1] * (images - counts) < self.table[0] * counts)

    def worst(self, positive: Mask) -> tuple[float, float]:
        return float(self.table[0, positive].max()), float(self.table[1, positive].max())

    def comparable(self, truth: Mask, ours: Mask, theirs: Mask) -> tuple[Mask, Mask]:
        return np.full(len(truth), theirs.any()), ours & theirs

    def thresholds(self) -> tuple[float, ...]:
        """For each class, the probability from which a yes costs less than a no."""
        total = self.table.sum(axis=0)
        return tuple(np.divide(self.table[1], total, out=np.full(len(total), 0.5), where=total > 0).tolist())


@dataclass(frozen=True)
class Policy:
    """`policy` in model.json, with the card's classes."""

    classes: Sequence[str]
    costs: Costs = field(default_factory=dict)
    inverse_temperature: float = 1.0
    bias: Sequence[float] = ()
    """With `inverse_temperature`, the prior correction of a card of format 2. Later ones leave both unset."""
    min_precision: float = 0.0
    confidence_thresholds: Sequence[float | None] = ()
    """For each decision, the least confidence that needs no review. With None, no confidence is enough."""
    keeps_thresholds: bool = False
    """Whether a tag with no cost keeps its fitted threshold. In a card of format 2 it has 0.5."""

    @classmethod
    def from_document(cls, classes: Sequence[str], document: Mapping[str, Any]) -> Self:
        return cls(classes, **{STORED_FIELDS[key]: value for key, value in document.items()})

    def document(self) -> dict[str, Any]:
        document = {key: getattr(self, name) for key, name in STORED_FIELDS.items()}
        return {key: value for key, value in document.items() if value is not False}

    @cached_property
    def cost_matrix(self) -> CostMatrix:
        """It is kept here, since it can have millions of cells and every request needs it."""
        return CostMatrix(self.costs, self.classes)
