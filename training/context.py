"""What every job of a run starts from."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from nestling.aws.bucket import Bucket
from nestling.aws.clients import Clients
from nestling.aws.image_cache import ImageCache
from nestling.aws.plans import read_plan
from nestling.aws.shard_index import ShardIndex
from nestling.core.dataset.pixel_range import PixelRange, Range
from nestling.core.dataset.rows import Row
from nestling.core.errors import NestlingError
from nestling.core.runs.run import Plan
from nestling.core.storage.layout import RunKeys


@dataclass(frozen=True)
class JobContext:
    options: argparse.Namespace
    clients: Clients
    bucket: Bucket
    keys: RunKeys
    plan: Plan
    """With the backbone configuration that Select chose, once it has."""
    scratch: Path
    indexes: dict[str, ShardIndex] = field(default_factory=dict)

    @property
    def pixel_range(self) -> Range | None:
        """Process fixes it before it embeds any image."""
        found = self.bucket.find(self.keys.pixel_range, PixelRange)
        return found.range if found else None

    @property
    def cache(self) -> ImageCache:
        return ImageCache.of(self.bucket, self.plan, self.pixel_range, self.indexes)

    def read_rows(self) -> list[Row]:
        return list(self.bucket.read_lines(self.keys.rows, Row))


@contextmanager
def running(*optional: str) -> Iterator[JobContext]:
    """Parse the job's arguments and read its plan. A NestlingError ends the job with no stack trace."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--bucket", required=True)
    parser.add_argument("--run", required=True)
    for name in optional:
        parser.add_argument(name)
    options, clients = parser.parse_args(), Clients()
    bucket, keys = Bucket(clients, options.bucket), RunKeys(options.run)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            yield JobContext(options, clients, bucket, keys, read_plan(bucket, options.run), Path(scratch))
    except NestlingError as error:
        raise SystemExit(str(error)) from error


def say(progress: str) -> None:
    """The CLI shows a job's latest line beside its step."""
    print(progress, flush=True)
