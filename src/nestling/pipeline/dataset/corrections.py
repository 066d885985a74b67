"""Recording what people say of images as edits, and undoing it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict, model_validator

from nestling.core.dataset.edits import Edit, EditKind, Edits, Labels
from nestling.core.dataset.examples import Example
from nestling.core.dataset.renames import renamed
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import ConflictError, InputError, NotFoundError
from nestling.core.runs.run import Plan, Run, Upload
from nestling.core.settings import Layer
from nestling.core.settings.permissions import uploaders_part
from nestling.core.storage.documents import now
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import RunKeys, is_uploaded_image
from nestling.core.tasks import ANOMALY
from nestling.core.tasks.labels import LABEL_RULES
from nestling.core.wording import quote_names
from nestling.pipeline.dataset import edit_log, identity, manifests
from nestling.pipeline.dataset.changes import planned_runs
from nestling.pipeline.dataset.current import project_dataset
from nestling.pipeline.dataset.submit import upload_rerun
from nestling.pipeline.review.evidence import Evidence
from nestling.pipeline.services import Services
from nestling.pipeline.watch.captures import forget_labels


class Correction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    uri: str
    label: str | None = None
    labels: list[str] | None = None
    """Every tag that the image is to have, which may be none."""
    drop: bool = False

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if [self.label is not None, self.labels is not None, self.drop].count(True) != 1:
            raise ValueError("give either a label or drop: true. For tags, give labels in place of label")
        return self

    def names(self, dataset: DatasetSummary, row: Row) -> Labels | None:
        """The image's new classes, or None if it is dropped."""
        if self.drop:
            return None
        field = LABEL_RULES[dataset.task].field
        if getattr(self, field) is None:
            wanted = {"label": "label, its one class", "labels": "labels, a list of all its tags"}[field]
            raise InputError(f"{self.uri}: the run is {dataset.task}, so give {wanted}.")
        names = set(self.labels or []) if self.label is None else {self.label}
        # A tag that is too rare to learn is not among the classes, but an image may keep it.
        if strange := names.difference(dataset.choices, row.tags or ()):
            raise InputError(
                f"{self.uri}: {min(strange)!r} is not one of the run's classes. Add a class in the manifest."
            )
        return tuple(sorted(names))


class NamedImage(NamedTuple):
    """An image that a person names by a path or a URI, with what is known of its bytes."""

    name: str
    etag: str = ""
    sha256: str = ""


def correct(services: Services, evidence: Evidence, corrections: Sequence[Correction], by: str) -> list[Edit]:
    """Record corrections to images of the run that a reviewer is looking at."""
    run, dataset = evidence.run, evidence.dataset
    if not (dataset and services.bucket.head(RunKeys(run.id).rows)):
        raise ConflictError(f"Run {run.id} has no dataset, so there is nothing to correct.")
    rows = _rows_named(services, run, {correction.uri for correction in corrections})
    wanted: dict[str, tuple[Row, Labels | None]] = {}
    for correction in corrections:
        row = rows[correction.uri]
        names = correction.names(dataset, row)
        if wanted.setdefault(row.etag, (row, names))[1] != names:
            raise InputError(f"{row.uri}: this image, or a copy of it, is corrected in two different ways.")
    dropped = {etag for etag, (_, names) in wanted.items() if names is None}
    if all(row.etag in dropped for row in services.bucket.read_lines(RunKeys(run.id).rows, Row)):
        raise InputError(f"That would drop every image of {run.manifest.name}. Delete that manifest instead.")
    return record(services, run.project, edits_of(services, run, list(wanted.values()), by))


