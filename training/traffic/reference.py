"""The images that a version knows, which its traffic is compared with."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np

from nestling.analysis.drift.images import Images, Marks
from nestling.analysis.drift.measures import measure
from nestling.core.dataset.patches import features_key
from nestling.core.dataset.splits import DatasetRow, DatasetSummary, SplitName
from nestling.core.errors import NestlingError
from nestling.core.tasks import TASKS
from nestling.serving.images import Floats, ImageError, pixels_of
from nestling.serving.outputs import PATCHES
from nestling.serving.sessions import cores
from training.context import Job, say
from training.data.shards import patches_of
from training.evaluation.predictor import Predictor
from training.traffic.features import answer, look_at, original, size_of, vectors_of

# A split's rows are in the order of their hashes, so its first are a fair sample.
_MOST: dict[SplitName, int] = {"test": 500, "validation": 200, "train": 800}
# The cache does not keep a large image's size, so this many originals are fetched for it.
_SIZED = 200


def known_images(job: Job, asker: Predictor) -> tuple[Images, Marks]:
    """With a mark for those that are held out.

    A frozen backbone sees the training images as it sees any other, so they add to the sample for nothing.
    """
    card = asker.calibrated.card
    splits = list(_MOST) if card.backbone_key == job.plan.backbone_key else list(_MOST)[:1]
    by_split = {split: _rows(job, split) for split in splits}
    rows, tested = [row for part in by_split.values() for row in part], len(by_split["test"])
    say(f"Measuring {len(rows):,} known images")
    with ThreadPoolExecutor(4 * cores()) as pool:
        measures = list(pool.map(lambda at: _measure(job, asker, rows[at], at < _SIZED), range(len(rows))))
    arrays = {job.keys.split(split, ".npy"): len(part) for split, part in by_split.items()}
    if len(splits) > 1:
        vectors = np.concatenate([_stored(job, key, count) for key, count in arrays.items()])
    else:
        vectors = _embedded(job, asker, rows)
    features, patches = vectors[:, :0], None
    if width := asker.patch_width:
        patches = np.array(list(patches_of(job, rows, width, partial(_patches, asker))), np.float16)
        features = np.concatenate([_stored(job, features_key(key), count) for key, count in arrays.items()])
    labelled = job.bucket.read(job.keys.summary, DatasetSummary).classes
    predictions = list(
        islice(job.bucket.read_lines(job.keys.predictions, TASKS[job.plan.task].prediction), tested)
    )
    given = [each.outcome().given for each in predictions]
    given += [{labelled[number] for number in row.numbers} for row in rows[tested:]]
    images = Images(
        vectors=vectors,
        features=features,
        measures=np.array(measures),
        answers=np.array([[name in names for name in card.classes] for names in given]),
        unknown=np.array([each.unknown for each in predictions] + [False] * (len(rows) - tested)),
        families=np.array([-1 - at if row.family is None else row.family for at, row in enumerate(rows)]),
        patches=patches,
    )
    return images, np.arange(len(rows)) < tested


def _rows(job: Job, split: SplitName) -> list[DatasetRow]:
    with job.bucket.open_buffered(job.keys.split(split, ".jsonl")) as lines:
        return list(map(DatasetRow.model_validate_json, islice(lines, _MOST[split])))


def _measure(job: Job, asker: Predictor, row: DatasetRow, sized: bool) -> list[float]:
    size = None
    with suppress(ImageError):
        size = size_of(data) if sized and (data := original(job, row.uri)) else None
    return measure(pixels_of(job.bucket.get_span(row.pixels), asker.calibrated.card.preprocessing), size)


def _patches(asker: Predictor, pixels: bytes) -> Floats:
    return np.asarray(asker.run(pixels, [PATCHES]).patches)


def _stored(job: Job, key: str, count: int) -> Floats:
    """An array's first rows. The rest, which may be gigabytes, are not fetched."""
    with job.bucket.open_buffered(key) as file:
        np.lib.format.read_magic(file)
        (_, width), _, kind = np.lib.format.read_array_header_1_0(file)
        return np.frombuffer(file.read(count * width * kind.itemsize), kind).reshape(count, width)


def _embedded(job: Job, asker: Predictor, rows: list[DatasetRow]) -> Floats:
    looks = [
        look for _, look in look_at(asker, rows, lambda row: job.bucket.get_span(row.pixels), "known image")
    ]
    if len(looks) < len(rows):
        raise NestlingError(
            "The cache's copies of the version's test images are damaged. Make a new version."
        )
    return vectors_of(*answer(asker, looks))
