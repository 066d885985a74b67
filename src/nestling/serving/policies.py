"""A policy: what each mistake costs, and how sure an answer must be to need no review."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .images import Floats

ANY = "*"
Costs = Mapping[str, Mapping[str, float]]
"""By the true class, and then by the answer."""
Doubles = NDArray[np.float64]


def cost_matrix(costs: Costs, classes: Sequence[str]) -> Doubles:
    """A row for each true class, and a column for each answer.

    A pair that is named has its own cost. Where both `TRUTH.*` and `*.ANSWER` apply, the greater counts.
    """
    missed, false = _wildcards(costs, classes)
    matrix = np.nan_to_num(np.fmax.outer(missed, false), nan=costs.get(ANY, {}).get(ANY, 1))
    number = {name: at for at, name in enumerate(classes)}
    for truth in costs.keys() & number.keys():
        for answer in costs[truth].keys() & number.keys():
            matrix[number[truth], number[answer]] = costs[truth][answer]
    np.fill_diagonal(matrix, 0)
    return np.asarray(matrix)


def tag_costs(costs: Costs, tags: Sequence[str]) -> Doubles:
    """Two rows: what it costs to miss each tag, and to give it falsely."""
    return np.nan_to_num(_wildcards(costs, tags), nan=costs.get(ANY, {}).get(ANY, 1))


def _wildcards(costs: Costs, classes: Sequence[str]) -> Doubles:
    missed = [costs.get(name, {}).get(ANY, math.nan) for name in classes]
    return np.array([missed, [costs.get(ANY, {}).get(name, math.nan) for name in classes]], np.float64)


def logs_of(probabilities: Floats) -> Doubles:
    return np.asarray(np.log(np.maximum(probabilities, np.finfo(np.float32).tiny), dtype=np.float64))


def softmax(logits: Doubles) -> Doubles:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def sigmoid(logits: Doubles) -> Doubles:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


@dataclass(frozen=True)
class Policy:
    """`policy` in model.json, with the card's classes."""

    classes: Sequence[str]
    costs: Costs = field(default_factory=dict)
    power: float = 1.0
    offsets: Sequence[float] = ()
    """With `power`, they turn probabilities that take all classes to be equally common into real chances."""
    min_precision: float = 0.0
    sure: Sequence[float | None] = ()
    """The least chance that needs no review: one, or one for each tag. With None, no chance is enough."""

    @cached_property
    def matrix(self) -> Doubles:
        return cost_matrix(self.costs, self.classes)

    @cached_property
    def thresholds(self) -> tuple[float, ...]:
        """For each tag, the probability from which giving it costs less than withholding it."""
        missed, false = tag_costs(self.costs, self.classes)
        odds = np.divide(false, missed + false, out=np.full(len(missed), 0.5), where=missed + false > 0)
        return tuple(odds.tolist())

    def over(self, thresholds: tuple[float, ...]) -> tuple[float, ...]:
        """A model's own thresholds hold, unless costs are set."""
        return self.thresholds if self.costs else thresholds

    def chances(self, probabilities: Floats) -> Doubles:
        """For a model that answers with one class, given how common each really is."""
        return softmax(self.power * logs_of(probabilities) + np.array(self.offsets or 0.0))

    def cheapest(self, probabilities: Floats) -> NDArray[np.intp]:
        """Of answers that cost the same, it takes the likeliest."""
        chances = self.chances(probabilities)
        # Without BLAS, whose rounding depends on the batch.
        expected = np.einsum("it,ta->ia", chances, self.matrix)
        return np.asarray(np.where(expected == expected.min(axis=1)[:, None], chances, -1).argmax(axis=1))

    def document(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in KEYS}


KEYS = ("costs", "power", "offsets", "min_precision", "sure")