def keep(services: Services, evidence: Evidence, uri: str, by: str, *, keep: bool) -> None:
    """Confirm a label that the audit doubts, so that later runs do not ask again, or take that back."""
    run, report = evidence.run, evidence.data_report
    if all(image.uri != uri for image in (*report.suspects, *report.outliers)):
        raise NotFoundError(f"{uri!r} is not among the images that run {run.id} doubts.")
    row = _rows_named(services, run, {uri})[uri]
    if keep:
        record(services, run.project, edits_of(services, run, [(row, row.labels)], by))
    else:
        kept = [edit for edit in evidence.confirmations if row.etag in edit.etags]
        edit_log.update(services, run.project, lambda log: log.remove(kept))


def edits_of(
    services: Services, run: Run, wanted: Sequence[tuple[Row, Labels | None]], by: str
) -> list[Edit]:
    """The edits that give rows these labels, or for None drop them. `run` is where they were seen."""
    said = _said(_recent_rows(services, run), {row.etag for row, _ in wanted})
    hashes = identity.cached_hashes(services, run, [row for row, _ in wanted])
    return [_edit([row], labels, said, hashes.get(row.etag, ""), by) for row, labels in wanted]


def correct_images(
    services: Services, project: str, images: Sequence[NamedImage], names: Sequence[str] | None, by: str
) -> list[Edit]:
    """Give images of the dataset as it stands these labels, or for None drop them."""
    settings = services.projects.settings(project)
    dataset, labels = project_dataset(services, project, settings), None
    if names is not None:
        given = [renamed(name.strip(), settings.labels.rename) for name in names if name.strip()]
        labels = LABEL_RULES[dataset.task].labelled(Example(images[0].name, "", 0), given).labels
        classes = {name for row in (*dataset.listed, *dataset.rows) for name in row.labels}
        classes |= {ANOMALY} if settings.labels.normal or services.projects.normal(project) else set()
        if strange := sorted(set(labels) - classes):
            raise InputError(
                f"{project} has no class {strange[0]!r}. Its classes are {quote_names(sorted(classes))}. "
                "Add a class in a manifest."
            )
    copies = _copies(services, project, images, dataset.listed)
    said = _said(dataset.listed, {row.etag for rows in copies.values() for row in rows})
    edits = {rows[0].etag: _edit(rows, labels, said, image.sha256, by) for image, rows in copies.items()}
    return record(services, project, list(edits.values()))


def record(services: Services, project: str, edits: list[Edit]) -> list[Edit]:
    edit_log.update(services, project, lambda log: log.add(edits))
    return edits


def undo(services: Services, project: str, images: Sequence[NamedImage]) -> list[Edit]:
    """Take back each image's newest edit, so that the one before it, or else its manifest, speaks again."""
    log = edit_log.load(services, project)
    edits = Edits(log.edits, identity.known_hashes(services, project))
    by_uri, undone = {edit.uri: edit for edit in edits.standing}, dict[int, Edit]()
    for image in images:
        if not (edit := by_uri.get(image.name) or edits.find(image.etag, image.sha256)):
            raise InputError(f"{image.name} has no edit to undo. `nestling dataset` lists the edits.")
        undone[id(edit)] = edit
    # The edits are chosen before the write, which may be repeated and must not then reach further back.
    chosen = list(undone.values())
    log = edit_log.update(services, project, lambda log: log.remove(chosen))
    forget_labels(services.bucket, project, _queued(chosen) - _queued(log.edits))
    return chosen


def standing_edits(services: Services, project: str) -> list[Edit]:
    """Each edited image's newest edit, oldest first."""
    return Edits(edit_log.load(services, project).edits).standing


def train_again(services: Services, project: str, earlier: Run | None) -> Upload:
    """Start a run of the dataset as it stands, with an earlier run's overrides less its mode and drops.

    An owner's overrides were given for that run's images. If a manifest has come since, its overrides count
    instead, with the earlier run's policy, which any reviewer may choose.
    """
    overrides = _overrides(services, earlier)
    policy = {name: value for name, value in overrides.items() if name == "decision"}
    if earlier and uploaders_part(overrides) | policy != overrides:
        newest, reader = manifests.newest_listing(services, project), _reader(services, earlier)
        if newest and not (reader and reader.order >= newest.order):
            overrides = _overrides(services, newest) | policy
    dataset = {
        key: value for key, value in overrides.get("dataset", {}).items() if key not in ("mode", "drop")
    }
    return upload_rerun(services.bucket, project, overrides | {"dataset": dataset})


