"""A run with a million images, on a real local stack. Run it on an idle machine.

python -m benchmarks.million_run [--rows N] [--through STEP]

The images are made up, and put straight into the bucket and the cache as Process would have left them. So
every other step does all its work. It needs 60 GB of disk.
"""

import argparse
import base64
import hashlib
import heapq
import io
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.million_rows import CLASSES, made_up_image, write_files
from benchmarks.stack import megabytes, peak_memory, prepared_stack
from nestling.analysis.splits import duplicates
from nestling.aws.bucket import Bucket
from nestling.aws.image_cache import ImageCache, Source, StoredImage
from nestling.core.dataset.patches import patch_sample
from nestling.core.dataset.rows import DataReport, Row
from nestling.core.dataset.splits import Span
from nestling.core.runs.run import Plan
from nestling.core.storage.layout import ProjectKeys, RunKeys, backbone_graph
from nestling.local.home import Home
from nestling.local.s3.store import ObjectStore, StoredVersion
from nestling.serving.images import Floats, pixels_of
from nestling.serving.outputs import EMBEDDING, FEATURES, PATCHES
from tests.e2e.laptop import Laptop, eventually
from tests.e2e.shapes import draw
from training.backbones.prepared import GRAPH_FILE, Embedder
from training.data.embedding import SHARD_IMAGES
from training.data.shards import as_npy
from training.evaluation.predictor import SAMPLE

PROJECT, WIDTH, COPY_EVERY = "million", 768, 100
PATCH_VALUES = 256 * 384


class QuietBuckets:
    def exists(self, bucket: str) -> bool:
        return True

    def versioned(self, bucket: str) -> bool:
        return True

    def announce(self, version: StoredVersion, reason: str) -> None:
        """The stack is down, so nobody is listening."""


def fill_bucket(laptop: Laptop, rows: int) -> str:
    """Every key names one file, since nothing opens a cached image. Returns its ETag."""
    bucket = laptop.services.bucket.name
    laptop("down")
    store = ObjectStore(Home(laptop.home).data, QuietBuckets())
    content = store.write([b"a photo"])
    for row in range(rows):
        store.commit(bucket, made_up_image(row)[0], content)
    laptop("up")
    return content.etag


def hash_of(row: int) -> str:
    return hashlib.sha256(str(row).encode()).hexdigest()


def real_rows(rows: int) -> list[int]:
    """Evaluate proves the cache on the test images with the lowest hashes, so those need real outputs."""
    return heapq.nsmallest(SAMPLE, range(rows), key=hash_of)


def real_photo(bucket: Bucket, backbone_key: str) -> tuple[bytes, dict[str, Floats]]:
    """With what the backbone gives for it."""
    draw("stripes", 0).save(file := io.BytesIO(), "JPEG")
    with tempfile.TemporaryDirectory() as folder:
        bucket.download(backbone_graph(backbone_key), Path(folder, GRAPH_FILE))
        embedder = Embedder(Path(folder))
    pixels = pixels_of(file.getvalue(), embedder.preprocessing)
    return file.getvalue(), embedder.extract(pixels, [EMBEDDING, FEATURES, PATCHES])


def fill_cache(laptop: Laptop, rows: int, etag: str) -> None:
    """Fingerprints are random, except that one in 100 is its neighbour's with 8% of the signs changed."""
    bucket, random = laptop.services.bucket, np.random.default_rng(0)
    warm_up = next(laptop.services.runs.newest_first("warm-up"))
    backbone_key = bucket.read(RunKeys(warm_up.id).plan, Plan).backbone_key
    cache, (photo, seen) = ImageCache(bucket, backbone_key), real_photo(bucket, backbone_key)
    lowest = set(map(hash_of, real_rows(rows)))
    listed = (Row(bucket.uri(key), label, 0, manifest="") for key, label in map(made_up_image, range(rows)))
    sample = patch_sample(list(listed))
    centres = random.standard_normal((CLASSES, WIDTH), np.float32) / 8
    for start in range(0, rows, SHARD_IMAGES):
        numbers, shard = np.arange(start, min(start + SHARD_IMAGES, rows)), f"made-up-{start}"
        hashes = list(map(hash_of, numbers.tolist()))
        prints = random.integers(0, 256, (len(numbers), duplicates.SIZE), np.uint8)
        for copy in range(1, len(numbers), COPY_EVERY):
            prints[copy] = prints[copy - 1]
            prints[copy, :128] ^= np.packbits(random.random(1024) < 0.08)
        span = Span(shard=cache.pixels_key(shard), offset=0, length=len(photo))
        encoded = (base64.b64encode(each).decode() for each in prints)
        images = [StoredImage(sha, span, span, each) for sha, each in zip(hashes, encoded, strict=True)]
        embeddings = centres[numbers // 2 % CLASSES] + random.standard_normal(
            (len(numbers), WIDTH), np.float32
        )
        uris = (bucket.uri(made_up_image(row)[0]) for row in numbers)
        features, real = np.tile(embeddings, 6).astype(np.float16), [sha in lowest for sha in hashes]
        embeddings[real], features[real] = seen[EMBEDDING], seen[FEATURES]
        cache.add_images(shard, photo, images)
        cache.add_embeddings(shard, as_npy(embeddings), hashes, as_npy(features))
        sampled = (
            sha
            for row, sha in zip(numbers, hashes, strict=True)
            if bucket.uri(made_up_image(row)[0]) in sample
        )
        patches = {
            sha: seen[PATCHES] if sha in lowest else random.normal(size=PATCH_VALUES) for sha in sampled
        }
        cache.add_patches(
            shard, {sha: values.astype(np.float16).tobytes() for sha, values in patches.items()}
        )
        cache.add_sources(shard, [Source(uri, etag, sha) for uri, sha in zip(uris, hashes, strict=True)])


def measure(laptop: Laptop, manifest: Path, last_step: str) -> None:
    bucket, runs = laptop.services.bucket, laptop.services.runs
    with peak_memory(laptop) as peaks:
        run_id = laptop.put_manifest(PROJECT, manifest.read_bytes())
        run = eventually(
            lambda: (run := runs.find(run_id)) and (run.step(last_step).settled or run.finished) and run,
            seconds=7200,
            pause=1,
        )
    if run.step(last_step).status != "done":
        raise SystemExit(f"The run {run.status}: {run.reasons}")
    if not run.finished:
        laptop("cancel", run_id)
    print(", ".join(f"{step.name} {step.seconds:.0f} s" for step in run.steps if step.settled))
    total = (run.step(last_step).started - run.created).total_seconds() + run.step(last_step).seconds
    print(f"{total:.0f} s in all; {run.splits}; {megabytes(peaks)}")
    copies = bucket.read(RunKeys(run_id).data_report, DataReport).counts["near_duplicate"]
    ledger = bucket.head(ProjectKeys(PROJECT).ledger)["ContentLength"]
    print(f"{copies:,} copies found; ledger {ledger / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--through", choices=["split", "train", "evaluate"], default="evaluate")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, prepared_stack(Path(name), "dinov2-small") as laptop:
        laptop.idle()
        fill_cache(laptop, options.rows, fill_bucket(laptop, options.rows))
        write_files(Path(name), options.rows, laptop.services.bucket.name, real_rows(options.rows))
        measure(laptop, Path(name, "a.manifest"), options.through)


if __name__ == "__main__":
    main()
