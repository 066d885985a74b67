"""The train and validation images as one set, with all that the backbone's pass gave for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nestling.serving.images import Floats
from nestling.serving.outputs import EMBEDDING, PATCHES
from training.data.examples import Examples, Labels
from training.export.calibration import in_turns
from training.heads.linear import Part
from training.tasks.task import TrainingTask

# Rows of the set, in rising order. Those of the train split come first.
Rows = NDArray[np.intp]

FOLDS = 5
_CHUNK, _PIECE = 64, 8192


class HeldOut(NamedTuple):
    """Logits for images whose families the heads had not trained on."""

    rows: Rows
    logits: Floats


@dataclass(frozen=True)
class Data:
    task: TrainingTask[Any]
    classes: int
    labels: Labels
    families: Labels
    vectors: Mapping[str, tuple[Floats, Floats]]
    """By the output's name, the train split's and the validation split's. They may lie on disk."""
    patches: Mapping[int, NDArray[np.float16]]
    """By row, for the images that have them."""

    @property
    def train(self) -> Rows:
        return np.arange(len(self.vectors[EMBEDDING][0]))

    @property
    def validation(self) -> Rows:
        return self.all[len(self.train) :]

    @property
    def all(self) -> Rows:
        return np.arange(len(self.labels))

    def read(self, output: str, rows: Rows) -> Floats:
        if output == PATCHES:
            return np.array([self.patches[row] for row in rows.tolist()], np.float32)
        train, validation = self.vectors[output]
        if len(rows) == len(train) == rows[-1] + 1 and output == EMBEDDING:
            return train  # A million rows stay on disk.
        # A piece at a time, or all of them would be held twice.
        values = np.empty((len(rows), train.shape[1]), np.float32)
        for start in range(0, len(rows), _PIECE):
            at = rows[start : start + _PIECE]
            first = at < len(train)
            values[start : start + _PIECE] = np.r_[train[at[first]], validation[at[~first] - len(train)]]
        return values

    def examples(self, rows: Rows) -> Examples:
        return Examples(self.read(EMBEDDING, rows), self.labels[rows], self.task)

    def with_patches(self, rows: Rows) -> Rows:
        return rows[np.isin(rows, list(self.patches))]

    def at_most(self, count: int, rows: Rows) -> Rows:
        """Takes the classes in turn."""
        return rows[in_turns(self.task.strata(self.labels[rows]), count)]

    def logits(self, parts: Sequence[Part], rows: Rows) -> Floats:
        chunks = (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))
        return np.concatenate(
            [np.sum([part.logits(self.read(part.reads, at)) for part in parts], axis=0) for at in chunks]
        )

    def folds(self, rows: Rows) -> list[NDArray[np.bool_]]:
        """For each fold, which of the rows it holds out. Each class's families are dealt out in turn."""
        _, first, family, sizes = np.unique(
            self.families[rows], return_index=True, return_inverse=True, return_counts=True
        )
        if len(first) < 2:
            return [np.arange(len(rows)) % 2 == side for side in (0, 1)]
        order = np.lexsort((first, -sizes, self.task.strata(self.labels[rows])[first]))
        fold = np.argsort(order) % FOLDS
        return [fold[family] == number for number in np.unique(fold)]

    def shares(self, rows: Rows, taught: NDArray[np.bool_]) -> Floats:
        """A column of the rows' weights for each of several heads. `taught` has a row of marks for each."""
        shares = np.zeros(taught.shape, np.float32)
        for own, marks in zip(shares, taught, strict=True):
            own[marks] = self.task.weights(self.labels[rows[marks]])
        return shares.T
