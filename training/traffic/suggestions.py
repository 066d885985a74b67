"""Gathers a pool of unlabelled images, and stores the ones that active learning picks from it."""

import base64
import io
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nestling.analysis.active_learning import pick
from nestling.analysis.arrays import Floats, Mask
from nestling.analysis.splits import duplicates
from nestling.aws.erased_images import erased_images
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import DatasetRow, DatasetSummary, Span
from nestling.core.errors import NestlingError
from nestling.core.storage.layout import S3Uri
from nestling.core.traffic import keys as layout
from nestling.core.traffic.documents import (
    SuggestedImage,
    SuggestionKind,
    SuggestionLabels,
    SuggestionList,
    TrafficJobSpec,
)
from nestling.core.traffic.keys import SuggestionKeys
from nestling.core.wording import counted
from nestling.serving.answers import ANOMALY, Answers
from nestling.serving.card import Card
from nestling.serving.images import decode, opened
from training.context import JobContext, say
from training.data.embedding import cache_rows
from training.data.ledger import ledger_key, open_ledger
from training.data.originals import thumbnail
from training.data.shards import gather_embeddings
from training.evaluation.predictor import CachedPredictor, Predictor, embeddings_of
from training.tasks.uncertainty import UNCERTAINTY
from training.traffic.images import (
    CapturedImage,
    Source,
    embeddings_or_scores,
    inspect_images,
    original_if_readable,
    sample_captures,
)

_MAX_CAPTURES = 10_000
_PICTURE_SIZE = 640
_REASONS: dict[SuggestionKind, str] = {
    "anomaly": "A part of it is unlike every good part that the model knows: possibly a new defect.",
    "new": "It is one of a group of alike images that the model has never seen: possibly a new class.",
    "unknown": "It is unlike anything that the model was trained on.",
    "random": "It was drawn at random, to test on.",
}
_SURE_MARGIN = 0.8
_SURE = "The model is sure of it. It is here because few less sure images were left."


@dataclass(frozen=True)
class UnlabelledPool:
    """The readable images to choose from. The lists and arrays have a row for each."""

    card: Card
    uris: list[str | None]
    """None for a capture, which has no address until it is kept."""
    hashes: list[str]
    fingerprints: list[bytes]
    answers: Answers
    embeddings: Floats | None
    read: Callable[[int], bytes | None]
    unreadable: int


def suggest(job: JobContext, keys: SuggestionKeys, spec: TrafficJobSpec) -> SuggestionList:
    """Stores a picture of each suggested image, and returns the list, which is stored last."""
    pool, uncertainty = _pool(job, keys, spec), UNCERTAINTY[job.plan.task]
    say("Looking for copies")
    labelled, repeated = _labelled_and_repeated(job, pool)
    answers, images = pool.answers, []
    margins = uncertainty.margins(answers.balanced_probabilities, answers.thresholds)
    picks = pick(
        embeddings_or_scores(pool.embeddings, answers),
        margins,
        answers.unknown,
        candidates=np.flatnonzero(~labelled & ~repeated),
        count=spec.count,
        seed=int(keys.id, 16),
        anomalies=answers.anomaly_scores * answers.given[:, answers.names.index(ANOMALY)]
        if answers.anomaly_scores is not None
        else None,
    )
    say(f"Keeping {counted(len(picks), 'image')}")
    predictions = answers.take(np.array([each.row for each in picks], np.intp)).predictions()
    with tarfile.open(job.scratch / "pictures", "w", format=tarfile.USTAR_FORMAT) as archive:
        for (row, kind), prediction in zip(picks, predictions, strict=True):
            if (data := pool.read(row)) is None:
                continue  # It has been deleted since it was inspected.
            jpeg = thumbnail(decode(data, _PICTURE_SIZE, pool.card.preprocessing.pixel_range), _PICTURE_SIZE)
            member = tarfile.TarInfo(f"{pool.hashes[row]}.jpg")
            member.size = len(jpeg)
            span = Span(shard=keys.pictures, offset=archive.offset + tarfile.BLOCKSIZE, length=len(jpeg))
            archive.addfile(member, io.BytesIO(jpeg))
            uri = pool.uris[row] or _keep_capture(job, pool.hashes[row], data)
            reason = _REASONS.get(kind) or (
                _SURE if margins[row] > _SURE_MARGIN else uncertainty.explain(answers, row)
            )
            images.append(SuggestedImage(**prediction, uri=uri, kind=kind, reason=reason, picture=span))
    job.bucket.upload(keys.pictures, job.scratch / "pictures")
    if spec.source is None and spec.cached:
        # Only the kept captures are cached, since the cache never forgets and the others must expire.
        cache_rows(job, [_as_row(job, image.uri) for image in images])
    return SuggestionList(
        id=keys.id,
        version=spec.version,
        run=spec.run,
        task=job.plan.task,
        classes=_choices(job, pool.card),
        source=spec.source,
        considered=len(pool.hashes),
        labelled=int(labelled.sum()),
        unreadable=pool.unreadable,
        images=images,
    )


def _choices(job: JobContext, card: Card) -> list[str]:
    """What a labeller is offered. A detector has no class for the defects that people have named."""
    dataset = job.bucket.find(job.keys.summary, DatasetSummary) if job.plan.normal else None
    return dataset.choices if dataset else card.classes


