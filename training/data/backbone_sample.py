"""Takes a sample of train and validation through each pass that `model.prefer` allows, and chooses one."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nestling.core.dataset.patches import MAX_CLASSES
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import DatasetRow
from nestling.core.errors import NestlingError
from nestling.core.models.backbones import Recipe
from nestling.core.models.selection import BackboneSelection, pass_sample
from nestling.core.storage import layout
from nestling.serving.outputs import EMBEDDING, FEATURES
from training.backbones.prepared import GRAPH_FILE
from training.context import Job, say
from training.data.shards import gather_embeddings
from training.export.graph import patch_shape
from training.heads.backbone_selection import choose_pass
from training.heads.data import Data
from training.jobs.process import process_rows
from training.tasks import TASKS


def settle_pass(job: Job, rows: Sequence[Row], describe: Callable[[str], DatasetRow], classes: int) -> Recipe:
    """`rows` are those of train and validation, and `describe` takes one's URI. A run chooses only once."""
    if chosen := job.bucket.find(job.keys.passes, BackboneSelection):
        return chosen.kept
    uris, patched = pass_sample(rows), classes <= MAX_CLASSES
    sample = [row for row in rows if row.uri in uris]
    jobs = {plan.recipe: replace(job, plan=plan) for plan in job.plan.every_pass}
    for each in jobs.values():
        sample = _embed(each, sample, patched, force=job.plan.force and each.plan != job.plan)
    images = sorted((describe(row.uri) for row in sample), key=lambda image: image.sha256)
    chosen = choose_pass(
        list(jobs),
        lambda recipe: _read(jobs[recipe], images, classes, patched),
        job.plan.settings,
        job.plan.live_pass,
    )
    job.bucket.write(job.keys.passes, chosen)
    say(chosen.why)
    return chosen.kept


def _embed(job: Job, rows: list[Row], patched: bool, force: bool) -> list[Row]:
    """Returns those that could be read. An image may have been deleted since its first pass."""
    uris = {row.uri for row in rows} if patched else set()
    if todo := rows if force else job.cache.unprocessed(rows, uris):
        say(f"Taking {len(todo):,} images through {job.plan.recipe}")
        if len(unread := process_rows(job, todo, uris)) > len(rows) / 2:
            raise NestlingError(f"Most of the images can no longer be read. {unread[0]}")
    read = job.cache.sources(rows)
    return [row for row in rows if row.uri in read and not read[row.uri].problem]


def _read(job: Job, images: Sequence[DatasetRow], classes: int, patched: bool) -> Data:
    hashes, task = [image.sha256 for image in images], TASKS[job.plan.task]
    gathered = {name: np.array(gather_embeddings(job, hashes, name)) for name in (EMBEDDING, FEATURES)}
    return Data(
        task=task,
        classes=classes,
        labels=task.labels(images, classes),
        families=np.array([image.family for image in images]),
        vectors={name: (values, values[:0]) for name, values in gathered.items()},
        patches=dict(enumerate(_patches(job, hashes))) if patched else {},
    )


def _patches(job: Job, hashes: Sequence[str]) -> list[NDArray[np.float16]]:
    graph = job.bucket.download(layout.backbone_graph(job.plan.backbone_key), job.scratch / GRAPH_FILE)
    spans, shape = job.cache.about(hashes).patches(), patch_shape(graph)
    with ThreadPoolExecutor(8) as pool:
        fetched = pool.map(job.bucket.get_span, [spans[sha256] for sha256 in hashes])
        return [np.frombuffer(values, np.float16).reshape(shape) for values in fetched]
