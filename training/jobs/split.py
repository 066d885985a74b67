"""Split: give each image its split, write the dataset, and audit its labels."""

import base64
import json
import posixpath
from collections import Counter
from typing import NamedTuple

import numpy as np

from nestling.analysis.label_audit import audit_labels
from nestling.analysis.splits.assign import Assignment, Item, assign
from nestling.analysis.splits.kin import likenesses
from nestling.aws.image_cache import StoredImage
from nestling.core.dataset.rows import DataReport, Problem, Row, Suspect
from nestling.core.dataset.splits import SPLITS, DatasetRow, DatasetSummary, SplitName
from nestling.core.errors import NestlingError
from nestling.core.models.backbones import Recipe
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import ProjectKeys
from nestling.serving.images import Floats
from nestling.serving.outputs import FEATURES
from training.context import Job, running, say
from training.data.backbone_sample import settle_pass
from training.data.features import write_details
from training.data.ledger import open_ledger
from training.data.shards import gather_embeddings
from training.tasks import TASKS


class Usable(NamedTuple):
    row: Row
    image: StoredImage


def main() -> None:
    with running() as job:
        split_images(job)


def split_images(job: Job) -> None:
    report = job.bucket.read(job.keys.plan_report, DataReport)
    try:
        _split(job, report)
    finally:
        job.bucket.write(job.keys.data_report, report)


def _split(job: Job, report: DataReport) -> None:
    usable = _newest_labels(_usable(job, report))
    report.check(job.plan.settings.dataset.max_bad_share)
    say(f"Splitting {len(usable):,} images")
    assignment = _commit(job, usable, report)
    for finding in assignment.findings:
        other = "" if finding.other is None else f" The other is {usable[finding.other].row.place}."
        report.add([usable[finding.item].row.problem(finding.kind, finding.message + other)])

    placed = [(split, item) for split, item in zip(assignment.splits, usable, strict=True) if split]
    families = {
        item.image.sha256: family
        for family, item in zip(assignment.families, usable, strict=True)
        if family is not None
    }
    if (
        job.plan.passes
        and (kept := _choose_pass(job, placed, assignment.classes, families)) != job.plan.recipe
    ):
        say(f"Every image will now go through {kept}")
        return
    # Ordered by content, so that the same images make the same dataset however they were listed.
    placed.sort(key=lambda pair: (SPLITS.index(pair[0]), pair[1].image.sha256))
    embeddings = gather_embeddings(job, [item.image.sha256 for _, item in placed])
    summary = _write_dataset(job, placed, assignment.classes, families, embeddings)
    write_details(
        job,
        {
            split: {item.image.sha256: item.row.uri for own, item in placed if own == split}
            for split in SPLITS
        },
    )
    _list_shards(job, [item.image for split, item in placed if split != "test"])
    say("Auditing the labels")
    _audit(job, [item for _, item in placed], summary.classes, embeddings, report)
    job.bucket.write(job.keys.summary, summary)
    say(", ".join(f"{count:,} {split}" for split, count in summary.splits.items()))


def _usable(job: Job, report: DataReport) -> list[Usable]:
    rows = list(job.bucket.read_lines(job.keys.rows, Row))
    sources = job.cache.sources(rows)
    images = job.cache.images_of(source.sha256 for source in sources.values())
    unread = {
        p.uri: p for key in job.bucket.keys(job.keys.unread) for p in job.bucket.read_lines(key, Problem)
    }
    usable = []
    for row in rows:
        source = sources.get(row.uri)
        if source is None:
            report.add([unread.get(row.uri) or row.problem("missing", "it has gone from the cache.")])
        elif source.problem:
            report.add([row.problem("unreadable", source.problem)])
        elif source.sha256 not in images:
            raise NestlingError(f"{row.uri} has gone from the cache. `nestling retry` reads it again.")
        else:
            usable.append(Usable(row, images[source.sha256]))
    return usable


def _newest_labels(usable: list[Usable]) -> list[Usable]:
    """In cumulative mode a label's precedence decides, also where the image has several names."""
    newest: dict[str, tuple[bool, int]] = {}
    for row, image in usable:
        newest[image.sha256] = min(row.precedence(), newest.get(image.sha256, row.precedence()))
    return [item for item in usable if item.row.precedence() == newest[item.image.sha256]]


