"""Writes a run's dataset: each split's rows, embeddings and features, its shard lists and its label audit."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from nestling.analysis.label_audit import audit_labels
from nestling.core.dataset.patches import PATCHES_FILE, PatchIndex, features_key, patch_sample
from nestling.core.dataset.rows import DataReport, Suspect
from nestling.core.dataset.splits import SPLITS, DatasetSummary, Span
from nestling.core.labels.good_parts import task_with
from nestling.core.storage.archives import digest
from nestling.core.tasks import TaskName
from nestling.core.wording import quote_names
from nestling.serving.images import Floats
from nestling.serving.outputs import FEATURES
from training.context import JobContext, say
from training.data.shards import gather_embeddings
from training.data.splitting import AssignedImage, AssignedImages
from training.data.suspects import suspect_of
from training.tasks import TASKS


def write_dataset(job: JobContext, assigned: AssignedImages, report: DataReport) -> None:
    """The summary is written last, so a dataset that lacks it is unfinished."""
    sizes = Counter(each.row.label for each in assigned.images)
    assigned = _without_unlearnt_defects(job, assigned, report)
    # Ordered by content, so that the same images make the same dataset however they were listed.
    images = sorted(assigned.images, key=lambda each: (SPLITS.index(each.split), each.image.sha256))
    dataset = AssignedImages(images, assigned.classes)
    embeddings = gather_embeddings(job, [each.image.sha256 for each in images])
    _write_splits(job, dataset, embeddings)
    seen_in_training = [each for each in images if each.split != "test"]
    _list_patches(job, seen_in_training)
    pixels = (each.image.pixels for each in seen_in_training)
    _list_shards(job, job.keys.shards, job.cache.pixels_prefix, pixels)
    say("Auditing the labels")
    _audit(job, dataset, embeddings, report)
    summary = _summarise(job, dataset)
    if summary.normal:
        summary.unlearnt = {name: sizes[name] for name in sorted(sizes.keys() - set(dataset.classes))} or None
    job.bucket.write(job.keys.summary, summary)
    say(", ".join(f"{count:,} {split}" for split, count in summary.splits.items()))


def _learnt_defects(job: JobContext, dataset: AssignedImages) -> list[str]:
    """The plan's defect classes that have an image in every split."""
    filled = {(each.row.label, each.split) for each in dataset.images}
    return [name for name in job.plan.defects if all((name, split) in filled for split in SPLITS)]


def _task(job: JobContext, dataset: AssignedImages) -> TaskName:
    return task_with(_learnt_defects(job, dataset)) if job.plan.normal else job.plan.task


def _without_unlearnt_defects(
    job: JobContext, assigned: AssignedImages, report: DataReport
) -> AssignedImages:
    """A classifier leaves its rare defects to its detector. They keep their splits in the ledger."""
    learnt = _learnt_defects(job, assigned)
    if unfit := [name for name in job.plan.defects if name not in learnt]:
        report.warnings.append(
            f"The images of {quote_names(unfit)} do not reach all three splits, so they are left to the "
            "detector. Add images of other objects."
        )
    if not (job.plan.normal and learnt):
        return assigned
    classes = {job.plan.normal, *learnt}
    return AssignedImages([each for each in assigned.images if each.row.label in classes], sorted(classes))


def _write_splits(job: JobContext, dataset: AssignedImages, embeddings: Floats) -> None:
    """`embeddings` has shape (images, width), in the dataset's order."""
    # Through a file, since a large split would not fit in memory a second time.
    file = job.scratch / "split.npy"
    sizes, start = Counter(each.split for each in dataset.images), 0
    for split in SPLITS:
        part = slice(start, start := start + sizes[split])
        images, key = dataset.images[part], job.keys.split(split, ".npy")
        with file.open("w", encoding="utf-8") as lines:
            lines.writelines(f"{dataset.dataset_row(each).model_dump_json()}\n" for each in images)
        job.bucket.upload(job.keys.split(split, ".jsonl"), file)
        np.save(file, embeddings[part])
        job.bucket.upload(key, file)
        if images and FEATURES in job.plan.backbone_config.outputs:
            np.save(file, gather_embeddings(job, [each.image.sha256 for each in images], FEATURES))
            job.bucket.upload(features_key(key), file)
    file.unlink()


def _list_patches(job: JobContext, images: Sequence[AssignedImage]) -> None:
    """Only the run's own sample is listed, so that whatever else the cache has cannot change the model."""
    uris = patch_sample(job.read_rows(), job.plan.backbone_config)
    hashes = [each.image.sha256 for each in images if each.row.uri in uris]
    cached = job.cache.about(hashes).patches()
    spans = {sha256: cached[sha256] for sha256 in hashes if sha256 in cached}
    job.bucket.write(job.keys.dataset + PATCHES_FILE, PatchIndex(images=spans))
    if spans:
        _list_shards(job, job.keys.patch_shards, job.cache.patches_prefix, spans.values())


def _list_shards(job: JobContext, key: str, prefix: str, spans: Iterable[Span]) -> None:
    """Write SageMaker's ManifestFile, so that training copies only the shards that it reads."""
    names = sorted({posixpath.basename(span.shard) for span in spans})
    job.bucket.put(key, json.dumps([{"prefix": job.bucket.uri(prefix)}, *names]).encode())


def _summarise(job: JobContext, dataset: AssignedImages) -> DatasetSummary:
    images, classes = dataset.images, dataset.classes
    sizes = Counter(each.split for each in images)
    counts = Counter((label, each.split) for each in images for label in each.row.labels)
    contents = [(each.split, each.image.sha256, *each.row.labels) for each in images]
    return DatasetSummary(
        digest=digest(contents, *job.pixel_range or ()),
        classes=classes,
        splits={split: sizes[split] for split in SPLITS},
        class_counts={label: {split: counts[label, split] for split in SPLITS} for label in classes},
        backbone_key=job.plan.backbone_key,
        task=_task(job, dataset),
        normal=job.plan.normal,
        pixel_range=job.pixel_range,
        families={split: len({each.family for each in images if each.split == split}) for split in SPLITS},
    )


def _audit(job: JobContext, dataset: AssignedImages, embeddings: Floats, report: DataReport) -> None:
    """Add the likely label errors and the outliers to the report."""

    def suspect(index: int, score: float, suggested: str | None = None) -> Suspect:
        row, image, *_ = dataset.images[index]
        return suspect_of(row, image, score, suggested)

    classes = dataset.classes
    task = TASKS[_task(job, dataset)]
    labels = task.labels(map(dataset.dataset_row, dataset.images), len(classes))
    found = audit_labels(embeddings, labels, task.suspect_labels, seed=job.plan.settings.split.seed)
    report.suspects = [
        suspect(s.index, s.suggested_probability, classes[s.suggested]) for s in found.suspects
    ]
    outliers = [suspect(outlier.index, outlier.distance) for outlier in found.outliers]
    # A defect is meant to be unlike the good parts, and a reviewer must not be asked to drop it for that.
    report.outliers = [each for each in outliers if job.plan.normal in (None, each.label)]
