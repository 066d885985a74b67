"""Assigns a run's readable images to splits, and commits the assignment to the project's ledger."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nestling.analysis.splits.assignment import Assignment, assign
from nestling.analysis.splits.constraints import HashedExample, similarity_edges
from nestling.aws.erased_images import erased_images
from nestling.aws.image_cache import StoredImage
from nestling.core.dataset.erasures import erased_problem
from nestling.core.dataset.rows import DataReport, Problem, Row
from nestling.core.dataset.splits import DatasetRow, SplitName
from nestling.core.errors import NestlingError
from nestling.core.tasks.split_rules import SPLIT_RULES
from nestling.serving.outputs import EMBEDDING, FEATURES
from training.context import JobContext, say
from training.data.edits import with_edits
from training.data.ledger import ledger_key, open_ledger
from training.data.shards import gather_embeddings


class AssignedImage(NamedTuple):
    row: Row
    image: StoredImage
    split: SplitName
    family: int


@dataclass(frozen=True)
class AssignedImages:
    """The images that have a split, in the order of the run's rows, and the classes that are kept."""

    images: list[AssignedImage]
    classes: list[str]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}

    def dataset_row(self, assigned: AssignedImage) -> DatasetRow:
        row, image, _, family = assigned
        return DatasetRow(
            sha256=image.sha256,
            uri=row.uri,
            pixels=image.pixels,
            thumbnail=image.thumbnail,
            family=family,
            confirmed=row.confirmed,
            **row.encoded(self._indices),
        )


@contextmanager
def data_report(job: JobContext) -> Iterator[DataReport]:
    """Plan's report, to add to. It is stored even if the job fails, since it then holds the reasons."""
    report = job.bucket.read(job.keys.plan_report, DataReport)
    try:
        yield report
    finally:
        job.bucket.write(job.keys.data_report, report)


def assign_splits(job: JobContext, report: DataReport) -> AssignedImages:
    """Images that are unreadable or left out are added to `report`."""
    readable = _with_newest_labels(with_edits(job, _readable(job, report), report))
    report.check(job.plan.settings.dataset.max_bad_share)
    say(f"Splitting {len(readable):,} images")
    assignment = _commit(job, readable, report)
    for finding in assignment.findings:
        other = "" if finding.other is None else f" The other is {readable[finding.other][0].place}."
        report.add([readable[finding.row][0].problem(finding.kind, finding.message + other)])
    images = [
        AssignedImage(row, image, split, family)
        for (row, image), split, family in zip(readable, assignment.splits, assignment.families, strict=True)
        if split and family is not None
    ]
    return AssignedImages(images, assignment.classes)


_Readable = tuple[Row, StoredImage]


def _readable(job: JobContext, report: DataReport) -> list[_Readable]:
    rows = job.read_rows()
    sources = job.cache.sources(rows)
    images = job.cache.images_of(source.sha256 for source in sources.values())
    unread = {
        p.uri: p for key in job.bucket.keys(job.keys.unread) for p in job.bucket.read_lines(key, Problem)
    }
    readable, erased = [], erased_images(job.bucket, job.plan.project).hashes
    for row in rows:
        source = sources.get(row.uri)
        if source is None:
            report.add([unread.get(row.uri) or row.problem("missing", "it has gone from the cache.")])
        elif source.sha256 in erased:
            report.add([erased_problem(row)])
        elif source.problem:
            report.add([row.problem("unreadable", source.problem)])
        elif source.sha256 not in images:
            raise NestlingError(f"{row.uri} has gone from the cache. `nestling retry` reads it again.")
        else:
            readable.append((row, images[source.sha256]))
    return readable


def _with_newest_labels(readable: Sequence[_Readable]) -> list[_Readable]:
    """In cumulative mode a label's precedence decides, also where the image has several names."""
    newest: dict[str, tuple[bool, int]] = {}
    for row, image in readable:
        newest[image.sha256] = min(row.precedence(), newest.get(image.sha256, row.precedence()))
    return [(row, image) for row, image in readable if row.precedence() == newest[image.sha256]]


def _commit(job: JobContext, readable: Sequence[_Readable], report: DataReport) -> Assignment:
    """Assign against the project's ledger, and again if another run commits first."""
    rows = [HashedExample(row, image.sha256, base64.b64decode(image.fingerprint)) for row, image in readable]
    output = FEATURES if FEATURES in job.plan.backbone_config.outputs else EMBEDDING
    edges = similarity_edges(rows, lambda hashes: gather_embeddings(job, hashes, output))
    assignment, rules = None, SPLIT_RULES[job.plan.task].with_normal(job.plan.normal)

    def extend(old: bytes | None) -> bytes | None:
        nonlocal assignment
        ledger, report.warnings = open_ledger(job, old)
        assignment = assign(rows, ledger, job.plan.settings.split, rules, edges)
        return assignment.ledger.to_bytes() if assignment.changed or report.warnings else None

    job.bucket.swap(ledger_key(job), extend)
    assert assignment is not None
    return assignment
