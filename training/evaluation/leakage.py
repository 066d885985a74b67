"""Finds data leakage: the images of a labelled set that a version trained on, or on a relative of."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nestling.analysis.splits.families import has_relative
from nestling.core.dataset.renames import renamed
from nestling.core.dataset.splits import DatasetRow, DatasetSummary, SplitName
from nestling.core.errors import NotFoundError
from nestling.serving.images import Floats
from nestling.serving.postprocessing import unit_rows
from training.context import JobContext, say
from training.evaluation.predictor import PredictedImage, Predictor, embeddings_of

# Validation chose the model's regularisation and thresholds, so it leaks too.
_SEEN: tuple[SplitName, ...] = ("train", "validation")
_SAMPLE = 4
_SAME_DIRECTION = 0.999
# Past this, a search for relatives would take far longer than the scoring that was requested.
MOST_TO_EMBED = 50_000


class Leakage(NamedTuple):
    """Each has a mark for every image of the set, or is None if it could not be found out."""

    itself: NDArray[np.bool_] | None
    relative: NDArray[np.bool_] | None
    """Never set for an image that was trained on itself."""
    notes: list[str]


def find_leakage(
    job: JobContext,
    predictor: Predictor,
    pool: ThreadPoolExecutor,
    predicted: Sequence[PredictedImage],
    renames: Mapping[str, str],
) -> Leakage:
    try:
        names = [renamed(name, renames) for name in job.bucket.read(job.keys.summary, DatasetSummary).classes]
        seen = list(job.bucket.read_splits(job.keys.run, *_SEEN))
    except NotFoundError:
        gone = "The version's dataset is gone, so images that it trained on could not be looked for."
        return Leakage(None, None, [gone])
    known = {row.sha256 for row in seen}
    itself = np.array([each.sha256 in known for each in predicted])

    def without_relatives(reason: str) -> Leakage:
        return Leakage(itself, None, [f"Relatives of its training images were not looked for, as {reason}."])

    def embed(rows: Sequence[DatasetRow]) -> Floats:
        outputs = pool.map(lambda row: predictor.run(job.bucket.get_span(row.pixels)), rows)
        return np.array([each.embedding for each in outputs])

    if itself.all():
        return Leakage(itself, ~itself, [])
    if (ours := embeddings_of([each.outputs for each in predicted])) is None:
        return without_relatives("the version's graph gives no embedding")
    try:
        theirs = _stored_embeddings(job, len(seen), embed(seen[:_SAMPLE]))
        if theirs is None and len(seen) > MOST_TO_EMBED:
            return without_relatives(f"over {MOST_TO_EMBED:,} of them would have to be embedded again")
        if theirs is None:
            say(f"Embedding the {len(seen):,} images that the version trained on")
            theirs = embed(seen)
    except NotFoundError:
        return without_relatives("the cache no longer holds them")
    say("Looking for relatives of the training images")
    classes = [each.row.labels for each in predicted] + [tuple(names[n] for n in row.numbers) for row in seen]
    return Leakage(itself, has_relative(ours, theirs, classes) & ~itself, [])


def _stored_embeddings(job: JobContext, images: int, first: Floats) -> Floats | None:
    """The run's embeddings, if they are what the graph gives. After fine-tuning they are not."""
    keys = {split: job.keys.split(split, ".npy") for split in _SEEN}
    if not all(map(job.bucket.head, keys.values())):
        return None
    files = (job.bucket.download(key, job.scratch / f"{split}.npy") for split, key in keys.items())
    parts = [np.load(file, mmap_mode="r") for file in files]
    if parts[0].shape[1:] != first.shape[1:]:
        return None
    stored = np.memmap(job.scratch / "seen", np.float32, "w+", shape=(images, first.shape[1]))
    np.concatenate(parts, out=stored)
    cosines = (unit_rows(stored[: len(first)]) * unit_rows(first)).sum(axis=1)
    return stored if cosines.min() > _SAME_DIRECTION else None