def _overrides(services: Services, run: Run | None) -> Layer:
    """Only those that Plan accepted."""
    plan = services.bucket.find(RunKeys(run.id).plan, Plan) if run else None
    return plan.overrides if plan else {}


def _reader(services: Services, run: Run | None) -> Run | None:
    """The run that read the manifests for this one's model, if the project has it."""
    while run and (named := manifests.model_of(services, run.manifest)):
        run = None if run.promoted_from else services.runs.find(named)
    return run


def _queued(edits: Iterable[Edit]) -> set[str]:
    return {edit.uri for edit in edits if edit.adds}


def _edit(
    copies: Sequence[Row], labels: Labels | None, said: Mapping[str, set[Labels]], sha256: str, by: str
) -> Edit:
    row, etags = copies[0], tuple(dict.fromkeys(row.etag for row in copies))
    kind: EditKind = "drop" if labels is None else "confirm" if labels == row.labels else "label"
    was = tuple(sorted({each for etag in etags for each in said.get(etag, ())}))
    return Edit(
        kind=kind, uri=row.uri, etags=etags, sha256=sha256, labels=labels or (), was=was, by=by, time=now()
    )


def _said(rows: Iterable[Row], etags: Collection[str]) -> dict[str, set[Labels]]:
    """The labels that these images have had among the rows, by ETag."""
    said = defaultdict[str, set[Labels]](set)
    for row in rows:
        if row.etag in etags:
            said[row.etag] |= {row.labels, row.labels if row.listed_as is None else row.listed_as}
    return said


def _recent_rows(services: Services, run: Run) -> Iterator[Row]:
    """The run's rows and the newest run's, since a person may be looking at an old page."""
    for name in {run.id, *(newest.id for newest in islice(planned_runs(services, run.project), 1))}:
        with suppress(NotFoundError, DamagedError):
            yield from services.bucket.read_lines(RunKeys(name).rows, Row)


def _rows_named(services: Services, run: Run, uris: Collection[str]) -> dict[str, Row]:
    only = next(iter(uris)) if len(uris) == 1 else None
    listed = services.bucket.read_lines(RunKeys(run.id).rows, Row, mentioning=only)
    rows = {row.uri: row for row in listed if row.uri in uris}
    if strange := sorted(set(uris) - rows.keys()):
        raise InputError(f"{strange[0]!r} is not one of the run's images.")
    return rows


def _copies(
    services: Services, project: str, images: Sequence[NamedImage], rows: list[Row]
) -> dict[NamedImage, list[Row]]:
    """The rows that have each image's bytes."""

    def find(hashes: Mapping[str, str]) -> dict[NamedImage, list[Row]]:
        wanted = {name for image in images for name in (image.etag, image.sha256, image.sha256[:16]) if name}
        found = defaultdict(list)
        for row in (row for row in rows if row.etag):
            folder = row.uri.split("/")[5] if is_uploaded_image(row.uri) else ""
            for name in wanted.intersection((row.etag, hashes.get(row.etag), folder)):
                found[name].append(row)
        return {i: [*found[i.etag], *found[i.sha256], *found[i.sha256[:16]]] for i in images}

    copies = find(identity.known_hashes(services, project))
    # An ETag need not be the bytes' MD5, and only the cache then knows which rows have a local file's bytes.
    if not all(copies.values()) and (newest := next(planned_runs(services, project), None)):
        copies = find(identity.cached_hashes(services, newest, rows))
    for image in (image for image in images if not copies[image]):
        raise InputError(
            f"{image.name} is not in the dataset of {project}, under that name or any other. "
            "`nestling dataset -o FILE` lists its images."
        )
    return copies
