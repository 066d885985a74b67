"""Checks captured traffic, or frames from devices, for drift from the version's reference images."""

import base64
import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import numpy as np
from PIL import Image

from nestling.analysis.arrays import Floats, Indices, Mask
from nestling.analysis.drift.findings import find_drift
from nestling.analysis.drift.images import ImageSet, measure
from nestling.analysis.drift.z_tests import measure_shifts
from nestling.analysis.splits.families import families_of
from nestling.core.dataset.patches import features_key
from nestling.core.dataset.rows import access_denied
from nestling.core.dataset.splits import DatasetRow, DatasetSummary, SplitName
from nestling.core.errors import NestlingError
from nestling.core.storage.layout import S3Uri
from nestling.core.tasks.task import TASKS
from nestling.core.traffic.documents import (
    WINDOW_SIZE,
    CheckedImage,
    DriftCheck,
    DriftFinding,
    Frame,
    HourlyTraffic,
    TrafficJobSpec,
)
from nestling.core.traffic.keys import CheckKeys
from nestling.serving.answers import Answers
from nestling.serving.images import ImageError, decode, pixels_of
from nestling.serving.outputs import FEATURES, PATCHES
from nestling.serving.sessions import cores
from training.context import JobContext, say
from training.data.originals import THUMBNAIL_SIZE, as_jpeg, thumbnail
from training.data.shards import cached_patches
from training.evaluation.predictor import Predictor, embeddings_of, original_or_cached
from training.tasks.uncertainty import UNCERTAINTY
from training.traffic.images import (
    CapturedImage,
    InspectedImage,
    embeddings_or_scores,
    fetch_frames,
    inspect_images,
    original_if_readable,
    sample_captures,
    size_of,
)

# A split's rows are in the order of their hashes, so its first are a uniform sample.
_REFERENCE_SIZES: dict[SplitName, int] = {"test": 500, "validation": 200, "train": 800}
# The cache does not keep a large image's size, so this many originals are fetched to measure it.
_ORIGINALS = 200
_SHEET_COLUMNS, _SHEET_ROWS_PER_FINDING = 6, 2


def check_drift(job: JobContext, keys: CheckKeys, spec: TrafficJobSpec) -> DriftCheck:
    """Stores the checked images and a sheet of examples, and returns the result, which is stored last."""
    predictor = Predictor(job, with_patches=True)
    pixel_range = predictor.card.preprocessing.pixel_range
    check = DriftCheck(id=keys.id, version=spec.version, source=spec.source)
    if spec.source:
        frames = list(job.bucket.read_lines(keys.frames, Frame))
        sample, sampled, check.captured = fetch_frames(job, frames), len(frames), spec.count
    else:
        sample, hourly = sample_captures(job, spec.files, WINDOW_SIZE, pixel_range)
        sampled, check.captured = len(sample), hourly.total()
        check.hours = [HourlyTraffic(time=time, images=n / spec.share) for time, n in sorted(hourly.items())]
    more = [FEATURES, PATCHES] if predictor.patch_layout else []
    captured, images = inspect_images(predictor, sample, CapturedImage.read, more_outputs=more)
    check.unreadable = sampled - len(images)
    if spec.source and check.unreadable > len(images):
        why = "they are not whole images. Mend or remove them."
        if 2 * len(sample) < sampled:
            why = f"the source has been deleted, or {access_denied(S3Uri.parse(frames[0].uri).bucket)}"
        raise NestlingError(f"{check.unreadable:,} of {sampled:,} frames cannot be read: {why}")
    if not images:
        return check

    answers = predictor.answer([image.outputs for image in images])
    window, classes = _window(images, answers), answers.names
    reference, held_out = _reference(job, predictor, answers)
    check.images, check.families, check.last_request = (
        len(images),
        len(set(window.families)),
        captured[-1].time,
    )
    check.unknown, check.review = int(answers.unknown.sum()), int(answers.review.sum())
    check.classes = dict(zip(classes, answers.given.sum(axis=0).tolist(), strict=True))
    check.expected = dict(zip(classes, reference.answers[held_out].mean(axis=0).tolist(), strict=True))
    check.measures = {shift.measure.name: shift.ratio for shift in measure_shifts(window, reference)}
    check.findings = find_drift(window, reference, held_out, classes, UNCERTAINTY[job.plan.task].margins)

    thumbnails = [thumbnail(decode(image.read(), THUMBNAIL_SIZE, pixel_range)) for image in captured]
    checked = [
        CheckedImage(
            **answer,
            id=image.id,
            sha256=seen.sha256,
            time=image.time,
            thumbnail=base64.b64encode(jpeg).decode(),
        )
        for image, seen, answer, jpeg in zip(captured, images, answers.predictions(), thumbnails, strict=True)
    ]
    job.bucket.write_lines(keys.images, CheckedImage, checked)
    if check.findings:
        job.bucket.put(keys.examples, _contact_sheet(check.findings, thumbnails), ContentType="image/jpeg")
    return check


def _window(images: list[InspectedImage], answers: Answers) -> ImageSet:
    outputs = [image.outputs for image in images]
    embeddings, has_features = embeddings_of(outputs), outputs[0].features is not None
    vectors = embeddings_or_scores(embeddings, answers)
    return ImageSet(
        embeddings=vectors,
        features=np.array([each.features for each in outputs]) if has_features else vectors[:, :0],
        measures=np.array([image.measures for image in images]),
        answers=answers.given,
        unknown=answers.unknown,
        # Probabilities are alike for all the images of a class, so they show no relatives.
        families=np.arange(len(images)) if embeddings is None else families_in_traffic(embeddings),
        patches=np.array([each.patches for each in outputs]) if has_features else None,
    )


