"""Reading cached embeddings."""

import io

import numpy as np

from nestling.core.errors import NestlingError
from training.jobs.context import Job
from training.serving.images import Floats


def gather_embeddings(job: Job, hashes: list[str]) -> Floats:
    """A row for each hash. They are kept on disk, with one shard in memory at a time."""
    missing = {sha256: row for row, sha256 in enumerate(hashes)}
    gathered = None
    for key, shard_hashes in job.cache.embedding_shards():
        found = {place: missing.pop(sha256) for place, sha256 in enumerate(shard_hashes) if sha256 in missing}
        if not found:
            continue
        shard = load_npy(job, key)
        if gathered is None:
            gathered = np.memmap(
                job.scratch / "embeddings", np.float32, "w+", shape=(len(hashes), shard.shape[1])
            )
        gathered[list(found.values())] = shard[list(found)]
    if missing or gathered is None:
        raise NestlingError(
            f"The cache lacks {len(missing):,} embeddings. `nestling retry` makes them again."
        )
    return gathered


def load_npy(job: Job, key: str) -> Floats:
    array: Floats = np.load(io.BytesIO(job.bucket.open(key).read()))
    return array
