"""Makes the data report's entry for an image whose label is in doubt."""

from nestling.aws.image_cache import StoredImage
from nestling.core.dataset.rows import Row, Suspect
from nestling.core.dataset.splits import DatasetRow


def suspect_of(
    row: Row, image: StoredImage | DatasetRow, score: float, suggested: str | None = None
) -> Suspect:
    return Suspect(
        uri=row.uri,
        manifest=row.manifest,
        line=row.line,
        label=row.label,
        tags=row.tags,
        etag=row.etag,
        suggested=suggested,
        score=score,
        pixels=image.pixels,
        thumbnail=image.thumbnail,
    )
