"""Fetches, verifies, decodes and embeds images, and appends the results to the cache in shards."""

import base64
import hashlib
import json
import os
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from botocore.exceptions import ClientError
from PIL import Image

from nestling.analysis.splits.duplicates import fingerprint
from nestling.aws.erased_images import erased_images
from nestling.aws.image_cache import ImageCache, Source
from nestling.core.dataset.patches import patch_sample
from nestling.core.dataset.rows import Problem, Row
from nestling.core.storage import layout
from nestling.serving.images import ImageError, Pixels, decode, is_deep, pixels_of, resize
from nestling.serving.outputs import EMBEDDING, FEATURES
from nestling.serving.sessions import cores
from training.backbones.prepared import GRAPH_FILE, Embedder, patch_outputs
from training.context import JobContext, say
from training.data.metadata import without_metadata
from training.data.originals import as_png, fetch_original, fetch_problem, thumbnail
from training.data.shards import ImageCopies, ProcessedImage, write_shard

SHARD_IMAGES = 1000
# A file up to this size is kept at its own size, being smaller than its own resized pixels.
KEEP_ORIGINAL_BYTES = 150_000


def place_in_cluster() -> tuple[int, int]:
    """This host's index, and the number of hosts."""
    cluster = json.loads(Path(os.environ["NESTLING_HOSTS"]).read_bytes())
    return sorted(cluster["hosts"]).index(cluster["current_host"]), len(cluster["hosts"])


def share_of(rows: list[Row], host: int, hosts: int) -> list[Row]:
    return [row for row in rows if zlib.crc32(row.uri.encode()) % hosts == host]


def cache_rows(job: JobContext, rows: list[Row], host: int = 0, hosts: int = 1) -> None:
    """Cache this host's share of rows that belong to no run, skipping those that are cached already."""
    job = replace(job, plan=job.plan.model_copy(update={"force": False}))
    sample = patch_sample(rows, job.plan.backbone_config)
    if todo := job.cache.unprocessed(share_of(rows, host, hosts), sample):
        embed_rows(job, todo, sample)


def embed_rows(job: JobContext, rows: list[Row], patch_uris: set[str]) -> list[Problem]:
    """Cache these rows' pixels and embeddings, and the patches of those in `patch_uris`.

    Returns the images that could not be fetched. They are not cached, since the next attempt may succeed.
    """
    processor, unread, said = _ImageProcessor(job, patch_uris), [], 0.0
    # A shard is held in memory, and its patches grow with the input and with a detector's second block.
    size = int(SHARD_IMAGES / max(job.plan.backbone_config.area * (2 if job.plan.normal else 1), 1)) or 1
    # Twice as many threads as cores, so that a core never waits for a download.
    with ThreadPoolExecutor(2 * cores()) as pool:
        for start in range(0, len(rows), size):
            shard, results = [], pool.map(processor.process, rows[start : start + size])
            for done, result in enumerate(results, start + 1):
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


class _ImageProcessor:
    """Computes what the cache lacks of an image. Any number of threads may use it."""

    def __init__(self, job: JobContext, patch_uris: set[str]) -> None:
        self._clients, self._patch_uris, self._range = job.clients, patch_uris, job.pixel_range
        job.bucket.download(layout.backbone_graph(job.plan.backbone_key), job.scratch / GRAPH_FILE)
        self._embedder = Embedder(job.scratch, job.plan.backbone_config)
        print(f"Embedding with ONNX Runtime's {self._embedder.provider}", flush=True)
        self._vectors = [name for name in (EMBEDDING, FEATURES) if name in job.plan.backbone_config.outputs]
        self._patches = patch_outputs(self._embedder.outputs, bool(job.plan.normal))
        self._cached, self._force = _CacheLookup(job.cache), job.plan.force
        self._erased = erased_images(job.bucket, job.plan.project).hashes
        self._cores = threading.Semaphore(cores())

    def process(self, row: Row) -> ProcessedImage | Problem:
        try:
            data = fetch_original(self._clients, row.uri, row.etag)
        except ClientError as error:
            return fetch_problem(row, error)
        source = Source(row.uri, row.etag, hashlib.sha256(data).hexdigest())
        if source.sha256 in self._erased:
            return ProcessedImage(source)  # Split leaves it out.
        if not self._force:
            self._cached.look_up(source.sha256)
        if source.sha256 in self._cached.with_pixels and not self._missing_outputs(source):
            return ProcessedImage(source)  # A known image under a new name.
        with self._cores:
            return self._decode_and_embed(source, data)

    def _missing_outputs(self, source: Source) -> list[str]:
        outputs = [] if source.sha256 in self._cached.with_embedding else list(self._vectors)
        if source.uri in self._patch_uris and source.sha256 not in self._cached.with_patches:
            outputs += self._patches
        return outputs

    def _decode_and_embed(self, source: Source, data: bytes) -> ProcessedImage:
        preprocessing = self._embedder.preprocessing
        try:
            image = decode(data, preprocessing.size, self._range)
        except ImageError as error:
            source.problem = f"{error}. Replace the file, or remove the line."
            return ProcessedImage(source)
        pixels = resize(image, preprocessing)
        missing = self._missing_outputs(source)
        outputs = self._embedder.extract(pixels, missing) if missing else {}
        patches = (outputs[name].astype(np.float16).tobytes() for name in self._patches if name in outputs)
        processed = ProcessedImage(
            source,
            embedding=outputs.get(EMBEDDING),
            features=outputs.get(FEATURES),
            patches=b"".join(patches) or None,
        )
        if source.sha256 in self._cached.with_pixels:
            return processed
        resized = Image.fromarray(pixels)
        copies = ImageCopies(
            pixels=self._small_original(data, pixels) or as_png(resized),
            thumbnail=thumbnail(image),
            fingerprint=base64.b64encode(fingerprint(resized)).decode(),
        )
        return replace(processed, copies=copies)

    def _small_original(self, data: bytes, pixels: Pixels) -> bytes | None:
        """The file without its metadata, if it is small and still gives the same pixels."""
        # A deep image is kept in eight bits, so that nothing that reads the cache needs the range.
        if len(data) > KEEP_ORIGINAL_BYTES or (self._range and is_deep(data)):
            return None
        if (bare := without_metadata(data)) is None or bare == data:
            return bare
        with suppress(ImageError):  # The pixels differ where the metadata turned the photo upright.
            if np.array_equal(pixels_of(bare, self._embedder.preprocessing), pixels):
                return bare
        return None


class _CacheLookup:
    """The hashes that the cache has, read from a shard's tables only when an image may be in that shard."""

    def __init__(self, cache: ImageCache) -> None:
        self.with_pixels: set[str] = set()
        self.with_embedding: set[str] = set()
        self.with_patches: set[str] = set()
        self._cache, self._lock = cache, threading.Lock()
        self._shards_read: set[str] = set()
        self._has_read_all = False

    def look_up(self, sha256: str) -> None:
        """Make the three sets right about this image."""
        with self._lock:
            if self._has_read_all:
                return
            shards = self._cache.index.shards_of([sha256])
            part = self._cache.within(None if shards is None else shards - self._shards_read)
            self.with_pixels.update(image.sha256 for image in part.images())
            self.with_embedding.update(part.embedded())
            self.with_patches.update(part.patches())
            self._shards_read.update(shards or ())
            self._has_read_all = shards is None
