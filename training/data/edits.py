"""Applies people's edits to the copies that Plan could not recognise, since their ETags were new."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from nestling.aws.image_cache import StoredImage
from nestling.core.dataset.edits import OVERRULED, Edit, Edits, KnownHashes, edited
from nestling.core.dataset.rows import DataReport, Row
from nestling.core.errors import NotFoundError
from nestling.core.storage.layout import ProjectKeys
from training.context import JobContext

Readable = tuple[Row, StoredImage]


def with_edits(job: JobContext, readable: Sequence[Readable], report: DataReport) -> list[Readable]:
    """It also notes the hashes behind those ETags, and behind copies whose labels differ, for later plans."""
    edits, hashes, kept = Edits(()), _of_disagreeing_copies(readable), []
    with suppress(NotFoundError):
        edits = Edits(job.bucket.read_lines(job.keys.edits, Edit))
    overruled = {problem.uri for problem in report.problems if problem.kind == OVERRULED}
    for row, image in readable:
        edit = edits.find(row.etag, image.sha256)
        if not edit or row.etag in edit.etags or row.listed_as is not None or row.uri in overruled:
            kept.append((row, image))
            continue
        hashes[row.etag] = image.sha256
        if changed := edited(row, edit, job.plan.manifest.time, report):
            kept.append((changed, image))
    if hashes:
        key = ProjectKeys(job.plan.project).hashes
        job.bucket.update(key, KnownHashes, lambda known: known.by_etag.update(hashes), KnownHashes)
    return kept


def _of_disagreeing_copies(readable: Sequence[Readable]) -> dict[str, str]:
    first: dict[str, Row] = {}
    etags = defaultdict[str, set[str]](set)
    for row, image in readable:
        other = first.setdefault(image.sha256, row)
        if other.etag != row.etag and other.label != row.label:
            etags[image.sha256] |= {row.etag, other.etag}
    return {etag: sha256 for sha256, found in etags.items() for etag in sorted(found)}
