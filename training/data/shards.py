"""Writes and reads the cache's shards of pixels, embeddings and patches."""

import io
import tarfile
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nestling.analysis.arrays import Patches
from nestling.aws.image_cache import ImageCache, Source, StoredImage
from nestling.core.dataset.patches import features_key
from nestling.core.dataset.splits import DatasetRow, Span
from nestling.core.errors import NestlingError
from nestling.serving.images import Floats
from nestling.serving.outputs import EMBEDDING
from nestling.serving.sessions import cores
from training.context import Job


@dataclass(frozen=True)
class Copies:
    pixels: bytes
    """An image file that resizes to exactly the pixels that the original does."""
    thumbnail: bytes
    fingerprint: str


@dataclass(frozen=True)
class Processed:
    """What was learnt from one image. Whatever the cache has already is None."""

    source: Source
    embedding: Floats | None = None
    copies: Copies | None = None
    features: Floats | None = None
    patches: bytes | None = None


def write_shard(cache: ImageCache, results: list[Processed]) -> None:
    shard = uuid.uuid4().hex
    copies = {result.source.sha256: result.copies for result in results if result.copies}
    embedded = {r.source.sha256: r for r in results if r.embedding is not None}
    patches = {r.source.sha256: r.patches for r in results if r.patches}
    if copies:
        cache.add_images(shard, *_pack(cache.pixels_key(shard), copies))
    if embedded:
        embeddings = np.array([result.embedding for result in embedded.values()], np.float32)
        features = np.array([result.features for result in embedded.values()], np.float16)
        cache.add_embeddings(shard, as_npy(embeddings), list(embedded), as_npy(features))
    if patches:
        cache.add_patches(shard, patches)
    if results:
        cache.add_sources(shard, [result.source for result in results])


def as_npy(array: NDArray[np.floating]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _pack(key: str, copies: dict[str, Copies]) -> tuple[bytes, list[StoredImage]]:
    """A plain tar, whose members can each be fetched by a ranged GET."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:

        def add(name: str, data: bytes) -> Span:
            member, offset = tarfile.TarInfo(name), buffer.tell() + tarfile.BLOCKSIZE
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
            return Span(shard=key, offset=offset, length=len(data))

        images = [
            StoredImage(
                sha, add(sha, copy.pixels), add(f"{sha}.thumbnail.jpg", copy.thumbnail), copy.fingerprint
            )
            for sha, copy in copies.items()
        ]
    return buffer.getvalue(), images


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


class Holdings:
    """The sets hold hashes. Any number of threads may look images up."""

    def __init__(self, cache: ImageCache) -> None:
        self.stored: set[str] = set()
        self.embedded: set[str] = set()
        self.patched: set[str] = set()
        self._cache, self._lock = cache, threading.Lock()
        self._read: set[str] = set()
        self._has_all = False

    def look_up(self, sha256: str) -> None:
        """After it, the sets are right about this image."""
        with self._lock:
            if self._has_all:
                return
            shards = self._cache.index.shards_of([sha256])
            part = self._cache.within(None if shards is None else shards - self._read)
            self.stored.update(image.sha256 for image in part.images())
            self.embedded.update(part.embedded())
            self.patched.update(part.patches())
            self._read.update(shards or ())
            self._has_all = shards is None
