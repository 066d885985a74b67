"""Reading cached patches."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nestling.core.datasets import DatasetRow
from nestling.core.traffic.images import Floats, Patches
from training.jobs.context import Job
from training.serving.sessions import cores

_CHUNK = 256


def patches_of(
    job: Job, rows: Sequence[DatasetRow], width: int, work_out: Callable[[bytes], Floats]
) -> Iterator[Patches | Floats]:
    """For an image outside the cache's sample, `work_out` is given its cached pixels."""
    spans = job.cache.about(row.sha256 for row in rows).patches()

    def read(row: DatasetRow) -> Patches | Floats:
        if span := spans.get(row.sha256):
            return np.frombuffer(job.bucket.get_span(span), np.float16).reshape(-1, width)
        return work_out(job.bucket.get_span(row.pixels))

    with ThreadPoolExecutor(2 * cores()) as pool:
        for start in range(0, len(rows), _CHUNK):
            yield from pool.map(read, rows[start : start + _CHUNK])
