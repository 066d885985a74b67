"""Reading a project's newest manifest, and in cumulative mode those before it, into rows."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from nestling.aws.label_store import S3Store
from nestling.core.dataset.renames import renamed
from nestling.core.dataset.rows import DataReport, Row
from nestling.core.errors import InputError, NotFoundError
from nestling.core.labels.classes import similar_classes
from nestling.core.labels.files import read_labels
from nestling.core.labels.good_parts import implied_normal
from nestling.core.labels.reading import LIMITS, Reading, task_of
from nestling.core.runs.run import (
    DATASET_METADATA,
    FORCE_METADATA,
    MODEL_METADATA,
    NORMAL_METADATA,
    OVERRIDES_METADATA,
    READING_METADATA,
    Run,
    Upload,
)
from nestling.core.settings import Layer, Settings, parse_toml, resolve
from nestling.core.settings.schema import LabelSettings
from nestling.core.storage import layout
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import ProjectKeys, RunKeys
from nestling.core.storage.names import manifest_project
from nestling.core.tasks import DEFAULT_TASK, TaskName
from nestling.core.tasks.labels import LABEL_RULES
from nestling.core.tasks.project import labels_for, require_task
from nestling.pipeline.dataset import stand_ins
from nestling.pipeline.dataset.overrides import owners_prefix
from nestling.pipeline.services import Services


def uploads(services: Services, project: str) -> Iterator[Upload]:
    """Every version of every manifest that the project still has."""
    versions = list(services.bucket.versions(ProjectKeys(project).manifests))
    whole = {(version["Key"], version["VersionId"]) for version in versions}
    for version in versions:
        if version["IsLatest"] and (upload := stand_ins.upload_of(services.bucket, project, version["Key"])):
            if (upload.key, upload.version_id) not in whole:
                yield upload
        elif manifest_project(version["Key"]):
            yield Upload(
                project=project,
                bucket=services.bucket.name,
                key=version["Key"],
                version_id=version["VersionId"],
                time=version["LastModified"].replace(microsecond=0),
            )


def _metadata(services: Services, upload: Upload) -> dict[str, str]:
    bucket = services.bucket
    head = bucket.head(upload.key, VersionId=upload.version_id) or bucket.head(stand_ins.key_of(upload)) or {}
    return {name.lower(): value for name, value in head.get("Metadata", {}).items()}


def model_of(services: Services, upload: Upload) -> str | None:
    """The run whose model this upload gives a new decision policy. Such an upload has no labels."""
    return _metadata(services, upload).get(MODEL_METADATA)


def overrides(services: Services, upload: Upload) -> tuple[Layer, bool]:
    """The settings that an upload's metadata names, and whether it forces the work to be redone.

    Whoever would run with them must first pass them through `overrides.as_uploads`.
    """
    metadata = _metadata(services, upload)
    force = metadata.get(FORCE_METADATA, "").lower() == "true"
    key = metadata.get(OVERRIDES_METADATA)
    if key is None:
        return {}, force
    if not key.startswith((layout.OVERRIDES, owners_prefix(upload.project))):
        raise InputError(
            f"{upload.name}: its {OVERRIDES_METADATA} metadata is {key!r}. "
            f"It must be the key of a TOML file under {layout.OVERRIDES} in the same bucket."
        )
    return parse_toml(services.bucket.open(key).read(), services.bucket.uri(key)), force


def _source_report(services: Services, upload: Upload) -> DataReport:
    """What reading the user's source warned of and skipped, where `nestling run` wrote the manifest."""
    name = _metadata(services, upload).get(READING_METADATA)
    return services.bucket.read(layout.source_report(name), DataReport) if name else DataReport()


@dataclass
class Manifests:
    """What the manifests that count say together."""

    task: TaskName | None = None
    """None only until a manifest has been read."""
    rows: list[Row] = field(default_factory=list)
    """One for each URI, with its classes renamed."""
    uploads: list[Upload] = field(default_factory=list)
    """Newest first. A row's `age` is an index into this list."""
    dropped: dict[str, int] = field(default_factory=dict)
    """For each entry of a `dataset.drop`, the age of the newest upload that has it."""
    first_used: dict[str, int] = field(default_factory=dict)
    """For each class, the age of the oldest upload that has it."""
    warnings: list[str] = field(default_factory=list)
    normal: str | None = None
    """The class of good parts that the run's own manifest implies, or the source that it came from."""


