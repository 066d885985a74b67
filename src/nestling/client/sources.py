"""Reading what the user names as SOURCE, and the use case that does only that."""

import io
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from pydantic import Field

from nestling.client.arguments import Overrides, read_settings
from nestling.client.link import Link, explained
from nestling.client.progress import bullets
from nestling.client.results import Result
from nestling.core.errors import InputError
from nestling.core.labels import Reading, read_folder, read_labels
from nestling.core.layout import S3Uri
from nestling.core.settings import resolve
from nestling.core.settings.schema import Labels
from nestling.core.splits.sizes import too_small

SHOWN = 10


class SkippedRow(Result):
    line: int
    reason: str


class Check(Result):
    examples: int
    classes: dict[str, int]
    attribute: str | None
    skipped: list[SkippedRow]
    warnings: list[str]
    summary: list[str] = Field(exclude=True)


@explained
def check(link: Link, source: str, settings: Overrides) -> Check:
    reading = read_source(source, resolve(read_settings(settings)).labels, partial(_open_s3, link))
    warnings = reading.warnings + too_small(reading.classes)
    return Check(
        examples=len(reading.examples),
        classes=reading.classes,
        attribute=reading.attribute,
        skipped=[SkippedRow(**asdict(row)) for row in reading.skipped],
        warnings=warnings,
        summary=[describe(reading), *bullets(skipped_lines(reading) + warnings)],
    )


def read_aloud(link: Link, source: str, labels: Labels) -> Reading:
    """Read a source that is about to be uploaded, and tell what was found."""
    reading = read_source(source, labels, partial(_open_s3, link))
    link.progress.note(describe(reading))
    for line in bullets(skipped_lines(reading) + reading.warnings):
        link.progress.note(line, "yellow")
    return reading


def read_source(source: str, labels: Labels, open_s3: Callable[[S3Uri], io.BufferedReader]) -> Reading:
    root = labels.images_root
    if source.startswith("s3://"):
        folder, _, name = source.rpartition("/")
        if not name or not S3Uri.parse(source).key:
            raise InputError(f"{source} is a prefix. In S3, name a manifest or another label file.")
        return read_labels(
            open_s3(S3Uri.parse(source)), name, base=root or folder, attribute=labels.attribute
        )
    path = Path(source)
    if path.is_dir():
        return read_folder(path)
    try:
        with path.open("rb") as file:
            return read_labels(file, path.name, base=root or str(path.parent), attribute=labels.attribute)
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror}. Check the path.") from error


def describe(reading: Reading) -> str:
    origin = f", labelled by {reading.attribute!r}" if reading.attribute else ""
    skipped = f" Skipped: {len(reading.skipped):,}." if reading.skipped else ""
    return f"{len(reading.examples):,} images in {len(reading.classes):,} classes{origin}.{skipped}"


def skipped_lines(reading: Reading) -> list[str]:
    lines = [f"line {row.line}: {row.reason}" for row in reading.skipped[:SHOWN]]
    more = len(reading.skipped) - SHOWN
    return [*lines, f"and {more:,} more, which `check --json` lists"] if more > 0 else lines


def _open_s3(link: Link, uri: S3Uri) -> io.BufferedReader:
    from nestling.aws.bucket import Bucket  # A local source is read without waiting for boto3.

    return Bucket(link.open().clients, uri.bucket).open_buffered(uri.key)
