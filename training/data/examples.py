"""A split of the dataset channel, as arrays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nestling.core.dataset.splits import DatasetRow, DatasetSummary, SplitName
from nestling.core.errors import NestlingError
from nestling.serving.images import Floats
from training.tasks import TASKS
from training.tasks.single_label import TASK as SINGLE_LABEL
from training.tasks.task import Labels as Labels
from training.tasks.task import TrainingTask

# Users' scripts may import this.
class_weights = SINGLE_LABEL.weights
_CHUNK = 8192


def read_labels(folder: Path, split: SplitName) -> tuple[Labels, TrainingTask[Any]]:
    summary = DatasetSummary.model_validate_json((folder / "dataset.json").read_bytes())
    task = TASKS[summary.task]
    with (folder / f"{split}.jsonl").open("rb") as lines:
        return task.labels(map(DatasetRow.model_validate_json, lines), len(summary.classes)), task


@dataclass(frozen=True)
class Examples:
    embeddings: Floats
    labels: Labels
    task: TrainingTask[Any] = SINGLE_LABEL
    """What the labels mean."""

    @classmethod
    def read(cls, folder: Path, split: SplitName) -> "Examples":
        labels, task = read_labels(folder, split)
        if len(labels) == 0:
            raise NestlingError(f"The {split} split has no images. Add images, or raise that split's share.")
        # Mapped, so that the standardised copy is the only one held in memory.
        embeddings = np.load(folder / f"{split}.npy", mmap_mode="r")
        if len(embeddings) != len(labels) or not np.isfinite(embeddings).all():
            raise NestlingError(
                f"{split}.npy must hold a finite embedding for each of the {len(labels)} lines of "
                f"{split}.jsonl. Run again with --force to rebuild the dataset."
            )
        return cls(embeddings, labels, task)


def standardisation(embeddings: Floats) -> tuple[Floats, Floats]:
    """Each feature's mean and spread, found without a copy of the embeddings."""
    mean = embeddings.mean(axis=0, dtype=np.float64).astype(np.float32)
    chunks = (embeddings[start : start + _CHUNK] - mean for start in range(0, len(embeddings), _CHUNK))
    spread = np.sqrt(sum(np.einsum("nd,nd->d", chunk, chunk) for chunk in chunks) / len(embeddings))
    # A feature that barely varies in training must not be magnified, along with int8's noise in it.
    return mean, np.maximum(spread, max(0.05 * float(spread.mean()), 1e-6))
