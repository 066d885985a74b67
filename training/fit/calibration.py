"""What the validation split decides after training: the temperature, and what counts as unknown."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from training.fit.examples import Examples, Labels
from training.fit.metrics import Scores, score
from training.serving.answers import Bank, unit_rows
from training.serving.images import Floats

TEMPERATURES = (0.05, 20.0)
BANK_ROWS = 4096
_THRESHOLD_ROWS = 4096


def fit_temperature(logits: Floats, labels: Labels) -> float:
    """The temperature with the least cross-entropy.

    The targets allow for one more mistake than was seen (Laplace's rule), so that n images that are all
    right earn a confidence of about (n + 1) / (n + 2), not certainty.
    """
    count, classes = logits.shape
    doubt = 1 / (count + 2)
    targets = np.full(logits.shape, doubt / (classes - 1))
    targets[np.arange(count), labels] = 1 - doubt
    wide = logits.astype(np.float64)

    def loss(log_temperature: float) -> float:
        return float(-(targets * log_softmax(wide / math.exp(log_temperature), axis=1)).sum())

    return math.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES), method="bounded").x)


def calibrate(logits: Floats, labels: Labels) -> tuple[float, Scores]:
    """The temperature, and the scores at it."""
    temperature = fit_temperature(logits, labels)
    return temperature, score(logits / np.float32(temperature), labels)


def choose_bank(train: Examples, seed: int) -> NDArray[np.float16]:
    return unit_rows(train.embeddings[bank_rows(train.labels, seed)]).astype(np.float16)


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
