"""The images behind the figures.

A caller names a set or an image's URI. Where its bytes lie comes only from the run's own documents.
"""

import base64
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Literal

from pydantic_core import to_json

from nestling.aws.bucket import Bucket
from nestling.core.dataset.rows import Suspect
from nestling.core.dataset.splits import DatasetRow, Span
from nestling.core.errors import NotFoundError
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.documents import BasePrediction
from nestling.core.tasks.review import REVIEWS
from nestling.pipeline.review.evidence import Evidence
from nestling.pipeline.review.paging import Paging
from nestling.pipeline.review.views import View

ImageSet = Literal["test", "mistakes", "fixed", "broken", "suspects", "outliers", "other_outliers"]
Image = BasePrediction | Suspect
# The most that a caller may send. In base64 it still fits the 6 MB of a Lambda event.
MAX_PHOTO_BYTES = 4 * 2**20


class ImageQuery(Paging):
    set: ImageSet = "test"
    label: str | None = None
    predicted: str | None = None


def image_page(evidence: Evidence, query: ImageQuery) -> View:
    found = [image for image in _image_set(evidence, query) if _matches(image, query)]
    return query.forwards(found, lambda images: _with_thumbnails(evidence, images))


def full_image(evidence: Evidence, uri: str) -> View:
    """The copy that the pipeline keeps: a small file as it was, and a large one as the model sees it."""
    for image in _cheapest_first(evidence, uri):
        if image.uri == uri:
            return _facts(image) | {"image": _encoded(evidence.bucket, image.pixels)}
    if (dataset := evidence.dataset) and (row := _training_image(evidence, uri)):
        names = [dataset.classes[number] for number in row.numbers]
        labels = {"label": "|".join(names)} | ({} if row.tags is None else {"labels": names})
        return {"uri": uri, **labels, "image": _encoded(evidence.bucket, row.pixels)}
    raise NotFoundError(f"{uri!r} is not among the images of run {evidence.run.id}.")


def _training_image(evidence: Evidence, uri: str) -> DatasetRow | None:
    keys, text = RunKeys(evidence.run.reused or evidence.run.id), to_json(uri)
    for split in ("train", "validation"):
        with suppress(NotFoundError), evidence.bucket.open_buffered(keys.split(split, ".jsonl")) as lines:
            rows = (DatasetRow.model_validate_json(line) for line in lines if text in line)
            if row := next((row for row in rows if row.uri == uri), None):
                return row
    return None


def _cheapest_first(evidence: Evidence, uri: str) -> Iterator[Image]:
    """Each table is read only if those before it lack the image."""
    yield from (*evidence.data_report.suspects, *evidence.data_report.outliers)
    yield from evidence.notable
    yield from evidence.mentioning(uri)


def _image_set(evidence: Evidence, query: ImageQuery) -> Sequence[Image]:
    """The most suspicious, or the most confident, first."""
    name = query.set
    if name in ("suspects", "outliers", "other_outliers"):
        flagged: Sequence[Image] = getattr(evidence.data_report, name)
        return flagged
    comparison = evidence.evaluation and evidence.evaluation.comparison
    # A class that only one of the two knows is left out of the comparison, so it fixes and breaks nothing.
    unshared = {*comparison.added_classes, *comparison.lost_classes} if comparison else set()

    def belongs(p: BasePrediction) -> bool:
        if name in ("fixed", "broken"):
            return p.outcome(unshared).gain == (1 if name == "fixed" else -1)
        return name == "test" or p.outcome().wrong

    only_mistakes = REVIEWS[evidence.run.task].selects_only_mistakes(query.label, query.predicted)
    whole = name == "test" and not only_mistakes
    among = evidence.mentioning(query.label or query.predicted) if whole else evidence.notable
    return sorted(filter(belongs, among), key=lambda p: -p.outcome().confidence)


def _matches(image: Image, query: ImageQuery) -> bool:
    if isinstance(image, Suspect):
        return query.label in (None, *image.labels) and query.predicted in (None, image.suggested)
    truth, given, *_ = image.outcome()
    if query.set == "mistakes":  # An image may be right about one tag, and a mistake for another.
        truth, given = truth - given, given - truth
    return query.label in (None, *truth) and query.predicted in (None, *given)


def _with_thumbnails(evidence: Evidence, images: Sequence[Image]) -> list[View]:
    def view(image: Image) -> View:
        facts = _facts(image) | {"thumbnail": _encoded(evidence.bucket, image.thumbnail)}
        if isinstance(image, Suspect):
            is_outlier = any(each.uri == image.uri for each in evidence.data_report.outliers)
            facts |= {"kept": bool(evidence.kept_since(image)), "outlier": is_outlier}
        return facts

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(view, images))


def _facts(image: Image) -> View:
    facts = image.model_dump(exclude={"pixels", "thumbnail"})
    # An image's tags have one name, whichever set it is in.
    return {"labels" if key == "tags" else key: value for key, value in facts.items()}


def _encoded(bucket: Bucket, span: Span) -> str:
    return base64.b64encode(bucket.get_span(span)).decode()
