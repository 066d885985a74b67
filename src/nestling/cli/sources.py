"""Reading what the user names as SOURCE, and the command that does only that."""

import io
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from nestling.cli.options import Assignments, Json, SettingsFile, Source, StackName, read_overrides
from nestling.cli.output import Output, bullets, table
from nestling.core.errors import InputError
from nestling.core.labels import Reading, read_folder, read_labels
from nestling.core.layout import S3Uri
from nestling.core.settings import resolve
from nestling.core.settings.schema import Labels
from nestling.core.splits.sizes import too_small

SHOWN = 10


def check(
    source: Source,
    settings: SettingsFile = None,
    assignments: Assignments = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """The exit status is 2 if no row is usable. Only an S3 URI needs a stack."""
    out = Output(as_json)

    def open_s3(uri: S3Uri) -> io.BufferedReader:
        from nestling.aws.bucket import Bucket  # A local source is read without waiting for boto3.
        from nestling.cli.connect import connect

        return Bucket(connect(stack, out).clients, uri.bucket).open_buffered(uri.key)

    reading = read_source(source, resolve(read_overrides(settings, assignments)).labels, open_s3)
    warnings = reading.warnings + too_small(reading.classes)
    document = {
        "examples": len(reading.examples),
        "classes": reading.classes,
        "attribute": reading.attribute,
        "skipped": [asdict(row) for row in reading.skipped],
        "warnings": warnings,
    }
    classes = table(["class", "images"], reading.classes.items())
    out.result(document, classes, "", describe(reading), *bullets(skipped_lines(reading) + warnings))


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
