"""What held-out images decide after training: what counts as unknown."""

import math

import numpy as np
from numpy.typing import NDArray

from nestling.serving.answers import Bank, unit_rows
from nestling.serving.images import Floats
from training.data.examples import Examples, Labels
from training.tasks.single_label import TASK as SINGLE_LABEL

BANK_ROWS = 4096
THRESHOLD_ROWS = 4096

# Users' scripts may import these.
fit_temperature, calibrate = SINGLE_LABEL.fit_temperature, SINGLE_LABEL.calibrate


def choose_bank(train: Examples, seed: int) -> NDArray[np.float16]:
    return unit_rows(train.embeddings[bank_rows(train.task.strata(train.labels), seed)]).astype(np.float16)


def bank_rows(labels: Labels, seed: int) -> Labels:
    """A rare class is not crowded out, and then called unknown."""
    return in_turns(labels, BANK_ROWS, seed)


def in_turns(labels: Labels, count: int, seed: int = 0) -> NDArray[np.intp]:
    """Up to `count` rows in rising order, taken from each class in turn."""
    order = np.random.default_rng(seed).permutation(len(labels))
    by_class = order[np.argsort(labels[order], kind="stable")]
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return np.sort(by_class[np.argsort(turn, kind="stable")[:count]])


def unknown_threshold(bank: NDArray[np.float16], validation: Examples, rate: float, seed: int) -> float:
    """The distance that a new, familiar image exceeds with a chance of at most `rate`.

    Under 1 / rate - 1 validation images cannot promise that, and give their largest distance.
    """
    sample = np.random.default_rng(seed).permutation(len(validation.labels))[:THRESHOLD_ROWS]
    return _seldom_exceeded(Bank(bank).distances(validation.embeddings[sample]), rate)


def threshold_by_families(
    bank: NDArray[np.float16], owners: Labels, embeddings: Floats, families: Labels, rate: float
) -> float:
    """The same, where the bank was drawn from these images: each is measured against other families."""
    cosines = unit_rows(embeddings) @ unit_rows(bank).T
    cosines[families[:, None] == owners] = -1
    return _seldom_exceeded(1 - cosines.max(axis=1), rate)


def _seldom_exceeded(distances: Floats, rate: float) -> float:
    rank = math.ceil((len(distances) + 1) * (1 - rate))
    return float(np.sort(distances)[min(rank, len(distances)) - 1])
