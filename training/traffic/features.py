"""What the jobs that watch traffic and suggest images both learn from one."""

import hashlib
import io
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
from botocore.exceptions import ClientError
from PIL import Image

from nestling.analysis.drift.measures import measure
from nestling.analysis.splits.duplicates import fingerprint
from nestling.core.dataset.pixel_range import Range
from nestling.core.storage.layout import S3Uri
from nestling.core.traffic.documents import StoredAnswer
from nestling.serving.answers import Answers
from nestling.serving.images import MAX_BYTES, Floats, ImageError, decode, opened, pixels_of
from nestling.serving.sessions import cores
from training.context import Job, say
from training.evaluation.predictor import GraphOutputs, Predictor

Thing = TypeVar("Thing")


class Look(NamedTuple):
    sha256: str
    outputs: GraphOutputs
    measures: list[float]
    fingerprint: bytes


def look_at(
    asker: Predictor,
    things: Sequence[Thing],
    read: Callable[[Thing], bytes | None],
    what: str,
    more: Sequence[str] = (),
) -> list[tuple[Thing, Look]]:
    """Those that cannot be read are left out."""

    def look(thing: Thing) -> Look | None:
        try:
            if (data := read(thing)) is None:
                return None
            pixels = pixels_of(data, asker.calibrated.card.preprocessing)
            plain = measure(pixels, size_of(data)), fingerprint(Image.fromarray(pixels))
            return Look(hashlib.sha256(data).hexdigest(), asker.run(data, more), *plain)
        except ImageError:
            return None

    looks, said = [], 0.0
    with ThreadPoolExecutor(2 * cores()) as pool:
        for done, (thing, found) in enumerate(zip(things, pool.map(look, things), strict=True), start=1):
            if found:
                looks.append((thing, found))
            if time.monotonic() - said > 1:
                say(f"Looking at {what} {done:,} of {len(things):,}")
                said = time.monotonic()
    return looks


def answer(asker: Predictor, looks: Sequence[Look]) -> tuple[Answers, Floats | None]:
    """With the embeddings, which a graph from a user's own script need not give."""
    given = [look.outputs.embedding for look in looks]
    embeddings = None if given[0] is None else np.array(given)
    return asker.answer([look.outputs for look in looks]), embeddings


def vectors_of(answers: Answers, embeddings: Floats | None) -> Floats:
    """A graph that gives no embedding still tells images apart by its answers."""
    return np.log(answers.probabilities + np.float32(1e-6)) if embeddings is None else embeddings


def in_words(answers: Answers, classes: list[str]) -> list[StoredAnswer]:
    return [StoredAnswer.model_validate(each) for each in answers.predictions()]


def size_of(data: bytes) -> tuple[int, int]:
    with opened(data) as image:
        return image.size


def original(job: Job, uri: str) -> bytes | None:
    bucket, key = S3Uri.parse(uri)
    try:
        with job.clients["s3"].get_object(Bucket=bucket, Key=key)["Body"] as body:
            return bytes(body.read(MAX_BYTES + 1))
    except ClientError:
        return None


def picture(data: bytes, side: int, pixel_range: Range | None) -> bytes:
    """A JPEG that fits a square."""
    image, buffer = decode(data, side, pixel_range), io.BytesIO()
    image.thumbnail((side, side))
    image.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
