"""Choose the images that a person should label next."""

import io
import tarfile
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nestling.analysis.active_learning import Kind, margins, pick
from nestling.analysis.splits import duplicates
from nestling.analysis.splits.duplicates import near_duplicates
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import Span
from nestling.core.storage.layout import ProjectKeys, S3Uri
from nestling.core.traffic.documents import SuggestedImage, SuggestionLabels, SuggestionList, TrafficJobSpec
from nestling.core.traffic.keys import SuggestionKeys, given, kept_capture
from nestling.serving.images import Floats, opened
from training.context import Job, running, say
from training.data.ledger import open_ledger
from training.jobs.embed_set import cache_rows
from training.traffic import pools
from training.traffic.features import in_words, picture, vectors_of
from training.traffic.pools import Pool

PICTURE_SIZE = 640
_REASONS: dict[Kind, str] = {
    "new": "It is one of a group of alike images that the model has never seen: possibly a new class.",
    "unknown": "It is unlike anything that the model was trained on.",
    "random": "It was drawn at random, to test on.",
}


def main() -> None:
    with running("--id") as job:
        keys = SuggestionKeys(job.plan.project, job.options.id)
        order = job.bucket.read(keys.order, TrafficJobSpec)
        if order.source is None:
            pool = pools.from_captures(job, order)
        else:
            rows = list(job.bucket.read_lines(keys.rows, Row))
            pool = pools.from_cache(job, rows) if order.cached else pools.from_originals(job, rows)
        chosen = _choose(job, keys, order, pool)
        if order.source is None and order.cached:
            # Only now, since the cache never forgets, and the other captures must expire.
            cache_rows(job, [_as_row(job, image.uri) for image in chosen.images])
        job.bucket.write(keys.result, chosen)


def _as_row(job: Job, uri: str) -> Row:
    head = job.bucket.head(S3Uri.parse(uri).key) or {}
    return Row(uri, "", 0, manifest="", etag=head["ETag"].strip('"'))


def _choose(job: Job, keys: SuggestionKeys, order: TrafficJobSpec, pool: Pool) -> SuggestionList:
    say("Looking for copies")
    labelled, repeated = _copies(job, pool)
    answers, card, images = pool.answers, pool.card, []
    vectors = vectors_of(answers, pool.embeddings)
    margin, allowed = (
        margins(answers.probabilities, answers.thresholds),
        np.flatnonzero(~labelled & ~repeated),
    )
    picks = pick(vectors, margin, answers.unknown, allowed, order.count, int(keys.id, 16))
    rows = [each.row for each in picks]
    chosen = replace(answers, probabilities=answers.probabilities[rows], unknown=answers.unknown[rows])
    say(f"Keeping {len(picks):,} images")
    with tarfile.open(job.scratch / "pictures", "w", format=tarfile.USTAR_FORMAT) as archive:
        for (row, kind), answered in zip(picks, in_words(chosen, card.classes), strict=True):
            if (data := pool.read(row)) is None:
                continue  # It has been deleted since it was looked at.
            shown = picture(data, PICTURE_SIZE, card.preprocessing.pixel_range)
            member = tarfile.TarInfo(f"{pool.hashes[row]}.jpg")
            member.size = len(shown)
            span = Span(shard=keys.pictures, offset=archive.offset + tarfile.BLOCKSIZE, length=len(shown))
            archive.addfile(member, io.BytesIO(shown))
            uri = pool.uris[row] if pool.uris else _keep(job, pool.hashes[row], data)
            reason = _REASONS.get(kind) or _doubt(pool, answers.probabilities[row])
            images.append(SuggestedImage(**dict(answered), uri=uri, kind=kind, reason=reason, picture=span))
    job.bucket.upload(keys.pictures, job.scratch / "pictures")
    return SuggestionList(
        id=keys.id,
        version=order.version,
        run=order.run,
        task=job.plan.task,
        classes=card.classes,
        source=order.source,
        considered=len(pool.hashes),
        labelled=int(labelled.sum()),
        unreadable=pool.unreadable,
        images=images,
    )


def _copies(job: Job, pool: Pool) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which images any run of the project has had, or a copy of, and which repeat an earlier one here."""
    ledger, _ = open_ledger(job, job.bucket.get(ProjectKeys(job.plan.project).ledger))
    known = {each.tobytes().hex() for each in ledger.images["sha256"]}
    labelled = np.array([sha256 in known for sha256 in pool.hashes]) | _awaiting_a_run(job, pool)
    repeated = np.ones(len(labelled), bool)
    repeated[np.unique(pool.hashes, return_index=True)[1]] = False
    distinct = np.flatnonzero(~repeated & ~labelled)
    ours = np.frombuffer(b"".join(pool.fingerprints), np.uint8).reshape(-1, duplicates.SIZE)[distinct]
    pairs = near_duplicates(np.concatenate([ledger.images["fingerprint"], ours])) - len(ledger)
    first, second = pairs[pairs[:, 1] >= 0].T
    labelled[distinct[second[first < 0]]] = True
    repeated[distinct[second]] = True
    return labelled, repeated


def _awaiting_a_run(job: Job, pool: Pool) -> NDArray[np.bool_]:
    """A saved label reaches the ledger only when a run splits it. An upload's folder is its hash."""
    saved = (job.bucket.find(given(job.plan.project), SuggestionLabels) or SuggestionLabels()).labels
    folders = {uri.split("/")[-2] for uri in saved}
    uris = pool.uris or [""] * len(pool.hashes)
    return np.array([uri in saved or sha[:16] in folders for uri, sha in zip(uris, pool.hashes, strict=True)])


def _doubt(pool: Pool, chances: Floats) -> str:
    classes, thresholds = pool.card.classes, pool.answers.thresholds
    if thresholds is not None:
        tag = int(np.abs(chances - np.array(thresholds)).argmin())
        return f"The model is least sure whether it has {classes[tag]} ({chances[tag]:.0%})."
    first, second = (f"{classes[column]} ({chances[column]:.0%})" for column in np.argsort(-chances)[:2])
    return f"It is among the least sure answers: {first} or {second}."


def _keep(job: Job, sha256: str, data: bytes) -> str:
    """A capture expires, so a manifest needs a copy of its own."""
    with opened(data) as image:
        suffix = {"JPEG": "jpg", "MPO": "jpg"}.get(image.format or "", str(image.format).lower())
    if not job.bucket.head(key := kept_capture(job.plan.project, sha256, suffix)):
        job.bucket.put(key, data)
    return job.bucket.uri(key)
