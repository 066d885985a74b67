"""Finding a run's pixel range from a sample of its images, before any is embedded."""

import heapq
import math
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from botocore.exceptions import ClientError

from nestling.core.dataset.pixel_range import PixelRange, Range, choose_range
from nestling.core.dataset.rows import Row
from nestling.serving.depth import Raster
from nestling.serving.images import ImageError, opened, room_for
from nestling.serving.sessions import cores
from training.context import JobContext
from training.data.originals import fetch_original

SAMPLE = 200
_EIGHT_BITS = (".jpg", ".jpeg", ".jfif", ".webp", ".gif", ".bmp", ".avif")
_PIXELS_MEASURED = 1_000_000
# What instruments write for "not measured", also in files that do not declare it.
_NO_DATA = (-9999, -32768)


def fix_pixel_range(job: JobContext, rows: Sequence[Row], earlier: Range | None) -> None:
    """Store the run's range. Hosts take the same sample, but the first to write wins, as a fetch may fail."""
    if given := job.plan.settings.dataset.pixel_range:
        found: Range | None = (given[0], given[1])
    else:
        found = job.pixel_range or _from_sample(job, rows, earlier)
    if found:
        document = PixelRange(range=found).model_dump_json().encode()
        job.bucket.swap(job.keys.pixel_range, lambda old: None if old else document)


def levels(data: bytes) -> Range | None:
    """A deep image's darkest and brightest values, less a few dead or hot pixels."""
    with opened(data) as file, room_for(file):
        if not file.is_deep or not isinstance(raster := file.load(None)[0], Raster):
            return None
        step = math.ceil(math.sqrt(math.prod(file.size) / _PIXELS_MEASURED))
        values = raster.values[::step, ::step].astype(np.float64)
        unmeasured = np.isin(values, (*_NO_DATA, raster.no_data))
    values = np.sort(values[(np.abs(values) < 1e30) & ~unmeasured])
    faulty = max(2, values.size // 10_000)
    return (float(values[faulty]), float(values[-1 - faulty])) if values.size > 2 * faulty else None


def _from_sample(job: JobContext, rows: Sequence[Row], earlier: Range | None) -> Range | None:
    def measure(row: Row) -> Range | None:
        try:
            return levels(fetch_original(job.clients, row.uri))
        except (ClientError, ImageError):
            return None  # It is reported when its turn comes to be embedded.

    # By a hash, so that the sample changes little as the dataset grows.
    sample = heapq.nsmallest(SAMPLE, rows, key=lambda row: zlib.crc32(row.uri.encode()))
    with ThreadPoolExecutor(2 * cores()) as pool:
        measured = pool.map(measure, [row for row in sample if not row.uri.lower().endswith(_EIGHT_BITS)])
        return choose_range([found for found in measured if found], len(sample), earlier)
