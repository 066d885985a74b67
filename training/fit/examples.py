"""A split of the dataset channel, as arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nestling.core.datasets import DatasetRow, SplitName
from nestling.core.errors import NestlingError
from training.serving.images import Floats

Labels = NDArray[np.int64]


@dataclass(frozen=True)
class Examples:
    embeddings: Floats
    labels: Labels

    @classmethod
    def read(cls, folder: Path, split: SplitName) -> "Examples":
        with (folder / f"{split}.jsonl").open("rb") as lines:
            labels = np.array([DatasetRow.model_validate_json(line).label for line in lines], np.int64)
        if len(labels) == 0:
            raise NestlingError(f"The {split} split has no images. Add images, or raise that split's share.")
        # Mapped, so that the standardised copy is the only one held in memory.
        embeddings = np.load(folder / f"{split}.npy", mmap_mode="r")
        if len(embeddings) != len(labels) or not np.isfinite(embeddings).all():
            raise NestlingError(
                f"{split}.npy must hold a finite embedding for each of the {len(labels)} lines of "
                f"{split}.jsonl. Run again with --force to rebuild the dataset."
            )
        return cls(embeddings, labels)


def class_weights(labels: Labels) -> NDArray[np.float64]:
    """A weight for each example. They sum to 1, and every class present has the same share of that."""
    counts = np.bincount(labels)
    return np.asarray(1 / (counts[labels] * np.count_nonzero(counts)))
