"""A small run in an empty home, and beside a million cached images. Run it on an idle machine.

python -m benchmarks.crowded_cache [--images N]

The million have whole tables and empty arrays, since a run has no reason to open another project's.
"""

import argparse
import base64
import hashlib
import statistics
import tempfile
from pathlib import Path

from benchmarks.stack import prepared_stack, profile, timed
from nestling.analysis.splits import duplicates
from nestling.aws.image_cache import ImageCache, Source, StoredImage
from nestling.core.dataset.splits import Span
from nestling.core.models.backbones import BackboneConfig
from tests.e2e.laptop import FAST, Laptop
from tests.e2e.shapes import write_shapes
from training.data.embedding import SHARD_IMAGES

EACH_CLASS, ROUNDS = 20, 3


def fill_cache(laptop: Laptop, images: int) -> None:
    cache = ImageCache(laptop.services.bucket, BackboneConfig(backbone="resnet18").backbone_key())
    blank = base64.b64encode(bytes(duplicates.SIZE)).decode()
    for start in range(0, images, SHARD_IMAGES):
        hashes = [hashlib.sha256(b"%d" % number).hexdigest() for number in range(start, start + SHARD_IMAGES)]
        span = Span(shard=cache.pixels_key(shard := f"made-up-{start}"), offset=0, length=1)
        cache.add_images(shard, b"", [StoredImage(sha256, span, span, blank) for sha256 in hashes])
        cache.add_embeddings(shard, b"", hashes, b"none")
        cache.add_sources(shard, [Source(f"s3://elsewhere/{sha256}", "etag", sha256) for sha256 in hashes])


def small_run(laptop: Laptop, scratch: Path, number: int) -> float:
    """Of a new project, whose images are all new."""
    seeds = range(1000 + number * EACH_CLASS, 1000 + (number + 1) * EACH_CLASS)
    folder = write_shapes(scratch / f"small-{number}", seeds)
    seconds, run = timed(
        laptop, "run", folder, "--project", folder.name, *FAST, "--set", "gate.min_accuracy=0"
    )
    print(f"  {seconds:.1f} s ({profile(run, seconds)})", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, prepared_stack(scratch := Path(name), "resnet18") as laptop:
        print("In an empty home:")
        empty = statistics.median(small_run(laptop, scratch, number) for number in range(ROUNDS))
        fill_cache(laptop, options.images)
        print(f"The run that first meets {options.images:,} images, and indexes them:")
        small_run(laptop, scratch, ROUNDS)
        print("Beside them:")
        crowded = statistics.median(small_run(laptop, scratch, ROUNDS + 1 + n) for n in range(ROUNDS))
        print(f"The median is {crowded:.1f} s against {empty:.1f} s, or {crowded / empty:.2f} times as long.")


if __name__ == "__main__":
    main()
