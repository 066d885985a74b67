"""Finding which images of a set, and which relatives of them, a version trained on."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nestling.core.datasets import DatasetRow, SplitName
from nestling.core.errors import NotFoundError
from training.jobs.asking import Asker
from training.jobs.context import Job
from training.serving.images import Floats

# Validation chose the model's strength and thresholds, so it flatters too.
_SEEN: tuple[SplitName, ...] = ("train", "validation")


class TrainedOn(NamedTuple):
    """Each has a mark for every image of the set, or is None if it could not be found out."""

    itself: NDArray[np.bool_] | None
    relative: NDArray[np.bool_] | None
    """Never set for an image that was trained on itself."""
    notes: list[str]


def trained_on(
    job: Job, asker: Asker, pool: ThreadPoolExecutor, hashes: Sequence[str], embeddings: Floats | None
) -> TrainedOn:
    try:
        seen = [
            DatasetRow.model_validate_json(line)
            for split in _SEEN
            for line in job.bucket.open_buffered(job.keys.split(split, ".jsonl"))
        ]
    except NotFoundError:
        gone = "The version's dataset is gone, so images that it trained on could not be looked for."
        return TrainedOn(None, None, [gone])
    known = {row.sha256 for row in seen}
    itself = np.array([sha256 in known for sha256 in hashes])
    return TrainedOn(itself, None, [])
