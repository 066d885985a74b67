"""Reading what the user names as SOURCE, and saying what was understood of it."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from pydantic import Field

from nestling.client.arguments import Overrides, PathLike, read_settings
from nestling.client.progress import bullets
from nestling.client.session import Session, StackClient, translate_errors
from nestling.core.dataset.renames import renamed
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import MIN_IMAGES, UNLESS_NONE, SplitName, too_small
from nestling.core.errors import InputError
from nestling.core.labels.files import read_labels
from nestling.core.labels.folders import open_path, why_no_image_exists
from nestling.core.labels.good_parts import TaskChoice, choose_task, implied_normal
from nestling.core.labels.locating import FileStore, LocalStore
from nestling.core.labels.reading import Reading, Role, listed, quoted
from nestling.core.results import Result
from nestling.core.settings import Settings, resolve
from nestling.core.settings.schema import LabelSettings
from nestling.core.storage.layout import S3Uri
from nestling.core.tasks import TaskName
from nestling.core.tasks.project import NormalClass
from nestling.core.tasks.task import TASKS
from nestling.core.tasks.text import TASK_TEXTS
from nestling.core.wording import counted

SHOWN = 10


class SkippedRow(Result):
    line: int
    reason: str


class PassedOverFile(Result):
    path: str
    reason: str


class MissingImage(Result):
    line: int
    path: str


class SourceCheck(Result):
    task: TaskName
    normal: Annotated[str | None, UNLESS_NONE] = None
    """The class of good parts, if a new project would have one."""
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


class SourceMethods(StackClient):
    """Checking a source. It stands alone, so that `nestling check` does not wait for boto3."""

    @translate_errors
    def check(self, source: PathLike, settings: Overrides = None) -> SourceCheck:
        """Read a source's labels, and open no image. Only an S3 URI needs a stack."""
        resolved = resolve(read_settings(settings))
        labels = resolved.labels
        with _opened(self._session, os.fspath(source), labels, to_upload=False) as reading:
            classes = _classes(reading, labels.rename)
        choice = _require_trainable(reading, classes, Path(source).name, resolved)
        warnings = reading.warnings + ([] if choice.normal else too_small(classes))
        warnings += [
            f"labels.rename has {old!r}, which is not a class of this source."
            for old in labels.rename
            if old not in reading.classes and old not in labels.rename.values()
        ]
        return SourceCheck(
            task=choice.task,
            normal=choice.normal.name if choice.normal else None,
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
                _headline(reading, len(classes)),
                *_understood(reading, choice),
                *bullets(_left_out(reading) + warnings),
            ],
        )


def _require_trainable(
    reading: Reading, classes: dict[str, int], name: str, settings: Settings
) -> TaskChoice:
    """Refuses what a run would. In cumulative mode, earlier manifests may bring the other classes."""
    report = reading.report(name)
    report.add(Row.of(each, name).problem("missing", "it does not exist") for each in reading.missing)
    report.check(settings.dataset.max_bad_share)
    if settings.dataset.mode != "replace":
        return TaskChoice(reading.task)
    examples = [each.renamed(lambda old: renamed(old, settings.labels.rename)) for each in reading.examples]
    normal = NormalClass(name=implied, inferred=True) if (implied := implied_normal(reading)) else None
    choice, small = choose_task(reading.task, examples, settings, normal), too_small(classes)
    if len(classes) - len(small) < 2 and not choice.normal:
        large = [each for each, count in classes.items() if count >= MIN_IMAGES]
        found = " ".join(
            [_headline(reading, len(classes)), *small[:SHOWN], *TASKS[reading.task].advise(large)]
        )
        raise InputError(
            f"{name}: a classifier needs two classes with enough images. {found} "
            "If this source adds to earlier ones, set dataset.mode=cumulative."
        )
    return choice


@contextmanager
def read_and_report(session: Session, source: str, labels: LabelSettings) -> Iterator[Reading]:
    """Read a source and tell what was found. Upload inside the block: a zip file's images end with it."""
    with _opened(session, source, labels, to_upload=True) as reading:
        session.progress.note(_headline(reading, len(_classes(reading, labels.rename))))
        for line in bullets(_left_out(reading) + reading.warnings):
            session.progress.note(line, "yellow")
        yield reading