def read_manifests(
    services: Services,
    project: str,
    settings: Settings,
    run: Run | None,
    report: DataReport,
    passed_over: Collection[str] = (),
) -> Manifests:
    """The run's own manifest, or without one the newest, and in cumulative mode those before it.

    The earlier manifests whose keys are in `passed_over` count only if the project has no other.
    """
    found = Manifests(services.projects.task(project), dropped=dict.fromkeys(settings.dataset.drop, 0))
    newest: dict[str, Row] = {}
    mode: str | None = None
    if run and _lists_images(services, run.manifest):
        mode = settings.dataset.mode
        _merge(found, newest, run.manifest, _own_rows(services, run, settings, found, report), settings)
    elif run:
        mode = _asked(services, run.manifest).get("mode")
        found.uploads.append(run.manifest)
    earlier = (
        () if mode == "replace" and newest else _read_earlier(services, project, run, found, passed_over)
    )
    for upload, asked, rows in earlier:
        # With no manifest of its own, a run takes the dataset in the mode that it was last put together in.
        mode = mode or asked.get("mode") or (settings.dataset.mode if rows else None)
        for uri in asked.get("drop", []):
            found.dropped.setdefault(uri, len(found.uploads))
        _merge(found, newest, upload, rows, settings)
        _check_size(upload, len(newest), len(found.first_used))
        if mode == "replace" and rows:
            break
    if not newest and passed_over:
        return read_manifests(services, project, settings, run, report)
    if not newest:
        raise InputError(
            f"{project} has no manifest, so it has no dataset yet. Give `nestling run` a source."
        )
    found.rows = list(newest.values())
    if mode == "cumulative":
        found.warnings += similar_classes(_classes(found.rows))
    return found


def _read_earlier(
    services: Services, project: str, run: Run | None, found: Manifests, passed_over: Collection[str]
) -> Iterator[tuple[Upload, Layer, list[Row]]]:
    """Each earlier upload with its `dataset` settings and its rows, newest first."""
    for earlier, is_overwritten in _earlier(services, project, run):
        upload = earlier.manifest
        if upload.key in passed_over or model_of(services, upload):
            continue
        try:
            rows = _stored_rows(services, earlier, found.task) if _lists_images(services, upload) else []
            asked = _asked(services, upload)
        except InputError as error:
            if is_overwritten and earlier.step("plan").status != "done":
                continue  # Its run was refused, and it has been mended under the same name.
            raise InputError(
                f"The dataset includes {upload.uri}, which cannot be read. Upload a mended file under that "
                f"name, or delete it. {error}"
            ) from error
        yield upload, asked, rows


def _lists_images(services: Services, upload: Upload) -> bool:
    """False for an upload that only asks for a run of the dataset as it stands."""
    return DATASET_METADATA not in _metadata(services, upload)


def _asked(services: Services, upload: Upload) -> Layer:
    """The upload's own `dataset` settings."""
    layer = overrides(services, upload)[0]
    asked = resolve({"dataset": layer.get("dataset", {})}, where=upload.name).dataset
    return asked.model_dump(include=set(layer.get("dataset", {})))


def _own_rows(
    services: Services, run: Run, settings: Settings, found: Manifests, report: DataReport
) -> list[Row]:
    """Reads the run's manifest, and stores that reading for later runs."""
    name = run.manifest.name
    reading = _read(services, run.manifest, labels_for(found.task, settings.labels))
    require_task(run.project, found.task, name, reading.task)
    for part in (_source_report(services, run.manifest), reading.report(name)):
        found.warnings += part.warnings
        report.include(part)
    found.warnings += LABEL_RULES[reading.task].manifest_warnings(name, reading.examples)
    found.normal = _metadata(services, run.manifest).get(NORMAL_METADATA) or implied_normal(reading)
    rows = _rows(run.manifest, reading)
    services.bucket.write_lines(RunKeys(run.id).labels, Row, rows)
    return rows


def _merge(
    found: Manifests, newest: dict[str, Row], upload: Upload, rows: list[Row], settings: Settings
) -> None:
    """Adds the rows of an upload that is older than any so far to `newest`, which has them by URI."""
    age, rows = len(found.uploads), _renamed(rows, settings.labels)
    found.uploads.append(upload)
    found.task = found.task or (task_of(rows[0]) if rows else None)
    found.first_used |= dict.fromkeys(_classes(rows), age)
    for row in rows:
        row.age = age
        if (newer := newest.setdefault(row.uri, row)) is not row and row.precedence() < newer.precedence():
            newest[row.uri] = row


