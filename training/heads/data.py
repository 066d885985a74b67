"""What heads are trained on: the backbone's outputs and the labels of the train and validation images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nestling.analysis.arrays import Floats, Indices, Mask, Patches
from nestling.analysis.sampling import stratified_sample
from nestling.serving.outputs import EMBEDDING, PATCHES
from training.heads.linear import LinearHead
from training.tasks.task import Labels, TrainingTask

FOLDS = 5
_PREDICT_ROWS, _READ_ROWS = 64, 8192


@dataclass(frozen=True)
class FeatureSet:
    """Rows count through the train split and then the validation split. Methods take them in rising order."""

    task: TrainingTask
    classes: int
    labels: Labels
    families: Labels
    vectors: Mapping[str, tuple[Floats, Floats]]
    """By the output's name, each split's array of shape (images, width). Only the embedding is required."""
    patches: Mapping[int, Patches]
    """By row, for the images that have them, an array of shape (patches, width)."""
    unconfirmed: Sequence[int] = ()
    """The rows whose labels came from a model, with no person's word on them."""
    earlier_patches: Mapping[int, Patches] = field(default_factory=dict)
    """An earlier block's, which only a dataset with a good class has."""

    @property
    def train(self) -> Indices:
        return np.arange(len(self.vectors[EMBEDDING][0]))

    @property
    def validation(self) -> Indices:
        return self.all[len(self.train) :]

    @property
    def all(self) -> Indices:
        return np.arange(len(self.labels))

    def read(self, output: str, rows: Indices) -> Floats:
        if output == PATCHES:
            return np.array([self.patches[row] for row in rows.tolist()], np.float32)
        train, validation = self.vectors[output]
        if len(rows) == len(train) == rows[-1] + 1 and output == EMBEDDING:
            return train  # A million rows stay on disk.
        # A chunk at a time, or all of them would be held twice.
        values = np.empty((len(rows), train.shape[1]), np.float32)
        for start in range(0, len(rows), _READ_ROWS):
            at = rows[start : start + _READ_ROWS]
            first = at < len(train)
            values[start : start + _READ_ROWS] = np.r_[train[at[first]], validation[at[~first] - len(train)]]
        return values

    def levels(self, row: int) -> list[Patches]:
        """A row's patches from each block that the set has, the last block first."""
        return [block[row] for block in (self.patches, self.earlier_patches) if block]

    def is_confirmed(self, rows: Indices) -> Mask:
        return ~np.isin(rows, self.unconfirmed)

    def with_patches(self, rows: Indices) -> Indices:
        return rows[np.isin(rows, list(self.patches))]

    def stratified_sample(self, rows: Indices, count: int, seed: int = 0) -> Indices:
        return rows[stratified_sample(self.task.strata(self.labels[rows]), count, seed)]

    def logits(self, heads: Sequence[LinearHead], rows: Indices) -> Floats:
        """The sum of the heads' logits, of shape (rows, classes)."""
        chunks = (rows[start : start + _PREDICT_ROWS] for start in range(0, len(rows), _PREDICT_ROWS))
        return np.concatenate(
            [np.sum([head.logits(self.read(head.input_name, at)) for head in heads], axis=0) for at in chunks]
        )

    def folds(self, rows: Indices) -> Mask:
        """Stratified group k-fold: the rows that each fold holds out, as a mask of shape (folds, rows).

        Each class's families are dealt out in turn. scikit-learn's refuses fewer families than folds.
        """
        _, first, family, sizes = np.unique(
            self.families[rows], return_index=True, return_inverse=True, return_counts=True
        )
        if len(first) < 2:
            return np.array([np.arange(len(rows)) % 2 == side for side in (0, 1)])
        order = np.lexsort((first, -sizes, self.task.strata(self.labels[rows])[first]))
        fold = np.argsort(order) % FOLDS
        return np.array([fold[family] == number for number in np.unique(fold)])

    def sample_weights(self, rows: Indices, trained_on: Mask) -> Floats:
        """Weights of shape (rows, models). `trained_on`, of shape (models, rows), marks each model's rows."""
        weights = np.zeros(trained_on.shape, np.float32)
        for own, mask in zip(weights, trained_on, strict=True):
            own[mask] = self.task.sample_weights(self.labels[rows[mask]])
        return weights.T
