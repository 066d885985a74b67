"""Turning a reviewer's corrections into a new manifest, whose upload starts a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from pydantic import BaseModel, ConfigDict, model_validator

from nestling.core.dataset.examples import Example
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import ConflictError, InputError
from nestling.core.runs.run import Upload
from nestling.core.settings import Layer, merge
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.labels import LABEL_RULES
from nestling.pipeline.dataset.submit import upload_manifest
from nestling.pipeline.review.evidence import Evidence

# The manifest is rewritten within one request, which API Gateway ends after 29 seconds.
MAX_IMAGES = 250_000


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

    def names(self, dataset: DatasetSummary, row: Row) -> frozenset[str] | None:
        """The image's new classes, or None if it is dropped."""
        if self.drop:
            return None
        field = LABEL_RULES[dataset.task].field
        if getattr(self, field) is None:
            wanted = {"label": "label, its one class", "labels": "labels, a list of all its tags"}[field]
            raise InputError(f"{self.uri}: the run is {dataset.task}, so give {wanted}.")
        names = frozenset(self.labels or []) if self.label is None else frozenset([self.label])
        # A tag that is too rare to learn is not among the classes, but an image may keep it.
        if strange := names.difference(dataset.classes, row.tags or ()):
            raise InputError(
                f"{self.uri}: {min(strange)!r} is not one of the run's classes. Add a class in the manifest."
            )
        return names


def correct(evidence: Evidence, corrections: Sequence[Correction]) -> Upload:
    """Upload the run's manifest anew, with the corrections made and the run's overrides kept."""
    run, plan, dataset = evidence.run, evidence.plan, evidence.dataset
    if not (plan and dataset):
        raise ConflictError(f"Run {run.id} has no dataset, so there is nothing to correct.")
    if (images := evidence.data_report.images) > MAX_IMAGES:
        raise InputError(
            f"Run {run.id} has {images:,} images, and corrections rewrite up to {MAX_IMAGES:,}. "
            "Edit its manifest and upload that instead."
        )
    keys = RunKeys(run.id)
    changes = _changes(corrections, list(evidence.bucket.read_lines(keys.rows, Row)), dataset)
    examples = list(_corrected(list(evidence.bucket.read_lines(keys.labels, Row)), changes))
    if not examples:
        raise InputError(f"That would drop every image of {run.manifest.name}. Delete that manifest instead.")
    # The project's mode may have changed since, and this manifest means what the run's own did.
    how: Layer = {"mode": plan.settings.dataset.mode}
    if plan.settings.dataset.mode == "cumulative":
        how["drop"] = sorted(uri for uri, row in changes.items() if row is None)
    overrides = merge(plan.overrides, {"dataset": how})
    return upload_manifest(evidence.bucket, run.project, f"corrections-to-{run.id}", examples, overrides)


def _changes(
    corrections: Sequence[Correction], rows: list[Row], dataset: DatasetSummary
) -> dict[str, Row | None]:
    """Each row that changes, by URI; None drops it. Copies of an image under other names change with it."""
    listed = {row.uri: row for row in rows}
    wanted: dict[str, frozenset[str] | None] = {}
    for correction in corrections:
        if (uri := correction.uri) not in listed:
            raise InputError(f"{uri!r} is not one of the run's images.")
        names = correction.names(dataset, listed[uri])
        if wanted.setdefault(listed[uri].etag, names) != names:
            raise InputError(f"{uri}: this image, or a copy of it, is corrected in two different ways.")
    return {
        row.uri: None
        if (names := wanted[row.etag]) is None
        else replace(row.relabelled(names), confirmed=True)
        for row in rows
        if row.etag in wanted
    }


def _corrected(own: list[Row], changes: dict[str, Row | None]) -> Iterator[Example]:
    """The manifest's own rows on their lines, then the corrected rows of earlier manifests."""
    listed, last = {row.uri for row in own}, max(row.line for row in own)
    earlier = [row for uri, row in changes.items() if row and uri not in listed]
    appended = (replace(row, line=line) for line, row in enumerate(earlier, start=last + 1))
    return filter(None, [*(changes.get(row.uri, row) for row in own), *appended])
