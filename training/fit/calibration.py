"""What the validation split decides after training: what counts as unknown."""

import math

import numpy as np
from numpy.typing import NDArray

from training.fit.examples import Examples, Labels
from training.serving.answers import Bank, unit_rows
from training.tasks.single_label import SINGLE_LABEL

BANK_ROWS = 4096
_THRESHOLD_ROWS = 4096

# Users' scripts may import these.
fit_temperature, calibrate = SINGLE_LABEL.fit_temperature, SINGLE_LABEL.calibrate


def choose_bank(train: Examples, seed: int) -> NDArray[np.float16]:
    return unit_rows(train.embeddings[bank_rows(train.task.strata(train.labels), seed)]).astype(np.float16)


def bank_rows(labels: Labels, seed: int) -> Labels:
    """Takes from each class in turn, so that a rare class is not crowded out and then called unknown."""
    order = np.random.default_rng(seed).permutation(len(labels))
    by_class = order[np.argsort(labels[order], kind="stable")]
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return np.sort(by_class[np.argsort(turn, kind="stable")[:BANK_ROWS]])


def unknown_threshold(bank: NDArray[np.float16], validation: Examples, rate: float, seed: int) -> float:
    """The distance that a new, familiar image exceeds with a chance of at most `rate`.

    Under 1 / rate - 1 validation images cannot promise that, and give their largest distance.
    """
    sample = np.random.default_rng(seed).permutation(len(validation.labels))[:_THRESHOLD_ROWS]
    distances = np.sort(Bank(bank).distances(validation.embeddings[sample]))
    rank = math.ceil((len(distances) + 1) * (1 - rate))
    return float(distances[min(rank, len(distances)) - 1])
