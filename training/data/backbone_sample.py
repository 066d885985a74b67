"""Embeds a sample of train and validation with each backbone configuration, and compares them."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from botocore.exceptions import ClientError

from nestling.analysis.arrays import Mask, Patches
from nestling.aws.plans import has_backbone
from nestling.core.dataset.patches import MAX_CLASSES, balanced_sample, max_patch_images
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import DatasetRow
from nestling.core.errors import NestlingError
from nestling.core.models.backbones import WEIGHTS_FILE, BackboneConfig
from nestling.core.models.selection import BackboneSelection, extra_images, selection_sample
from nestling.core.runs.run import Plan
from nestling.core.storage import layout
from nestling.core.tasks.task import TASKS as CORE_TASKS
from nestling.serving.images import ImageError, decode, resize
from nestling.serving.outputs import EMBEDDING, FEATURES, PATCHES
from nestling.serving.sessions import cores
from training.backbones.prepared import GRAPH_FILE, RECORD_FILE, Embedder, patch_outputs
from training.context import JobContext, say
from training.data.embedding import embed_rows
from training.data.originals import fetch_original
from training.data.patches import PatchLayout
from training.data.shards import gather_embeddings
from training.data.splitting import AssignedImages
from training.data.synthetic_defects import with_scar
from training.heads.backbone_selection import select_backbone
from training.heads.data import FeatureSet
from training.tasks import TASKS

# A detector has one class to learn, and larger inputs to try.
_DETECTOR_SAMPLE = 120
# No comparison of classifiers ends early on fewer images than this.
_FEWEST_TO_STOP = 100
# With fewer defective objects than this, so many synthetic defects join them.
_ENOUGH_DEFECTS, _SYNTHETIC_DEFECTS = 10, 60


class _ImagesLostError(Exception):
    """Some of the sample can no longer be read, so the comparison starts again without them."""


def compare_backbones(job: JobContext, assigned: AssignedImages) -> BackboneSelection:
    """Choose among the plan's configurations by cross-validation. No test image takes part."""
    plan, classes = job.plan, len(assigned.classes)
    candidates = {each.row.uri: each for each in assigned.images if each.split != "test"}
    for_detector = bool(plan.normal) and (plan.chooses_input or not CORE_TASKS[plan.task].has_heads)
    rows = [each.row for each in candidates.values()]
    uris = _detector_sample(rows, plan.normal) if for_detector else selection_sample(rows)
    lost: set[str] = set()
    configs = [each for each in plan.passes.values() if _can_prepare(job, plan.with_backbone(each))]

    # A sample is part of any larger one, so its embeddings are never wasted.
    half = (
        balanced_sample(rows, len(uris) // 2)
        if len(uris) >= 2 * _FEWEST_TO_STOP and not for_detector
        else None
    )
    # Process has just embedded every image with the plan's own configuration, forced or not.
    stale = {each: set(candidates if plan.force and each != plan.backbone_config else ()) for each in configs}

    def read(sample: set[str], config: BackboneConfig) -> FeatureSet:
        own = replace(job, plan=plan.with_backbone(config))
        _prepare(job, own.plan)
        # A named backbone is compared with itself, so both sides must learn from the same images.
        extra = (
            set() if config.backbone == plan.settings.model.backbone else extra_images(config, rows, sample)
        )
        wanted = (sample | extra) - lost
        patched = for_detector or (classes <= MAX_CLASSES and len(uris | extra) <= max_patch_images(config))
        patched = patched and PATCHES in config.outputs
        again, stale[config] = stale[config] & wanted, stale[config] - wanted
        if unread := _embed(own, [row for row in rows if row.uri in wanted], patched, again):
            lost.update(unread)
            raise _ImagesLostError
        images = [assigned.dataset_row(candidates[uri]) for uri in wanted]
        images.sort(key=lambda image: (image.uri in extra, image.sha256))
        data = _read_features(own, images, classes, patched, scored=len(wanted - extra))
        if plan.normal and for_detector:
            return _with_defects(own, data, images, data.labels != assigned.classes.index(plan.normal))
        return data

    while True:
        with suppress(_ImagesLostError):
            live = plan.live_pass if plan.live_pass in configs else None
            first_look = partial(read, half) if half else None
            return select_backbone(
                configs, partial(read, uris), plan.settings, live, for_detector, first_look
            )


def _detector_sample(rows: Sequence[Row], normal: str | None) -> set[str]:
    """All the defects count as one class, or many kinds of them would crowd the good parts out."""
    return balanced_sample([replace(row, label=str(row.label == normal)) for row in rows], _DETECTOR_SAMPLE)


def _can_prepare(job: JobContext, plan: Plan) -> bool:
    weights = layout.backbone(job.plan.backbone_key) + WEIGHTS_FILE
    return not plan.chooses_input or has_backbone(job.bucket, plan) or bool(job.bucket.head(weights))


def _prepare(job: JobContext, plan: Plan) -> None:
    """Exports the job's own backbone for another input. Most runs never need it, so Prepare leaves it."""
    if not plan.chooses_input or has_backbone(job.bucket, plan):
        return
    say(f"Exporting {plan.backbone_config}")
    from training.backbones.export import prepare_backbone  # TensorFlow takes seconds to import.

    config, source = plan.backbone_config, layout.backbone(job.plan.backbone_key)
    with tempfile.TemporaryDirectory(dir=job.scratch) as scratch:
        weights, folder = (
            job.bucket.download(source + WEIGHTS_FILE, Path(scratch, WEIGHTS_FILE)),
            Path(scratch, "out"),
        )
        prepare_backbone(config.backbone, weights.parent, folder, config.rectangle or config.size)
        job.bucket.download(
            source + RECORD_FILE, folder / RECORD_FILE
        )  # It says where the weights came from.
        for name in (GRAPH_FILE, WEIGHTS_FILE, RECORD_FILE):
            job.bucket.upload(layout.backbone(plan.backbone_key) + name, folder / name)


def _with_defects(job: JobContext, data: FeatureSet, images: Sequence[DatasetRow], bad: Mask) -> FeatureSet:
    """With a label of 1 for any defect. Where those are few, scarred copies of good images are added."""
    data = replace(data, classes=2, labels=bad.astype(np.intp))
    if len(np.unique(data.families[bad])) >= _ENOUGH_DEFECTS:
        return data
    job.bucket.download(layout.backbone_graph(job.plan.backbone_key), job.scratch / GRAPH_FILE)
    embedder, pixel_range = Embedder(job.scratch, job.plan.backbone_config), job.pixel_range
    sources, names = np.resize(data.all[~bad], _SYNTHETIC_DEFECTS), patch_outputs(embedder.outputs, True)
    # Decoded alike for every configuration, so that each sees the same scars.
    side = max(config.size for config in job.plan.passes.values())

    def scarred(number: int) -> list[Patches]:
        image = images[sources[number]]
        try:
            original = decode(fetch_original(job.clients, image.uri), side, pixel_range)
        except (ClientError, ImageError):
            original = decode(job.bucket.get_span(image.pixels), side)
        pixels = resize(with_scar(original, np.random.default_rng(number)), embedder.preprocessing)
        return [patches.astype(np.float16) for patches in embedder.extract(pixels, names).values()]

    say(f"Making {len(sources)} synthetic defects")
    with ThreadPoolExecutor(cores()) as pool:
        made = dict(enumerate(pool.map(scarred, range(len(sources))), len(images)))
    return replace(
        data,
        labels=np.r_[data.labels, np.ones(len(sources), np.intp)],
        # A scarred copy is of its original's family, so that the memory which scores it lacks the original.
        families=np.r_[data.families, data.families[sources]],
        patches={**data.patches, **{row: blocks[0] for row, blocks in made.items()}},
        earlier_patches={**data.earlier_patches, **{row: b[1] for row, b in made.items() if b[1:]}},
    )


def _embed(job: JobContext, rows: list[Row], patched: bool, again: set[str]) -> set[str]:
    """Embeds what the cache lacks, and the URIs in `again`. Returns those that can no longer be read."""
    uris, unread = {row.uri for row in rows} if patched else set(), []
    needed = again | {row.uri for row in job.cache.unprocessed(rows, uris)}
    if todo := [row for row in rows if row.uri in needed]:
        say(f"Embedding {len(todo):,} images with {job.plan.backbone_config}")
        if len(unread := embed_rows(job, todo, uris)) > len(rows) / 2:
            raise NestlingError(f"Most of the images can no longer be read. {unread[0]}")
    read = job.cache.sources(rows)
    lost = {row.uri for row in rows if row.uri not in read or read[row.uri].problem}
    return lost | {problem.uri for problem in unread if problem.uri}


def _read_features(
    job: JobContext, images: Sequence[DatasetRow], classes: int, patched: bool, scored: int
) -> FeatureSet:
    """The first `scored` images stand as the train split, and the extra ones as the validation split."""
    hashes, task = [image.sha256 for image in images], TASKS[job.plan.task]
    outputs = [name for name in (EMBEDDING, FEATURES) if name in job.plan.backbone_config.outputs]
    gathered = {name: np.array(gather_embeddings(job, hashes, name)) for name in outputs}
    blocks = iter(_patches(job, hashes) if patched else [])
    return FeatureSet(
        task=task,
        classes=classes,
        labels=task.labels(images, classes),
        families=np.array([image.family for image in images]),
        vectors={name: (values[:scored], values[scored:]) for name, values in gathered.items()},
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
