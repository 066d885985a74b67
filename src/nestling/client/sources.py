"""Reading what the user names as SOURCE, and the use case that does only that."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from pydantic import Field

from nestling.client import source_text
from nestling.client.arguments import Overrides, read_settings
from nestling.client.link import Link, explained
from nestling.client.progress import bullets
from nestling.client.results import Result
from nestling.core.dataset.renames import renamed
from nestling.core.dataset.splits import SplitName, too_small
from nestling.core.errors import InputError
from nestling.core.labels.files import read_labels
from nestling.core.labels.folders import open_path, why_no_image_exists
from nestling.core.labels.locating import FileStore, LocalStore
from nestling.core.labels.reading import Reading, Role
from nestling.core.settings import resolve
from nestling.core.settings.schema import Labels
from nestling.core.storage.layout import S3Uri
from nestling.core.tasks import TaskName


class SkippedRow(Result):
    line: int
    reason: str


class PassedOverFile(Result):
    path: str
    reason: str


class MissingImage(Result):
    line: int
    path: str


class Check(Result):
    task: TaskName
    examples: int
    classes: dict[str, int]
    """How many images have each class or tag, after `labels.rename`."""
    splits: dict[SplitName, int]
    """How many images the source itself puts in each split."""
    attribute: str | None
    columns: dict[str, Role]
    files: list[str]
    skipped: list[SkippedRow]
    passed_over: list[PassedOverFile]
    missing: list[MissingImage]
    warnings: list[str]
    summary: list[str] = Field(exclude=True)


@explained
def check(link: Link, source: str, settings: Overrides) -> Check:
    labels = resolve(read_settings(settings)).labels
    with _opened(link, source, labels, to_upload=False) as reading:
        classes = _classes(reading, labels.rename)
    warnings = reading.warnings + too_small(classes)
    warnings += [
        f"labels.rename has {old!r}, which is not a class of this source."
        for old in labels.rename
        if old not in reading.classes and old not in labels.rename.values()
    ]
    return Check(
        task=reading.task,
        examples=len(reading.examples),
        classes=classes,
        splits=reading.splits,
        attribute=reading.attribute,
        columns=reading.columns,
        files=reading.files,
        skipped=[SkippedRow(**asdict(row)) for row in reading.skipped],
        passed_over=[PassedOverFile(**asdict(file)) for file in reading.passed_over],
        missing=[MissingImage(line=example.line, path=example.uri) for example in reading.missing],
        warnings=warnings,
        summary=[
            source_text.headline(reading, len(classes)),
            *source_text.understood(reading),
            *bullets(source_text.left_out(reading) + warnings),
        ],
    )


@contextmanager
def reading_aloud(link: Link, source: str, labels: Labels) -> Iterator[Reading]:
    """Read a source and tell what was found. Upload inside the block: a zip file's images end with it."""
    with _opened(link, source, labels, to_upload=True) as reading:
        link.progress.note(source_text.headline(reading, len(_classes(reading, labels.rename))))
        for line in bullets(source_text.left_out(reading) + reading.warnings):
            link.progress.note(line, "yellow")
        yield reading


@contextmanager
def _opened(link: Link, source: str, labels: Labels, *, to_upload: bool) -> Iterator[Reading]:
    if source.startswith("s3://"):
        yield _read_from_s3(link, source, labels)
        return
    # Checking a local source starts no stack, so it can look in S3 only if it was given one.
    in_reach = labels.images_root.startswith("s3://") and (to_upload or link.stack)
    with open_path(Path(source), labels, images=to_upload, s3=_s3(link) if in_reach else None) as reading:
        if why := why_no_image_exists(reading):
            raise InputError(why)
        yield reading


def _read_from_s3(link: Link, source: str, labels: Labels) -> Reading:
    from nestling.aws.bucket import Bucket  # A local source is read without waiting for boto3.

    uri, (folder, _, name) = S3Uri.parse(source), source.rpartition("/")
    if not name or not uri.key:
        raise InputError(f"{source} is a prefix. In S3, name a manifest or another label file.")
    base = labels.images_root or folder
    body = Bucket(link.open().clients, uri.bucket).open_buffered(uri.key)
    store = _s3(link) if base.startswith("s3://") else LocalStore()
    return read_labels(body, name, base=base, settings=labels, store=store)


def _s3(link: Link) -> FileStore:
    from nestling.aws.label_store import S3Store

    return S3Store(link.open().clients)


def _classes(reading: Reading, renames: Mapping[str, str]) -> dict[str, int]:
    new = {name: renamed(name, renames) for name in reading.classes}
    counts = Counter(name for example in reading.examples for name in {new[old] for old in example.labels})
    return dict(sorted(counts.items()))
