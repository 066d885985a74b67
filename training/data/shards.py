"""Writes and reads the cache's shards of pixels, embeddings and patches."""

import io
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nestling.aws.image_cache import ImageCache, Source, StoredImage, new_shard_name
from nestling.core.dataset.patches import features_key
from nestling.core.dataset.splits import DatasetRow, Span
from nestling.core.errors import NestlingError
from nestling.core.wording import counted
from nestling.serving.images import Floats
from nestling.serving.outputs import EMBEDDING
from nestling.serving.sessions import cores
from training.context import JobContext
from training.data.patches import PatchLayout


@dataclass(frozen=True)
class ImageCopies:
    pixels: bytes
    """An image file that resizes to exactly the pixels that the original does."""
    thumbnail: bytes
    fingerprint: str


@dataclass(frozen=True)
class ProcessedImage:
    """What Process computed for one image. Whatever the cache has already is None."""

    source: Source
    embedding: Floats | None = None
    copies: ImageCopies | None = None
    features: Floats | None = None
    patches: bytes | None = None


def write_shard(cache: ImageCache, results: list[ProcessedImage]) -> None:
    shard = new_shard_name()
    copies = {result.source.sha256: result.copies for result in results if result.copies}
    embedded = {r.source.sha256: r for r in results if r.embedding is not None}
    patches = {r.source.sha256: r.patches for r in results if r.patches}
    if copies:
        cache.add_images(shard, *_pack(cache.pixels_key(shard), copies))
    if embedded:
        embeddings = np.array([result.embedding for result in embedded.values()], np.float32)
        features = [result.features for result in embedded.values() if result.features is not None]
        packed = as_npy(np.array(features, np.float16)) if features else b""
        cache.add_embeddings(shard, as_npy(embeddings), list(embedded), packed)
    if patches:
        cache.add_patches(shard, patches)
    if results:
        cache.add_sources(shard, [result.source for result in results])


def as_npy(array: NDArray[np.floating]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _pack(key: str, copies: dict[str, ImageCopies]) -> tuple[bytes, list[StoredImage]]:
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


def gather_embeddings(job: JobContext, hashes: list[str], output: str = EMBEDDING) -> Floats:
    """The cached embeddings or features of these images, with shape (images, width), mapped from disk."""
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
            f"The cache lacks {counted(len(missing), 'embedding')}. `nestling retry` makes them again."
        )
    return gathered


def load_npy(job: JobContext, key: str) -> Floats:
    data = job.bucket.open(key).read()
    try:
        array: Floats = np.load(io.BytesIO(data))
    except (ValueError, EOFError) as error:
        raise NestlingError(
            f"{job.bucket.uri(key)} is damaged. Delete it, then use `nestling retry {job.plan.run}`."
        ) from error
    return array


_CHUNK = 64


def cached_patches(
    job: JobContext,
    rows: Sequence[DatasetRow],
    layout: PatchLayout,
    compute: Callable[[bytes], Mapping[str, Floats]],
) -> Iterator[Mapping[str, NDArray[np.floating]]]:
    """Each image's patch features, by the output's name. `compute` makes any that are not cached."""
    spans = job.cache.about(row.sha256 for row in rows).patches()

    def read(row: DatasetRow) -> Mapping[str, NDArray[np.floating]]:
        if (span := spans.get(row.sha256)) and span.length >= layout.length:
            return layout.split(job.bucket.get_span(span))
        return compute(job.bucket.get_span(row.pixels))

    with ThreadPoolExecutor(2 * cores()) as pool:
        for start in range(0, len(rows), _CHUNK):
            yield from pool.map(read, rows[start : start + _CHUNK])