def _pool(job: JobContext, keys: SuggestionKeys, spec: TrafficJobSpec) -> UnlabelledPool:
    if spec.source is None:
        predictor = Predictor(job)
        sample, _ = sample_captures(job, spec.files, _MAX_CAPTURES, predictor.card.preprocessing.pixel_range)
        return _pool_from_files(predictor, sample, CapturedImage.read)
    rows = list(job.bucket.read_lines(keys.rows, Row))
    if spec.cached:
        return _pool_from_cache(job, rows)
    return _pool_from_files(Predictor(job), [row.uri for row in rows], partial(original_if_readable, job))


def _pool_from_files(
    predictor: Predictor, sources: list[Source], read: Callable[[Source], bytes | None]
) -> UnlabelledPool:
    """Runs the whole graph on each source, which is a URI or a capture."""
    readable, images = inspect_images(predictor, sources, read)
    _require_images(len(images), len(sources))
    outputs = [image.outputs for image in images]
    return UnlabelledPool(
        card=predictor.card,
        uris=[source if isinstance(source, str) else None for source in readable],
        hashes=[image.sha256 for image in images],
        fingerprints=[image.fingerprint for image in images],
        answers=predictor.answer(outputs),
        embeddings=embeddings_of(outputs),
        read=lambda row: read(readable[row]),
        unreadable=len(sources) - len(images),
    )


def _pool_from_cache(job: JobContext, rows: list[Row]) -> UnlabelledPool:
    sources = {uri: each.sha256 for uri, each in job.cache.sources(rows).items() if not each.problem}
    images = job.cache.images_of(sources.values())
    readable = [
        DatasetRow(sha256=image.sha256, uri=uri, pixels=image.pixels, thumbnail=image.thumbnail)
        for uri, sha256 in sorted(sources.items())
        if (image := images.get(sha256))
    ]
    _require_images(len(readable), len(rows))
    distinct = list({row.sha256: row for row in readable}.values())
    hashes = [row.sha256 for row in distinct]
    say(f"Answering {counted(len(hashes), 'image')}")
    predictor = CachedPredictor(job)
    return UnlabelledPool(
        card=predictor.card,
        uris=[row.uri for row in distinct],
        hashes=hashes,
        fingerprints=[base64.b64decode(images[sha256].fingerprint) for sha256 in hashes],
        answers=predictor.answer_cached(distinct),
        embeddings=gather_embeddings(job, hashes),
        read=lambda at: (
            original_if_readable(job, distinct[at].uri) or job.bucket.get_span(distinct[at].pixels)
        ),
        unreadable=len(rows) - len(readable),
    )


def _require_images(readable: int, offered: int) -> None:
    if not offered:
        raise NestlingError("The captures hold no caller's image yet.")
    if not readable:
        raise NestlingError(
            f"None of the {offered:,} images can be read. If they are in another bucket, add it to the "
            "stack's ImageBuckets."
        )


def _labelled_and_repeated(job: JobContext, pool: UnlabelledPool) -> tuple[Mask, Mask]:
    """Which images are copies of one that is labelled already, and which of an earlier one of the pool."""
    ledger, _ = open_ledger(job, job.bucket.get(ledger_key(job)))
    in_ledger = {each.tobytes().hex() for each in ledger.images["sha256"]}
    in_ledger |= erased_images(job.bucket, job.plan.project).hashes  # A caller may send one again.
    labelled = np.array([sha256 in in_ledger for sha256 in pool.hashes]) | _awaiting_a_run(job, pool)
    repeated = np.ones(len(labelled), bool)
    repeated[np.unique(pool.hashes, return_index=True)[1]] = False
    rest = np.flatnonzero(~repeated & ~labelled)
    fingerprints = np.frombuffer(b"".join(pool.fingerprints), np.uint8).reshape(-1, duplicates.SIZE)[rest]
    # After the subtraction, the ledger's images have negative numbers.
    pairs = duplicates.copies(np.r_[ledger.images["fingerprint"], fingerprints]) - len(ledger)
    first, second = pairs[pairs[:, 1] >= 0].T
    labelled[rest[second[first < 0]]] = True
    repeated[rest[second]] = True
    return labelled, repeated


def _awaiting_a_run(job: JobContext, pool: UnlabelledPool) -> Mask:
    """Marks images whose saved labels have not reached the ledger. An upload's folder is its hash."""
    saved = (job.bucket.find(layout.given(job.plan.project), SuggestionLabels) or SuggestionLabels()).labels
    folders = {uri.split("/")[-2] for uri in saved}
    images = zip(pool.uris, pool.hashes, strict=True)
    return np.array([uri in saved or sha256[:16] in folders for uri, sha256 in images])


def _keep_capture(job: JobContext, sha256: str, data: bytes) -> str:
    """Copies a captured image to where it will not expire, so that a manifest can name it."""
    with opened(data) as image:
        suffix = {"JPEG": "jpg", "MPO": "jpg"}.get(image.format or "", str(image.format).lower())
    if not job.bucket.head(key := layout.kept_capture(job.plan.project, sha256, suffix)):
        job.bucket.put(key, data)
    return job.bucket.uri(key)


def _as_row(job: JobContext, uri: str) -> Row:
    head = job.bucket.head(S3Uri.parse(uri).key) or {}
    return Row(uri, "", 0, manifest="", etag=head["ETag"].strip('"'))
