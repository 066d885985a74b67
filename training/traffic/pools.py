"""The images that suggestions are chosen from, each with its embedding and the version's answer."""

import base64
from collections.abc import Callable
from dataclasses import dataclass

from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import DatasetRow
from nestling.core.errors import NestlingError
from nestling.core.traffic.documents import TrafficJobSpec
from nestling.serving.answers import Answers
from nestling.serving.card import Card
from nestling.serving.images import Floats
from training.context import Job, say
from training.data.shards import gather_embeddings
from training.evaluation.predictor import CachedPredictor, Predictor
from training.traffic.captures import sample_captures
from training.traffic.features import Look, answer, look_at, original

MOST_CAPTURES = 10_000


@dataclass(frozen=True)
class Pool:
    card: Card
    uris: list[str] | None
    """None for captures, which have no address until they are kept."""
    hashes: list[str]
    fingerprints: list[bytes]
    answers: Answers
    embeddings: Floats | None
    read: Callable[[int], bytes | None]
    unreadable: int


def from_captures(job: Job, order: TrafficJobSpec) -> Pool:
    asker = Predictor(job)
    shown = sample_captures(job, order, MOST_CAPTURES, asker.calibrated.card.preprocessing.pixel_range).images
    found = look_at(asker, shown, lambda each: each.file.read_bytes(), "image")
    looks = [look for _, look in found]
    return _of_looks(asker, None, looks, lambda row: found[row][0].file.read_bytes(), len(shown))


def from_originals(job: Job, rows: list[Row]) -> Pool:
    """For a version whose backbone the cache can no longer use."""
    asker = Predictor(job)
    found = look_at(asker, [row.uri for row in rows], lambda uri: original(job, uri), "image")
    uris, looks = [uri for uri, _ in found], [look for _, look in found]
    return _of_looks(asker, uris, looks, lambda row: original(job, uris[row]), len(rows))


def from_cache(job: Job, rows: list[Row]) -> Pool:
    sources = {uri: each.sha256 for uri, each in job.cache.sources(rows).items() if not each.problem}
    images = job.cache.images_of(sources.values())
    usable = [
        DatasetRow(sha256=image.sha256, uri=uri, pixels=image.pixels, thumbnail=image.thumbnail)
        for uri, sha256 in sorted(sources.items())
        if (image := images.get(sha256))
    ]
    _require_some(len(usable), len(rows))
    hashes = list(dict.fromkeys(row.sha256 for row in usable))
    distinct = list({row.sha256: row for row in usable}.values())
    say(f"Answering {len(hashes):,} images")
    model = CachedPredictor(job)
    return Pool(
        card=model.card,
        uris=[row.uri for row in distinct],
        hashes=hashes,
        fingerprints=[base64.b64decode(images[sha256].fingerprint) for sha256 in hashes],
        answers=model.answer_cached(distinct),
        embeddings=gather_embeddings(job, hashes),
        read=lambda row: original(job, distinct[row].uri) or job.bucket.get_span(distinct[row].pixels),
        unreadable=len(rows) - len(usable),
    )


def _of_looks(
    asker: Predictor,
    uris: list[str] | None,
    looks: list[Look],
    read: Callable[[int], bytes | None],
    offered: int,
) -> Pool:
    _require_some(len(looks), offered)
    answers, embeddings = answer(asker, looks)
    hashes, prints = [look.sha256 for look in looks], [look.fingerprint for look in looks]
    return Pool(asker.calibrated.card, uris, hashes, prints, answers, embeddings, read, offered - len(looks))


def _require_some(usable: int, offered: int) -> None:
    if not usable:
        raise NestlingError(
            f"None of the {offered:,} images can be read. If they are in another bucket, add it to the "
            "stack's ImageBuckets."
            if offered
            else "The captures hold no caller's image yet."
        )