def families_in_traffic(embeddings: Floats) -> Indices:
    """Each image's family. All count as one class, since shots of one object can get different answers."""
    distinct, copy_of = np.unique(embeddings, axis=0, return_inverse=True)
    return families_of(distinct, [[""]] * len(distinct))[copy_of]


def _reference(job: JobContext, predictor: Predictor, like: Answers) -> tuple[ImageSet, Mask]:
    """A sample of the version's dataset, and a mask of its test images.

    A frozen backbone embeds its training images as it does any others, so they can enlarge the sample.
    Their answers are their labels, as the model that gave `like` would name them.
    """
    card = predictor.card
    is_frozen = card.backbone_key == job.plan.backbone_key
    by_split = {split: _first_rows(job, split) for split in _REFERENCE_SIZES if is_frozen or split == "test"}
    rows, tested = [row for part in by_split.values() for row in part], len(by_split["test"])

    def read(row: DatasetRow) -> bytes:
        # Resizing the cache's copy again would blur it, and so make all the traffic look sharper.
        return original_or_cached(job, row) if predictor.is_resized else job.bucket.get_span(row.pixels)

    def measures_of(at: int) -> list[float]:
        size = None
        if at < _ORIGINALS and (original := original_if_readable(job, rows[at].uri)):
            with suppress(ImageError):
                size = size_of(original)
        return measure(pixels_of(read(rows[at]), card.preprocessing), size)

    def patches_from(pixels: bytes) -> dict[str, Floats]:
        return {PATCHES: np.asarray(predictor.run(pixels, [PATCHES]).patches)}

    say(f"Measuring {len(rows):,} known images")
    with ThreadPoolExecutor(4 * cores()) as pool:
        measures = np.array(list(pool.map(measures_of, range(len(rows)))))
    counts = {job.keys.split(split, ".npy"): len(part) for split, part in by_split.items()}
    if is_frozen:
        embeddings = np.concatenate([_array_head(job, key, count) for key, count in counts.items()])
    else:
        embeddings = _embed(predictor, rows, read)
    features, patches = embeddings[:, :0], None
    if layout := predictor.patch_layout:
        features = np.concatenate(
            [_array_head(job, features_key(key), count) for key, count in counts.items()]
        )
        patches = np.array(
            [each[PATCHES] for each in cached_patches(job, rows, layout, patches_from)], np.float16
        )

    dataset_classes = job.bucket.read(job.keys.summary, DatasetSummary).classes
    stored = job.bucket.read_lines(
        job.keys.own_test_predictions(job.plan.test_run), TASKS[job.plan.task].prediction
    )
    predictions = list(islice(stored, tested))
    answered = [each.outcome().given for each in predictions]
    answered += [{like.expected(dataset_classes[number]) for number in row.numbers} for row in rows[tested:]]
    answers = np.array([[name in names for name in like.names] for names in answered])
    unknown = np.array([each.unknown for each in predictions] + [False] * (len(rows) - tested))
    families = np.array([-1 - at if row.family is None else row.family for at, row in enumerate(rows)])
    reference = ImageSet(embeddings, features, measures, answers, unknown, families, patches)
    return reference, np.arange(len(rows)) < tested


def _first_rows(job: JobContext, split: SplitName) -> list[DatasetRow]:
    with job.bucket.open_buffered(job.keys.split(split, ".jsonl")) as lines:
        return list(map(DatasetRow.model_validate_json, islice(lines, _REFERENCE_SIZES[split])))


def _array_head(job: JobContext, key: str, count: int) -> Floats:
    """The first rows of a stored array. The rest, which may be gigabytes, are not fetched."""
    with job.bucket.open_buffered(key) as file:
        np.lib.format.read_magic(file)
        (_, width), _, dtype = np.lib.format.read_array_header_1_0(file)
        return np.frombuffer(file.read(count * width * dtype.itemsize), dtype).reshape(count, width)


def _embed(predictor: Predictor, rows: list[DatasetRow], read: Callable[[DatasetRow], bytes]) -> Floats:
    _, images = inspect_images(predictor, rows, read, "known image")
    if len(images) < len(rows):
        raise NestlingError(
            "The cache's copies of the version's test images are damaged. Make a new version."
        )
    outputs = [image.outputs for image in images]
    return embeddings_or_scores(embeddings_of(outputs), predictor.answer(outputs))


def _contact_sheet(findings: list[DriftFinding], thumbnails: list[bytes]) -> bytes:
    """One JPEG with each finding's clearest examples, for a notification to link to."""
    side, per_finding = THUMBNAIL_SIZE + 4, _SHEET_COLUMNS * _SHEET_ROWS_PER_FINDING
    sheet = Image.new("RGB", (_SHEET_COLUMNS * side, len(findings) * _SHEET_ROWS_PER_FINDING * side), "white")
    for number, finding in enumerate(findings):
        for cell, example in enumerate(finding.examples[:per_finding], number * per_finding):
            row, column = divmod(cell, _SHEET_COLUMNS)
            sheet.paste(Image.open(io.BytesIO(thumbnails[example])), (column * side, row * side))
    return as_jpeg(sheet, quality=85)
