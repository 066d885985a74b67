"""`held-out.npz`: a model's probabilities for images that it had not trained on, with confirmed labels.

The prior correction is fitted on them, and so is any policy.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nestling.analysis.thresholds.costs import LabelledSample
from nestling.analysis.thresholds.fitting import fit_prior_correction
from nestling.core.errors import NestlingError
from nestling.core.tasks.task import TASKS
from nestling.serving.card import Card
from nestling.serving.images import Floats
from training.heads.data import FeatureSet
from training.tasks.task import Labels

HELD_OUT_FILE = "held-out.npz"
# The good parts whose held-out anomaly scores stand far out.
SUSPECTS_FILE = "suspects.npz"
MAX_IMAGES = 20_000
MAX_PROBABILITIES = 4_000_000


class HeldOutAnswers(NamedTuple):
    rows: NDArray[np.intp]
    """They rise, and count through the train split and then the validation split."""
    probabilities: Floats
    """Of shape (rows, classes), before the prior correction. The columns follow the card's classes."""
    weights: NDArray[np.float64]

    @classmethod
    def of(cls, strata: Labels, rows: NDArray[np.intp], probabilities: Floats) -> Self:
        """`strata` has every image of both splits. The weights give each stratum its share of those."""
        most = min(MAX_IMAGES, MAX_PROBABILITIES // probabilities.shape[1])
        kept = np.sort(np.random.default_rng(0).permutation(len(rows))[:most])
        own = strata[rows[kept]]
        weights = np.bincount(strata)[own] / np.bincount(own)[own]
        return cls(rows[kept], probabilities[kept], weights / (weights.mean() if len(own) else 1))

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            with np.load(folder / HELD_OUT_FILE, allow_pickle=False) as arrays:
                return cls(*(arrays[name] for name in cls._fields))
        except (OSError, ValueError, KeyError) as error:
            raise NestlingError(
                f"The model's {HELD_OUT_FILE} cannot be read: {error}. Run again with --force."
            ) from error


def write_calibrated_card(
    folder: Path,
    card: Card,
    data: FeatureSet,
    classes: list[str],
    rows: NDArray[np.intp],
    probabilities: Floats,
) -> None:
    """Writes the card with a prior correction, and the held-out answers that it was fitted on.

    `probabilities` are the card's for `rows`, with no correction. `classes` are those that `data` numbers.
    """
    confirmed = data.is_confirmed(rows)
    held = HeldOutAnswers.of(data.task.strata(data.labels), rows[confirmed], probabilities[confirmed])
    np.savez(folder / HELD_OUT_FILE, format=1, **held._asdict())
    if TASKS[data.task.name].exclusive_classes:
        order = [classes.index(name) for name in card.classes]
        truth = data.task.targets(data.labels[held.rows], data.classes)[:, order] > 0
        _, families = np.unique(data.families[held.rows], return_inverse=True)
        counts = np.bincount(data.labels, minlength=data.classes)[order].astype(float)
        sample = LabelledSample(card.classes, truth, families, held.weights)
        correction = fit_prior_correction(sample, held.probabilities, counts)
        card = replace(card, calibration=replace(card.calibration, prior_correction=correction))
    card.write(folder)