@contextmanager
def _opened(session: Session, source: str, labels: LabelSettings, *, to_upload: bool) -> Iterator[Reading]:
    if source.startswith("s3://"):
        yield _read_from_s3(session, source, labels)
        return
    # Checking a local source starts no stack, so it can look in S3 only if it was given one.
    in_reach = labels.images_root.startswith("s3://") and (to_upload or session.stack)
    with open_path(Path(source), labels, images=to_upload, s3=_s3(session) if in_reach else None) as reading:
        if why := why_no_image_exists(reading):
            raise InputError(why)
        yield reading


def _read_from_s3(session: Session, source: str, labels: LabelSettings) -> Reading:
    from nestling.aws.bucket import Bucket  # A local source is read without waiting for boto3.

    uri, (folder, _, name) = S3Uri.parse(source), source.rpartition("/")
    if not name or not uri.key:
        raise InputError(f"{source} is a prefix. In S3, name a manifest or another label file.")
    base = labels.images_root or folder
    body = Bucket(session.open().clients, uri.bucket).open_buffered(uri.key)
    store = _s3(session) if base.startswith("s3://") else LocalStore()
    return read_labels(body, name, base=base, settings=labels, store=store)


def _s3(session: Session) -> FileStore:
    from nestling.aws.label_store import S3Store

    return S3Store(session.open().clients)


def _classes(reading: Reading, renames: Mapping[str, str]) -> dict[str, int]:
    new = {name: renamed(name, renames) for name in reading.classes}
    counts = Counter(name for example in reading.examples for name in {new[old] for old in example.labels})
    return dict(sorted(counts.items()))


def _headline(reading: Reading, classes: int) -> str:
    origin = f", labelled by {reading.attribute!r}" if reading.attribute else ""
    skipped = f" Skipped: {len(reading.skipped):,}." if reading.skipped else ""
    text = TASK_TEXTS[reading.task]
    labels = text.label_count.format(counted(classes, text.label_noun))
    return f"{counted(len(reading.examples), 'image')} {labels}{origin}.{skipped}"


def _understood(reading: Reading, choice: TaskChoice) -> list[str]:
    task = f"Task: {choice.task}, so {TASK_TEXTS[choice.task].describe_labels(reading)}."
    lines = [task, *filter(None, [choice.note]), f"Declared splits: {_splits(reading)}."]
    if groups := {example.group for example in reading.examples if example.group}:
        lines.append(f"Groups: {len(groups):,}, each of which stays in one split.")
    if reading.files:
        lines.append(f"Files read: {listed(reading.files)}.")
    columns = defaultdict(list)
    for name, role in reading.columns.items():
        columns[role].append(name)
    ignored = columns.pop("ignored", [])
    if columns:
        lines.append(f"Columns used: {'; '.join(f'{listed(n)} ({role})' for role, n in columns.items())}.")
    if ignored:
        lines.append(f"Columns ignored: {listed(ignored)}.")
    return lines


def _left_out(reading: Reading) -> list[str]:
    """The files passed over, the rows skipped and the images that do not exist."""
    by_reason = defaultdict(list)
    for file in reading.passed_over:
        by_reason[file.reason].append(file.path)
    files = [f"Passed over {listed(paths, 3)}: {_each(paths, why)}" for why, paths in by_reason.items()]
    # A class folder's files are its rows too, and are told once.
    told = {f"{quoted(file.path)} {file.reason}" for file in reading.passed_over}
    rows = [f"line {row.line}: {row.reason}" for row in reading.skipped if row.reason not in told]
    missing = [f"line {example.line}: {example.uri} does not exist" for example in reading.missing]
    return [*_first(files), *_first(rows), *_first(missing)]


def _splits(reading: Reading) -> str:
    if not reading.splits:
        return "none, so a run divides the images"
    free = len(reading.examples) - sum(reading.splits.values())
    counts = ", ".join(f"{split} {count:,}" for split, count in reading.splits.items())
    return counts + (f". A run divides the other {free:,}" if free else "")


def _each(paths: list[str], reason: str) -> str:
    return f"{'each' if len(paths) > 1 else 'it'} {reason.rstrip('.')}."


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - SHOWN
    return [*lines[:SHOWN], f"and {more:,} more, which `check --json` lists"] if more > 0 else lines