def _commit(job: Job, usable: list[Usable], report: DataReport) -> Assignment:
    """Assign against the project's ledger, and again if another run commits first."""
    items = [
        Item(
            image.sha256,
            row.label,
            base64.b64decode(image.fingerprint),
            row.group,
            row.split,
            row.confirmed,
            row.tags,
        )
        for row, image in usable
    ]
    alike = likenesses(items, lambda hashes: gather_embeddings(job, hashes, FEATURES))
    assignment = None

    def extend(old: bytes | None) -> bytes | None:
        nonlocal assignment
        ledger, report.warnings = open_ledger(job, old)
        assignment = assign(items, ledger, job.plan.settings.split, alike)
        return assignment.ledger.to_bytes() if assignment.changed or report.warnings else None

    job.bucket.swap(ProjectKeys(job.plan.project).ledger, extend)
    assert assignment is not None
    return assignment


def _choose_pass(
    job: Job, placed: list[tuple[SplitName, Usable]], classes: list[str], families: dict[str, int]
) -> Recipe:
    items = {item.row.uri: item for split, item in placed if split != "test"}
    number = {label: index for index, label in enumerate(classes)}

    def describe(uri: str) -> DatasetRow:
        return _dataset_row(items[uri], number, families[items[uri].image.sha256])

    return settle_pass(job, [item.row for item in items.values()], describe, len(classes))


def _dataset_row(item: Usable, number: dict[str, int], family: int | None = None) -> DatasetRow:
    row, image = item
    return DatasetRow(
        sha256=image.sha256,
        uri=row.uri,
        label=number[row.label] if row.tags is None else None,
        tags=None if row.tags is None else [number[tag] for tag in row.tags if tag in number],
        pixels=image.pixels,
        thumbnail=image.thumbnail,
        family=family,
    )


def _write_dataset(
    job: Job,
    placed: list[tuple[SplitName, Usable]],
    classes: list[str],
    families: dict[str, int],
    embeddings: Floats,
) -> DatasetSummary:
    counts = Counter((label, split) for split, item in placed for label in item.row.labels)
    number = {label: index for index, label in enumerate(classes)}
    sizes, start = Counter(split for split, _ in placed), 0
    for split in SPLITS:
        part = slice(start, start := start + sizes[split])
        rows = (_dataset_row(item, number, families[item.image.sha256]) for _, item in placed[part])
        # Through a file, since a large split would not fit in memory a second time.
        file = job.scratch / "split"
        with file.open("w", encoding="utf-8") as lines:
            lines.writelines(f"{row.model_dump_json()}\n" for row in rows)
        job.bucket.upload(job.keys.split(split, ".jsonl"), file)
        with file.open("wb") as array:
            np.save(array, embeddings[part])
        job.bucket.upload(job.keys.split(split, ".npy"), file)
    return DatasetSummary(
        digest=digest(
            [(split, item.image.sha256, *item.row.labels) for split, item in placed], *job.pixel_range or ()
        ),
        classes=classes,
        splits={split: sizes[split] for split in SPLITS},
        class_counts={label: {split: counts[label, split] for split in SPLITS} for label in classes},
        backbone_key=job.plan.backbone_key,
        task=job.plan.task,
        pixel_range=job.pixel_range,
        families={
            split: len({families[item.image.sha256] for own, item in placed if own == split})
            for split in SPLITS
        },
    )


def _list_shards(job: Job, images: list[StoredImage]) -> None:
    """SageMaker's ManifestFile, so that training copies only the shards that it reads."""
    names = sorted({posixpath.basename(image.pixels.shard) for image in images})
    prefix = job.bucket.uri(posixpath.dirname(job.cache.pixels_key("")) + "/")
    job.bucket.put(job.keys.shards, json.dumps([{"prefix": prefix}, *names]).encode())


def _audit(job: Job, items: list[Usable], classes: list[str], embeddings: Floats, report: DataReport) -> None:
    def suspect(index: int, score: float, suggested: str | None = None) -> Suspect:
        row, image = items[index]
        return Suspect(
            uri=row.uri,
            manifest=row.manifest,
            line=row.line,
            label=row.label,
            tags=None if row.tags is None else list(row.tags),
            suggested=suggested,
            score=score,
            pixels=image.pixels,
            thumbnail=image.thumbnail,
        )

    number = {label: index for index, label in enumerate(classes)}
    labels = TASKS[job.plan.task].labels((_dataset_row(item, number) for item in items), len(classes))
    found = audit_labels(embeddings, labels, seed=job.plan.settings.split.seed)
    report.suspects = [
        suspect(s.index, s.suggested_probability, classes[s.suggested]) for s in found.suspects
    ]
    report.outliers = [suspect(outlier.index, outlier.distance) for outlier in found.outliers]