def _classes(rows: Collection[Row]) -> set[str]:
    return {label for row in rows for label in row.labels}


def _renamed(rows: list[Row], labels: LabelSettings) -> list[Row]:
    return [row.renamed(lambda name: renamed(name, labels.rename)) for row in rows]


def _check_size(earlier: Upload, images: int, classes: int) -> None:
    for what, found, limit in (("images", images, LIMITS.rows), ("classes", classes, LIMITS.classes)):
        if found > limit:
            raise InputError(
                f"With {earlier.name}, the cumulative dataset has {found:,} {what}, and the limit is "
                f'{limit:,}. Delete earlier manifests, or set dataset.mode to "replace".'
            )


def _read(services: Services, upload: Upload, labels: LabelSettings, *, stored: bool = False) -> Reading:
    if labels.images_root and not labels.images_root.startswith("s3://"):
        raise InputError(
            f"labels.images_root is {labels.images_root!r}. For a manifest in S3 it must be an s3:// prefix."
        )
    try:
        body = services.bucket.open_buffered(upload.key, VersionId=upload.version_id)
    except NotFoundError:
        if (rows := stand_ins.rows_of(services.bucket, upload)) is None:
            raise
        task = task_of(rows[0]) if rows else services.projects.task(upload.project) or DEFAULT_TASK
        return Reading(list(rows), [], [], None, task)
    base = labels.images_root or upload.uri.rpartition("/")[0]
    store = S3Store(services.clients)
    return read_labels(body, upload.name, base=base, settings=labels, store=store, stored=stored)


def _rows(upload: Upload, reading: Reading) -> list[Row]:
    name = upload.name  # One string, shared by up to a million rows.
    return [Row.of(example, name) for example in reading.examples]


def _earlier(services: Services, project: str, run: Run | None) -> Iterator[tuple[Run, bool]]:
    """The earlier uploads' runs, newest first, each with whether a newer upload has its key.

    They are listed from the bucket, as an event may be late.
    """
    known = {other.id: other for other in services.runs.newest_first(project)}
    deleted = {each: services.runs.deleted(each) for each in services.runs.deleted_ids(project)}
    withdrawn = {each for each, record in deleted.items() if record and record.status == "cancelled"}
    standing = (upload for upload in uploads(services, project) if upload.run_id not in withdrawn)
    others = (known.get(upload.run_id) or Run.of(upload) for upload in standing)
    seen = {run.manifest.key} if run else set()
    for other in sorted(others, key=lambda other: other.order, reverse=True):
        if other.status != "cancelled" and (
            not run or (other.id != run.id and other.order[0] <= run.order[0])
        ):
            yield other, other.manifest.key in seen
            seen.add(other.manifest.key)


def newest_listing(services: Services, project: str) -> Run | None:
    """The run of the newest upload that lists images."""
    runs = (run for run, _ in _earlier(services, project, None))
    listing = (r for r in runs if _lists_images(services, r.manifest) and not model_of(services, r.manifest))
    return next(listing, None)


def rows_if_readable(services: Services, upload: Upload) -> list[Row]:
    with suppress(InputError):
        if _lists_images(services, upload) and not model_of(services, upload):
            return _stored_rows(services, Run.of(upload), None)
    return []


def _stored_rows(services: Services, run: Run, task: TaskName | None) -> list[Row]:
    """A manifest as its own run read it, so that later settings cannot change its meaning."""
    upload = run.manifest
    try:
        rows = list(services.bucket.read_lines(RunKeys(upload.run_id).labels, Row))
    except (NotFoundError, DamagedError):
        settings = services.projects.settings(upload.project, overrides(services, upload)[0])
        deleted = services.runs.deleted(run.id)
        accepted = deleted.status != "failed" if deleted else run.step("plan").status == "done"
        rows = _rows(upload, _read(services, upload, labels_for(task, settings.labels), stored=accepted))
    if rows:  # Its run may have been refused, or have failed before it could fix the task.
        require_task(upload.project, task, upload.name, task_of(rows[0]))
    return rows
