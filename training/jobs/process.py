"""Process: fetch, verify, decode and embed each image that the cache lacks. Hosts share the images."""

import base64
import hashlib
import io
import json
import os
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from botocore.exceptions import ClientError
from PIL import Image

from nestling.analysis.splits.duplicates import fingerprint
from nestling.aws.clients import error_code, is_missing
from nestling.aws.image_cache import Source
from nestling.core.dataset.patches import patch_sample
from nestling.core.dataset.rows import Problem, Row, access_denied
from nestling.core.storage import layout
from nestling.core.storage.layout import S3Uri
from nestling.serving.images import MAX_BYTES, ImageError, decode, is_deep, resize
from nestling.serving.outputs import EMBEDDING, FEATURES, PATCHES
from nestling.serving.sessions import cores
from training.backbones.prepared import GRAPH_FILE, Embedder
from training.context import Job, running, say
from training.data.pixel_range import settle_range
from training.data.shards import Copies, Holdings, Processed, write_shard

SHARD_IMAGES = 1000
# A file up to this size is kept as it is, being smaller than its own resized pixels.
KEEP_ORIGINAL_BYTES = 150_000
THUMBNAIL_SIZE = 160


def main() -> None:
    with running("--earlier-range") as job:
        process_images(job)


def process_images(job: Job) -> None:
    host, hosts = place_in_cluster()
    rows = list(job.bucket.read_lines(job.keys.rows, Row))
    settle_range(job, rows, tuple(json.loads(job.options.earlier_range or "[]")) or None)
    sample = patch_sample(rows, job.plan.recipe)
    rows = [row for row in rows if zlib.crc32(row.uri.encode()) % hosts == host]
    job.cache.update_index()
    todo = rows if job.plan.force else job.cache.unprocessed(rows, sample)
    unread = process_rows(job, todo, sample) if todo else []
    job.bucket.write_lines(f"{job.keys.unread}{host}.jsonl.gz", Problem, unread)
    say(f"Read {len(todo):,} new images; {len(rows) - len(todo):,} were cached")


def place_in_cluster() -> tuple[int, int]:
    cluster = json.loads(Path(os.environ["NESTLING_HOSTS"]).read_bytes())
    return sorted(cluster["hosts"]).index(cluster["current_host"]), len(cluster["hosts"])


def process_rows(job: Job, rows: list[Row], sample: set[str]) -> list[Problem]:
    """Returns what could not be fetched, which is not cached, since next time it may be."""
    reader, unread, said = _Reader(job, sample), [], 0.0
    # Twice as many threads as cores, so that a core never waits for a download.
    with ThreadPoolExecutor(2 * cores()) as pool:
        for start in range(0, len(rows), SHARD_IMAGES):
            shard = []
            for done, result in enumerate(
                pool.map(reader.read, rows[start : start + SHARD_IMAGES]), start + 1
            ):
                if isinstance(result, Problem):
                    unread.append(result)
                else:
                    shard.append(result)
                if time.monotonic() - said > 1:
                    say(f"Embedding image {done:,} of {len(rows):,}")
                    said = time.monotonic()
            write_shard(job.cache, shard)
    job.cache.update_index()
    return unread


class _Reader:
    def __init__(self, job: Job, sample: set[str]) -> None:
        self._sample, self._range = sample, job.pixel_range
        self._s3 = job.clients["s3"]
        job.bucket.download(layout.backbone(job.plan.backbone_key) + GRAPH_FILE, job.scratch / GRAPH_FILE)
        self._embedder = Embedder(job.scratch, job.plan.recipe)
        self._held, self._force = Holdings(job.cache), job.plan.force
        self._cores = threading.Semaphore(cores())

    def read(self, row: Row) -> Processed | Problem:
        bucket, key = S3Uri.parse(row.uri)
        try:
            body = self._s3.get_object(Bucket=bucket, Key=key, IfMatch=f'"{row.etag}"')["Body"]
        except ClientError as error:
            return fetch_problem(row, bucket, error)
        with body:
            data = body.read(MAX_BYTES + 1)
        source = Source(row.uri, row.etag, hashlib.sha256(data).hexdigest())
        if not self._force:
            self._held.look_up(source.sha256)
        if source.sha256 in self._held.stored and not self._lacking(source):
            return Processed(source)  # A known image under a new name.
        with self._cores:
            return self._examine(source, data)

    def _lacking(self, source: Source) -> list[str]:
        """The backbone's outputs that are wanted for this image, and not in the cache."""
        outputs = [] if source.sha256 in self._held.embedded else [EMBEDDING, FEATURES]
        if source.uri in self._sample and source.sha256 not in self._held.patched:
            outputs.append(PATCHES)
        return outputs

    def _examine(self, source: Source, data: bytes) -> Processed:
        preprocessing = self._embedder.preprocessing
        try:
            image = decode(data, preprocessing.size, self._range)
        except ImageError as error:
            source.problem = f"{error}. Replace the file, or remove the line."
            return Processed(source)
        pixels = resize(image, preprocessing)
        outputs = self._embedder.look(pixels, lacking) if (lacking := self._lacking(source)) else {}
        processed = Processed(
            source,
            embedding=outputs.get(EMBEDDING),
            features=outputs.get(FEATURES),
            patches=outputs[PATCHES].astype(np.float16).tobytes() if PATCHES in outputs else None,
        )
        if source.sha256 in self._held.stored:
            return processed
        square = Image.fromarray(pixels)
        image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        # A deep image is kept in eight bits, so that nothing that reads the cache needs the range.
        as_it_is = len(data) <= KEEP_ORIGINAL_BYTES and not (self._range and is_deep(data))
        copies = Copies(
            pixels=data if as_it_is else _encode(square, "PNG", compress_level=1),
            thumbnail=_encode(image, "JPEG", quality=80),
            fingerprint=base64.b64encode(fingerprint(square)).decode(),
        )
        return replace(processed, copies=copies)


def _encode(image: Image.Image, format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def fetch_problem(row: Row, bucket: str, error: ClientError) -> Problem:
    if error_code(error) == "AccessDenied":
        return row.problem("denied", access_denied(bucket))
    if error_code(error) == "InvalidObjectState":
        return row.problem("missing", "it is archived. Restore it, or remove the line.")
    if is_missing(error) or error_code(error) == "PreconditionFailed":
        return row.problem("missing", "it was replaced or deleted after the run began.")
    raise error
