"""Appending a batch of processed images to the cache, as a few large objects."""

import io
import tarfile
import uuid
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nestling.aws.image_cache import ImageCache, Source, StoredImage
from nestling.core.datasets import Span
from training.serving.images import Floats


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
