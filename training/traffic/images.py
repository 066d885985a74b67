"""Draws a uniform sample of an endpoint's captured images, and runs a version on unlabelled images."""

import hashlib
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from botocore.exceptions import ClientError
from PIL import Image

from nestling.analysis.drift.images import measure
from nestling.analysis.splits.duplicates import fingerprint
from nestling.core.dataset.pixel_range import Range
from nestling.core.errors import NotFoundError
from nestling.core.storage.documents import now
from nestling.core.traffic.captures import CapturedRequest, read_captures
from nestling.core.traffic.documents import Frame
from nestling.serving import arrays
from nestling.serving.answers import Answers
from nestling.serving.bodies import RequestError, read_items
from nestling.serving.images import Floats, ImageError, opened, pixels_of
from nestling.serving.sessions import cores
from training.context import JobContext, say
from training.data.originals import as_png, fetch_original
from training.evaluation.predictor import GraphOutputs, Predictor

Source = TypeVar("Source")

_FILES_AT_ONCE = 16


class CapturedImage(NamedTuple):
    id: str
    time: datetime
    file: Path
    """On this host's disk, since a sample of originals would not fit in memory."""

    def read(self) -> bytes:
        return self.file.read_bytes()


def sample_captures(
    job: JobContext, keys: list[str], size: int, pixel_range: Range | None
) -> tuple[list[CapturedImage], Counter[datetime]]:
    """A reservoir sample of the images in these capture files, oldest first, and each hour's full count."""
    sample: list[CapturedImage] = []
    hourly: Counter[datetime] = Counter()
    rng, seen = random.Random(0), 0
    for request in _requests(job, keys):
        try:
            for item in read_items(request.body, request.media_type):
                hourly[request.time.replace(minute=0, second=0, microsecond=0)] += 1
                slot = seen if seen < size else rng.randrange(seen + 1)
                seen += 1
                if slot < size:
                    data = item if isinstance(item, bytes) else as_png(arrays.to_image(item, pixel_range))
                    (file := job.scratch / f"captured-{slot}").write_bytes(data)
                    sample[slot : slot + 1] = [CapturedImage(request.id, request.time, file)]
        except (RequestError, ImageError):
            continue  # The endpoint refused it too.
    return sorted(sample, key=lambda image: image.time), hourly


def fetch_frames(job: JobContext, frames: Sequence[Frame]) -> list[CapturedImage]:
    """Those that can be fetched, as if they had been captured at this moment."""

    def fetch(number: int, frame: Frame) -> CapturedImage | None:
        if (data := original_if_readable(job, frame.uri)) is None:
            return None
        (file := job.scratch / f"frame-{number}").write_bytes(data)
        return CapturedImage(frame.name, now(), file)

    say(f"Fetching {len(frames):,} frames")
    with ThreadPoolExecutor(8) as pool:
        return list(filter(None, pool.map(fetch, range(len(frames)), frames)))


def _requests(job: JobContext, keys: list[str]) -> Iterator[CapturedRequest]:
    def download(number: int) -> Path | None:
        try:
            with job.bucket.open(keys[number]) as body:
                (file := job.scratch / f"captures-{number}").write_bytes(body.read())
        except NotFoundError:
            return None  # It has expired since it was listed.
        return file

    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(keys), _FILES_AT_ONCE):
            say(f"Reading capture {start + 1:,} of {len(keys):,}")
            for file in filter(None, pool.map(download, range(len(keys))[start : start + _FILES_AT_ONCE])):
                with file.open("rb") as lines:
                    yield from read_captures(lines)
                file.unlink()


class InspectedImage(NamedTuple):
    sha256: str
    outputs: GraphOutputs
    measures: list[float]
    fingerprint: bytes


def inspect_images(
    predictor: Predictor,
    sources: Sequence[Source],
    read: Callable[[Source], bytes | None],
    noun: str = "image",
    more_outputs: Sequence[str] = (),
) -> tuple[list[Source], list[InspectedImage]]:
    """The sources that can be read, and for each the graph's outputs, pixel statistics and fingerprint."""

    def inspect(source: Source) -> InspectedImage | None:
        try:
            if (data := read(source)) is None:
                return None
            pixels, outputs = pixels_of(data, predictor.card.preprocessing), predictor.run(data, more_outputs)
            sha256, measures = hashlib.sha256(data).hexdigest(), measure(pixels, size_of(data))
            return InspectedImage(sha256, outputs, measures, fingerprint(Image.fromarray(pixels)))
        except ImageError:
            return None

    readable, images, reported_at = [], [], 0.0
    with ThreadPoolExecutor(2 * cores()) as pool:
        for done, (source, image) in enumerate(
            zip(sources, pool.map(inspect, sources), strict=True), start=1
        ):
            if image:
                readable.append(source)
                images.append(image)
            if time.monotonic() - reported_at > 1:
                say(f"Looking at {noun} {done:,} of {len(sources):,}")
                reported_at = time.monotonic()
    return readable, images


def embeddings_or_scores(embeddings: Floats | None, answers: Answers) -> Floats:
    """For a graph that gives no embeddings, its log-probabilities still tell images apart."""
    return np.log(answers.probabilities + np.float32(1e-6)) if embeddings is None else embeddings


def size_of(data: bytes) -> tuple[int, int]:
    with opened(data) as image:
        return image.size


def original_if_readable(job: JobContext, uri: str) -> bytes | None:
    try:
        return fetch_original(job.clients, uri)
    except ClientError:
        return None
