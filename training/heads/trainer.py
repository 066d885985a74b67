"""What each method of training a head offers, and the cross-validation that the closed forms share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from nestling.analysis.arrays import Floats, Indices
from training.heads.data import FeatureSet
from training.heads.ensemble import fit_ensemble
from training.heads.linear import LinearHead


class HeadTrainer(Protocol):
    @property
    def strength(self) -> float | None:
        """The regularisation that it has chosen, if it has a choice."""

    def out_of_fold(self, rows: Indices) -> Floats:
        """Logits of shape (rows, classes), each from a head that never saw the row's family.

        It also chooses the regularisation that `fit` uses.
        """

    def fit(self, rows: Indices) -> LinearHead: ...


class ClosedFormTrainer(ABC):
    """Chooses the regularisation in `grid` whose out-of-fold logits have the least calibrated loss."""

    input_name: str
    grid: Sequence[float]

    def __init__(self, data: FeatureSet, strength: float | None = None) -> None:
        """With `strength`, no other is tried."""
        if strength is not None:
            self.grid = (strength,)
        self.data, self.strength = data, self.grid[0]

    @abstractmethod
    def solve(self, rows: Indices, grid: Sequence[float]) -> list[LinearHead]:
        """A head for each regularisation."""

    def out_of_fold(self, rows: Indices) -> Floats:
        data = self.data
        logits = np.empty((len(self.grid), len(rows), data.classes), np.float32)
        for held in data.folds(rows):
            values = data.read(self.input_name, rows[held])
            logits[:, held] = [head.logits(values) for head in self.solve(rows[~held], self.grid)]
        best = int(np.argmin([fit_ensemble([each], data.labels[rows], data.task).loss for each in logits]))
        self.strength = self.grid[best]
        return np.asarray(logits[best])

    def fit(self, rows: Indices) -> LinearHead:
        return self.solve(rows, [self.strength])[0]
