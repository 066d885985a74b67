"""Saving labels for suggested images, and the live accuracy that the random ones among them measure."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from pydantic import BaseModel, ConfigDict

from nestling.aws.bucket import Bucket
from nestling.aws.etags import list_etags
from nestling.core.dataset.examples import Example
from nestling.core.dataset.rows import Row
from nestling.core.errors import InputError, NotFoundError
from nestling.core.gate.statistics import Estimate
from nestling.core.labels.classes import checked_name
from nestling.core.labels.reading import LIMITS, UnusableRowError
from nestling.core.runs.run import Upload
from nestling.core.tasks.labels import LABEL_RULES
from nestling.core.traffic import keys as layout
from nestling.core.traffic.documents import SuggestionList
from nestling.core.traffic.keys import SuggestionKeys
from nestling.pipeline.dataset import corrections
from nestling.pipeline.dataset.current import QUEUE
from nestling.pipeline.services import Services
from nestling.pipeline.watch.captures import record_labels

MOST_LISTS = 50


class SuggestedImageLabel(BaseModel):
    model_config = ConfigDict(extra="forbid")

    uri: str
    labels: list[str]
    """The image's one class, or all its tags. A name may be new."""


class LiveAccuracy(BaseModel):
    """For tags, an answer is right only if all of them are."""

    version: int
    images: int
    accuracy: float
    interval: tuple[float, float]


def read(bucket: Bucket, project: str, id: str) -> SuggestionList:
    if not (found := bucket.find(SuggestionKeys(project, id).result, SuggestionList)):
        raise NotFoundError(f"{project} has no suggestions {id}. `nestling suggest` makes some.")
    return found


def newest(bucket: Bucket, project: str) -> list[SuggestionList]:
    stored = [
        each for each in bucket.objects(layout.suggestions(project)) if each["Key"].endswith("/result.json")
    ]
    stored.sort(key=lambda each: each["LastModified"], reverse=True)
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda each: bucket.read(each["Key"], SuggestionList), stored[:MOST_LISTS]))


def save(services: Services, project: str, id: str, labels: Sequence[SuggestedImageLabel], by: str) -> Upload:
    """Add the images to the dataset as edits, and start a run with the suggesting version's overrides."""
    bucket = services.bucket
    suggestions = read(bucket, project, id)
    images, examples = {image.uri: image for image in suggestions.images}, dict[str, Example]()
    for line, label in enumerate(labels, start=1):
        if label.uri not in images:
            raise InputError(f"{label.uri!r} is not one of the suggested images.")
        if label.uri in examples:
            raise InputError(f"{label.uri} is labelled twice. Give each image once.")
        example = Example(label.uri, "", line, split=images[label.uri].split)
        examples[label.uri] = LABEL_RULES[suggestions.task].labelled(example, _names(label))
    rows = [Row.of(example, QUEUE) for example in examples.values()]
    # The images of a folder or a prefix have the ETags that they had when they were chosen.
    chosen = bucket.read_lines(SuggestionKeys(project, id).rows, Row)
    etags = {row.uri: row.etag for row in chosen if row.uri in examples}
    etags |= list_etags(services.clients, examples.keys() - etags.keys()).etags
    for row in rows:
        if not (etag := etags.get(row.uri)):
            raise InputError(f"{row.uri} has been deleted since it was suggested. Leave it out.")
        row.etag = etag
    run = services.runs.get(suggestions.run)
    edits = corrections.edits_of(services, run, [(row, row.labels) for row in rows], by)
    added = [replace(e, kind="label", adds=True, split=row.split) for e, row in zip(edits, rows, strict=True)]
    corrections.record(services, project, added)
    record_labels(bucket, project, {uri: list(example.labels) for uri, example in examples.items()})
    return corrections.train_again(services, project, run)


def live_accuracy(lists: Iterable[SuggestionList], labels: dict[str, list[str]]) -> list[LiveAccuracy]:
    """For each version whose random captures people have labelled, the newest first."""
    right: dict[int, dict[str, bool]] = {}
    for each in (each for each in lists if each.source is None):
        for image in (image for image in each.images if image.kind == "random" and image.uri in labels):
            right.setdefault(each.version, {})[image.uri] = set(image.names) == set(labels[image.uri])
    found = []
    for version, marks in sorted(right.items(), reverse=True):
        share = Estimate.of(sum(marks.values()) / len(marks), len(marks))
        interval = share.low, share.high
        found.append(
            LiveAccuracy(version=version, images=len(marks), accuracy=share.value, interval=interval)
        )
    return found


def _names(label: SuggestedImageLabel) -> list[str]:
    try:
        names = [checked_name(name, "class name", LIMITS.name_length) for name in label.labels]
    except UnusableRowError as error:
        raise InputError(f"{label.uri}: {error}.") from error
    if not all(names):
        raise InputError(f"{label.uri}: a class needs a name.")
    return names
