"""Reading cached embeddings."""

import io
import tempfile

import numpy as np

from nestling.core.errors import NestlingError
from nestling.core.patches import features_key
from training.jobs.context import Job
from training.serving.images import Floats
from training.serving.outputs import EMBEDDING


def gather_embeddings(job: Job, hashes: list[str], output: str = EMBEDDING) -> Floats:
    """A row of the embedding or the features for each hash. They are kept on disk, not in memory."""
    missing = {sha256: row for row, sha256 in enumerate(hashes)}
    gathered = None
    for key, shard_hashes in job.cache.about(hashes).embedding_shards():
        found = {place: missing.pop(sha256) for place, sha256 in enumerate(shard_hashes) if sha256 in missing}
        if not found:
            continue
        shard = load_npy(job, key if output == EMBEDDING else features_key(key))
        if gathered is None:
            with tempfile.TemporaryFile(dir=job.scratch) as file:
                gathered = np.memmap(file, shard.dtype, "w+", shape=(len(hashes), shard.shape[1]))
        gathered[list(found.values())] = shard[list(found)]
    if missing or gathered is None:
        raise NestlingError(
            f"The cache lacks {len(missing):,} embeddings. `nestling retry` makes them again."
        )
    return gathered


def load_npy(job: Job, key: str) -> Floats:
    data = job.bucket.open(key).read()
    try:
        array: Floats = np.load(io.BytesIO(data))
    except (ValueError, EOFError) as error:
        raise NestlingError(
            f"{job.bucket.uri(key)} is damaged. Delete it, then use `nestling retry {job.plan.run}`."
        ) from error
    return array
