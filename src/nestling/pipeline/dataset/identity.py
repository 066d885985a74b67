"""Finding out which bytes a row's image has: its ETag from S3, and its SHA-256 from the cache."""

from collections.abc import Collection, Iterable
from itertools import chain

from nestling.aws.etags import Listing, list_etags
from nestling.aws.image_cache import ImageCache
from nestling.core.dataset.edits import KnownHashes
from nestling.core.dataset.rows import DataReport, Row, access_denied
from nestling.core.runs.run import Plan, Run
from nestling.core.storage.layout import ProjectKeys, RunKeys, S3Uri, is_uploaded_image
from nestling.pipeline.services import Services


def with_etags(services: Services, rows: list[Row], report: DataReport) -> list[Row]:
    """The rows whose images exist, with their ETags. The others are added to `report`."""
    return existing(rows, set_etags(services, rows), report)


def set_etags(services: Services, rows: list[Row], others: Iterable[str] = ()) -> Listing:
    """Gives each row its ETag. The listing has those of the `others`, which are URIs, too."""
    listing = list_etags(services.clients, chain((row.uri for row in rows), others))
    for row in rows:
        row.etag = listing.etags.get(row.uri, "")
    return listing


def existing(rows: list[Row], listing: Listing, report: DataReport) -> list[Row]:
    report.images = len(rows)
    absent = ((row, S3Uri.parse(row.uri).bucket) for row in rows if not row.etag)
    report.add(
        row.problem("denied", access_denied(bucket))
        if bucket in listing.denied_buckets
        else row.problem("missing", _why_missing(row))
        for row, bucket in absent
    )
    return [row for row in rows if row.etag]


def _why_missing(row: Row) -> str:
    if is_uploaded_image(row.uri):
        return "it was not uploaded, or has been deleted. Mend the file or the line, then use `nestling run`."
    return "there is no such image. Upload it, or remove the line."


def known_hashes(services: Services, project: str) -> dict[str, str]:
    return (services.bucket.find(ProjectKeys(project).hashes, KnownHashes) or KnownHashes()).by_etag


def cache_of(services: Services, run: Run) -> ImageCache | None:
    """The part of the cache that the run's Process step filled."""
    plan = services.bucket.find(RunKeys(run.id).plan, Plan)
    return ImageCache.of(services.bucket, plan, run.pixel_range) if plan else None


def cached_hashes(services: Services, run: Run, rows: Collection[Row]) -> dict[str, str]:
    """The SHA-256 of each of these images that the run's cache has, by ETag."""
    cache = cache_of(services, run) if rows else None
    return {source.etag: source.sha256 for source in cache.sources(rows).values()} if cache else {}
