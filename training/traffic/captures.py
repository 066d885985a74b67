"""A fair sample of the images in an endpoint's captures."""

import io
import random
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from nestling.core.dataset.pixel_range import Range
from nestling.core.errors import NotFoundError
from nestling.core.traffic.captures import CapturedRequest, read_captures
from nestling.core.traffic.documents import TrafficJobSpec
from nestling.serving import arrays
from nestling.serving.bodies import Item, RequestError, read_items
from nestling.serving.images import ImageError
from training.context import Job, say

_FILES_AT_ONCE = 16


class Shown(NamedTuple):
    id: str
    time: datetime
    file: Path
    """On this host's disk, since a sample of originals would not fit in memory."""


@dataclass
class Sample:
    images: list[Shown] = field(default_factory=list)
    hours: Counter[datetime] = field(default_factory=Counter)
    """How many images there were in each hour, sampled or not."""


def hour_of(time: datetime) -> datetime:
    return time.replace(minute=0, second=0, microsecond=0)


def sample_captures(job: Job, order: TrafficJobSpec, most: int, pixel_range: Range | None) -> Sample:
    """Each image is as likely to be kept as any other. They are in order of time."""
    sample, chance, seen = Sample(), random.Random(0), 0
    for captured in _requests(job, order.files):
        try:
            for item in read_items(captured.body, captured.media_type):
                sample.hours[hour_of(captured.time)] += 1
                place, seen = seen if seen < most else chance.randrange(seen + 1), seen + 1
                if place < most:
                    (file := job.scratch / f"captured-{place}").write_bytes(_as_file(item, pixel_range))
                    sample.images[place : place + 1] = [Shown(captured.id, captured.time, file)]
        except (RequestError, ImageError):
            continue  # The endpoint refused it too.
    sample.images.sort(key=lambda shown: shown.time)
    return sample


def _requests(job: Job, keys: list[str]) -> Iterator[CapturedRequest]:
    def fetch(place: int) -> Path | None:
        try:
            with job.bucket.open(keys[place]) as body:
                (file := job.scratch / f"captures-{place}").write_bytes(body.read())
        except NotFoundError:
            return None  # It has expired since it was listed.
        return file

    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(keys), _FILES_AT_ONCE):
            say(f"Reading capture {start + 1:,} of {len(keys):,}")
            for file in filter(None, pool.map(fetch, range(len(keys))[start : start + _FILES_AT_ONCE])):
                with file.open("rb") as lines:
                    yield from read_captures(lines)
                file.unlink()


def _as_file(item: Item, pixel_range: Range | None) -> bytes:
    if isinstance(item, bytes):
        return item
    arrays.to_image(item, pixel_range).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()
