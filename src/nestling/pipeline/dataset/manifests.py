"""Reading a run's manifest, and in cumulative mode those before it, into rows."""

from collections.abc import Collection, Iterator

from nestling.aws.label_store import S3Store
from nestling.core.dataset.renames import renamed
from nestling.core.dataset.rows import DataReport, Row
from nestling.core.errors import InputError, NotFoundError
from nestling.core.labels.classes import similar_classes
from nestling.core.labels.files import read_labels
from nestling.core.labels.reading import LIMITS, Reading, task_of
from nestling.core.runs.run import (
    FORCE_METADATA,
    MODEL_METADATA,
    OVERRIDES_METADATA,
    READING_METADATA,
    Run,
    Upload,
)
from nestling.core.settings import Layer, Settings, parse_toml
from nestling.core.settings.schema import LabelSettings
from nestling.core.storage import layout
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import ProjectKeys, RunKeys
from nestling.core.storage.names import manifest_project
from nestling.core.tasks import TaskName
from nestling.core.tasks.labels import LABEL_RULES
from nestling.core.tasks.project import labels_for, require_task
from nestling.pipeline.dataset.overrides import owners_prefix
from nestling.pipeline.services import Services
from nestling.pipeline.watch.captures import record_labelled_captures


def uploads(services: Services, project: str) -> Iterator[Upload]:
    """Every version of every manifest that the project still has."""
    for version in services.bucket.versions(ProjectKeys(project).manifests):
        if manifest_project(version["Key"]):
            yield Upload(
                project=project,
                bucket=services.bucket.name,
                key=version["Key"],
                version_id=version["VersionId"],
                time=version["LastModified"].replace(microsecond=0),
            )


def _metadata(services: Services, upload: Upload) -> dict[str, str]:
    head = services.bucket.head(upload.key, VersionId=upload.version_id) or {}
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


def gather(services: Services, run: Run, settings: Settings, report: DataReport) -> list[Row]:
    """Reads the run's dataset as rows, and records their task on the run."""
    fixed, name = services.projects.task(run.project), run.manifest.name
    reading = _read(services, run.manifest, labels_for(fixed, settings.labels))
    require_task(run.project, fixed, name, reading.task)
    run.task = reading.task
    for found in (_source_report(services, run.manifest), reading.report(name)):
        run.warn(*found.warnings)
        report.include(found)
    run.warn(*LABEL_RULES[reading.task].manifest_warnings(name, reading.examples))
    rows = _rows(run.manifest, reading)
    services.bucket.write_lines(RunKeys(run.id).labels, Row, rows)
    rows = _renamed(rows, settings.labels)
    record_labelled_captures(services.bucket, run.project, rows)
    if settings.dataset.mode == "replace":
        return rows
    newest, dropped = {row.uri: row for row in rows}, set(settings.dataset.drop)
    new = _classes(rows)
    labelled = (upload for upload in _earlier(services, run) if not model_of(services, upload))
    for age, upload in enumerate(labelled, start=1):
        try:
            for row in _renamed(_stored_rows(services, upload, run.task), settings.labels):
                row.age = age
                new.difference_update(row.labels)
                if row.uri not in dropped:
                    newest[row.uri] = min(newest.get(row.uri, row), row, key=Row.precedence)
            # What an upload withdrew stays out of every later run, until a newer manifest lists it again.
            dropped.update(overrides(services, upload)[0].get("dataset", {}).get("drop", []))
        except InputError as error:
            run.warn(f"An earlier manifest adds nothing, as it cannot be read. {error}")
        _check_size(upload, newest)
    run.warn(*similar_classes(_classes(newest.values())))
    if new and (older := sum(row.age > 0 for row in newest.values())):
        run.warn(*LABEL_RULES[reading.task].new_class_warnings(name, new, older))
    return list(newest.values())


def _classes(rows: Collection[Row]) -> set[str]:
    return {label for row in rows for label in row.labels}


def _renamed(rows: list[Row], labels: LabelSettings) -> list[Row]:
    return [row.renamed(lambda name: renamed(name, labels.rename)) for row in rows]


def _check_size(earlier: Upload, rows: dict[str, Row]) -> None:
    classes = _classes(rows.values())
    for what, found, limit in (("images", len(rows), LIMITS.rows), ("classes", len(classes), LIMITS.classes)):
        if found > limit:
            raise InputError(
                f"With {earlier.name}, the cumulative dataset has {found:,} {what}, and the limit is "
                f'{limit:,}. Delete earlier manifests, or set dataset.mode to "replace".'
            )


def _read(services: Services, upload: Upload, labels: LabelSettings) -> Reading:
    if labels.images_root and not labels.images_root.startswith("s3://"):
        raise InputError(
            f"labels.images_root is {labels.images_root!r}. For a manifest in S3 it must be an s3:// prefix."
        )
    body = services.bucket.open_buffered(upload.key, VersionId=upload.version_id)
    base = labels.images_root or upload.uri.rpartition("/")[0]
    return read_labels(body, upload.name, base=base, settings=labels, store=S3Store(services.clients))


def _rows(upload: Upload, reading: Reading) -> list[Row]:
    name = upload.name  # One string, shared by up to a million rows.
    return [Row.of(example, name) for example in reading.examples]


def _earlier(services: Services, run: Run) -> list[Upload]:
    """The earlier uploads, newest first. They are listed from the bucket, as an event may be late."""
    known = {other.id: other for other in services.runs.newest_first(run.project)}
    deleted = {each: services.runs.deleted(each) for each in services.runs.deleted_ids(run.project)}
    withdrawn = {each for each, record in deleted.items() if record and record.status == "cancelled"}
    standing = (upload for upload in uploads(services, run.project) if upload.run_id not in withdrawn)
    others = (known.get(upload.run_id) or Run.of(upload) for upload in standing)
    earlier = (o for o in others if o.id != run.id and o.status != "cancelled" and o.order[0] <= run.order[0])
    return [other.manifest for other in sorted(earlier, key=lambda other: other.order, reverse=True)]


def _stored_rows(services: Services, upload: Upload, task: TaskName) -> list[Row]:
    """A manifest as its own run read it, so that later settings cannot change its meaning."""
    try:
        rows = list(services.bucket.read_lines(RunKeys(upload.run_id).labels, Row))
    except (NotFoundError, DamagedError):
        settings = services.projects.settings(upload.project, overrides(services, upload)[0])
        rows = _rows(upload, _read(services, upload, labels_for(task, settings.labels)))
    if rows:  # Its run may have been refused, or have failed before it could fix the task.
        require_task(upload.project, task, upload.name, task_of(rows[0]))
    return rows
