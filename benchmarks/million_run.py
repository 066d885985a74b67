"""The first steps of a run with a million images, on a real local stack. Run it on an idle machine.

python -m benchmarks.million_run [--rows N] [--through train]

The images are made up, and put straight into the bucket and the cache as Process would have left them. So
Plan lists them all, and Split reads, splits, writes and audits them all. It needs 60 GB of disk.
"""

import argparse
import base64
import hashlib
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.million_rows import CLASSES, made_up_image, write_files
from benchmarks.stack import megabytes, peak_memory, prepared_stack
from nestling.aws.image_cache import ImageCache, Source, StoredImage
from nestling.core.datasets import Span
from nestling.core.layout import ProjectKeys, RunKeys
from nestling.core.patches import patch_sample
from nestling.core.rows import DataReport, Row
from nestling.core.runs import Plan
from nestling.core.splits import fingerprints
from nestling.local.home import Home
from nestling.local.s3.store import ObjectStore, Version
from tests.e2e.laptop import Laptop, eventually
from training.jobs.process import SHARD_IMAGES
from training.jobs.shards import as_npy

PROJECT, WIDTH, COPY_EVERY = "million", 768, 100
PATCH_VALUES = 256 * 384


class QuietBuckets:
    def exists(self, bucket: str) -> bool:
        return True

    def versioned(self, bucket: str) -> bool:
        return True

    def announce(self, version: Version, reason: str) -> None:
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


def fill_cache(laptop: Laptop, rows: int, etag: str) -> None:
    """Fingerprints are random, except that one in 100 is its neighbour's with 8% of the signs changed."""
    bucket, random = laptop.services.bucket, np.random.default_rng(0)
    warm_up = next(laptop.services.runs.newest_first("warm-up"))
    cache = ImageCache(bucket, bucket.read(RunKeys(warm_up.id).plan, Plan).backbone_key)
    listed = (Row(bucket.uri(key), label, "", 0) for key, label in map(made_up_image, range(rows)))
    sample = patch_sample(list(listed))
    centres = random.standard_normal((CLASSES, WIDTH), np.float32) / 8
    for start in range(0, rows, SHARD_IMAGES):
        numbers, shard = np.arange(start, min(start + SHARD_IMAGES, rows)), f"made-up-{start}"
        hashes = [hashlib.sha256(str(row).encode()).hexdigest() for row in numbers]
        prints = random.integers(0, 256, (len(numbers), fingerprints.SIZE), np.uint8)
        for copy in range(1, len(numbers), COPY_EVERY):
            prints[copy] = prints[copy - 1]
            prints[copy, :128] ^= np.packbits(random.random(1024) < 0.08)
        span = Span(shard=cache.pixels_key(shard), offset=0, length=1)
        encoded = (base64.b64encode(each).decode() for each in prints)
        images = [StoredImage(sha, span, span, each) for sha, each in zip(hashes, encoded, strict=True)]
        embeddings = centres[numbers // 2 % CLASSES] + random.standard_normal(
            (len(numbers), WIDTH), np.float32
        )
        uris = (bucket.uri(made_up_image(row)[0]) for row in numbers)
        cache.add_images(shard, b"", images)
        cache.add_embeddings(
            shard, as_npy(embeddings), hashes, as_npy(np.tile(embeddings, 6).astype(np.float16))
        )
        sampled = (
            sha
            for row, sha in zip(numbers, hashes, strict=True)
            if bucket.uri(made_up_image(row)[0]) in sample
        )
        cache.add_patches(
            shard, {sha: random.standard_normal(PATCH_VALUES).astype(np.float16).tobytes() for sha in sampled}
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
    if run.finished:
        raise SystemExit(f"The run {run.status}: {run.reasons}")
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
    parser.add_argument("--through", choices=["split", "train"], default="split", help="the last step")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, prepared_stack(Path(name), "dinov2-small") as laptop:
        laptop.idle()
        fill_cache(laptop, options.rows, fill_bucket(laptop, options.rows))
        write_files(Path(name), options.rows, laptop.services.bucket.name)
        measure(laptop, Path(name, "a.manifest"), options.through)


if __name__ == "__main__":
    main()
