"""Embeds a sample of train and validation with each backbone configuration, and compares them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx

from nestling.analysis.arrays import Patches
from nestling.core.dataset.patches import MAX_CLASSES
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import DatasetRow
from nestling.core.errors import NestlingError
from nestling.core.models.selection import BackboneSelection, selection_sample
from nestling.core.storage import layout
from nestling.serving.outputs import EMBEDDING, FEATURES, PATCHES
from training.backbones.prepared import GRAPH_FILE
from training.context import JobContext, say
from training.data.embedding import embed_rows
from training.data.patches import PatchLayout
from training.data.shards import gather_embeddings
from training.data.splitting import AssignedImages
from training.heads.backbone_selection import select_backbone
from training.heads.data import FeatureSet
from training.tasks import TASKS


def compare_backbones(job: JobContext, assigned: AssignedImages) -> BackboneSelection:
    """Choose among the plan's configurations by cross-validation. No test image takes part."""
    candidates = {each.row.uri: each for each in assigned.images if each.split != "test"}
    uris = selection_sample([each.row for each in candidates.values()])
    sample, classes = [each.row for uri, each in candidates.items() if uri in uris], len(assigned.classes)
    jobs = {plan.backbone_config: replace(job, plan=plan) for plan in job.plan.for_each_backbone()}
    for each in jobs.values():
        # Process has just embedded every image with the plan's own configuration, forced or not.
        sample = _embed(each, sample, classes, force=job.plan.force and each.plan != job.plan)
    images = [assigned.dataset_row(candidates[row.uri]) for row in sample]
    images.sort(key=lambda image: image.sha256)
    return select_backbone(
        list(jobs),
        lambda config: _read_features(jobs[config], images, classes),
        job.plan.settings,
        job.plan.live_pass,
    )


def _uses_patches(job: JobContext, classes: int) -> bool:
    return classes <= MAX_CLASSES and PATCHES in job.plan.backbone_config.outputs


def _embed(job: JobContext, rows: list[Row], classes: int, force: bool) -> list[Row]:
    """Returns the rows that could be read. An image may have been deleted since Process read it."""
    uris = {row.uri for row in rows} if _uses_patches(job, classes) else set()
    if todo := rows if force else job.cache.unprocessed(rows, uris):
        say(f"Embedding {len(todo):,} images with {job.plan.backbone_config}")
        if len(unread := embed_rows(job, todo, uris)) > len(rows) / 2:
            raise NestlingError(f"Most of the images can no longer be read. {unread[0]}")
    read = job.cache.sources(rows)
    return [row for row in rows if row.uri in read and not read[row.uri].problem]


def _read_features(job: JobContext, images: Sequence[DatasetRow], classes: int) -> FeatureSet:
    hashes, task = [image.sha256 for image in images], TASKS[job.plan.task]
    outputs = [name for name in (EMBEDDING, FEATURES) if name in job.plan.backbone_config.outputs]
    gathered = {name: np.array(gather_embeddings(job, hashes, name)) for name in outputs}
    blocks = iter(_patches(job, hashes) if _uses_patches(job, classes) else [])
    return FeatureSet(
        task=task,
        classes=classes,
        labels=task.labels(images, classes),
        families=np.array([image.family for image in images]),
        vectors={name: (values, values[:0]) for name, values in gathered.items()},
        patches=next(blocks, {}),
        earlier_patches=next(blocks, {}),
    )


def _patches(job: JobContext, hashes: Sequence[str]) -> list[dict[int, Patches]]:
    """Each cached block's patches, by the image's place in `hashes`."""
    graph = job.bucket.download(layout.backbone_graph(job.plan.backbone_key), job.scratch / GRAPH_FILE)
    cached, blocks = (
        job.cache.about(hashes).patches(),
        PatchLayout.of(onnx.load(graph), bool(job.plan.normal)),
    )
    spans = [cached[sha256] for sha256 in hashes]
    with ThreadPoolExecutor(8) as pool:
        images = list(map(blocks.split, pool.map(job.bucket.get_span, spans)))
    return [{row: image[name] for row, image in enumerate(images)} for name in blocks.shapes]
