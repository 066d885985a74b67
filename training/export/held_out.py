"""`held-out.npz`: a model's probabilities for images that it had not trained on, to fit a policy with."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nestling.core.errors import NestlingError
from nestling.serving.images import Floats
from training.heads.data import FeatureSet
from training.tasks.task import Labels

HELD_OUT_FILE = "held-out.npz"
MAX_IMAGES = 20_000
MAX_PROBABILITIES = 4_000_000


class HeldOutAnswers(NamedTuple):
    rows: NDArray[np.intp]
    """They rise, and count through the train split and then the validation split."""
    probabilities: Floats
    """Of shape (rows, classes). The columns follow the card's classes."""
    weights: NDArray[np.float64]

    @classmethod
    def of(cls, strata: Labels, rows: NDArray[np.intp], probabilities: Floats) -> Self:
        """`strata` has every image of both splits. The weights give each stratum its share of those."""
        most = min(MAX_IMAGES, MAX_PROBABILITIES // probabilities.shape[1])
        kept = np.sort(np.random.default_rng(0).permutation(len(rows))[:most])
        own = strata[rows[kept]]
        weights = np.bincount(strata)[own] / np.bincount(own)[own]
        return cls(rows[kept], probabilities[kept], weights / weights.mean())

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            with np.load(folder / HELD_OUT_FILE, allow_pickle=False) as arrays:
                return cls(*(arrays[name] for name in cls._fields))
        except (OSError, ValueError, KeyError) as error:
            raise NestlingError(
                f"The model's {HELD_OUT_FILE} cannot be read: {error}. Run again with --force."
            ) from error


def write_held_out(folder: Path, data: FeatureSet, rows: NDArray[np.intp], probabilities: Floats) -> None:
    held = HeldOutAnswers.of(data.task.strata(data.labels), rows, probabilities)
    np.savez(folder / HELD_OUT_FILE, format=1, **held._asdict())
