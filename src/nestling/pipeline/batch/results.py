"""A batch's answers, as a CSV file and as a manifest that can be corrected and uploaded."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from nestling.aws.bucket import Bucket
from nestling.core.labels import Example, manifest_line
from nestling.core.labels.naming import label_csv
from nestling.core.settings.schema import Labels
from nestling.core.storage.layout import S3Uri
from nestling.pipeline.batch.job import Batch, Image


@dataclass(frozen=True, slots=True)
class Answer:
    uri: str
    label: str = ""
    confidence: float | None = None
    unknown: bool | None = None
    error: str = ""
    tags: dict[str, float] | None = None
    """Multi-label only: the tags that were given, with their probabilities."""
    review: bool | None = None


def collect(bucket: Bucket, batch: Batch, output: str) -> list[Answer]:
    """The images that could not be read, then the unknown ones, then the rest, each least confident first."""

    def read(image: Image) -> Answer:
        uri = str(S3Uri(batch.source.bucket, image.key))
        if image.refusal:
            return Answer(uri, error=image.refusal)
        stored = bucket.get(f"{output}answers/{image.key.removeprefix(batch.source.key)}.out")
        if stored is None:
            return Answer(uri, error="The job left no answer for it.")
        reply = json.loads(stored)
        if "error" in reply:
            return Answer(uri, error=reply["error"])
        (prediction,) = reply["predictions"]
        if "labels" in prediction:
            answer = _tagged(uri, prediction)
        else:
            answer = Answer(
                uri, prediction["label"], round(prediction["confidence"], 4), prediction["unknown"]
            )
        return replace(answer, review=prediction.get("review", False))

    with ThreadPoolExecutor(16) as pool:
        return sorted(pool.map(read, batch.images), key=_urgency)


def _urgency(answer: Answer) -> tuple[bool, bool, float, str]:
    """A model can be very sure about a class that it has never seen, so confidence alone would bury those."""
    return not answer.error, not answer.unknown, answer.confidence or 0, answer.uri


def _tagged(uri: str, prediction: Mapping[str, Any]) -> Answer:
    """The answer is as confident as its least sure choice, whether that gave a tag or withheld one."""
    chances = prediction["probabilities"]
    tags = {tag: round(chances[tag], 4) for tag in prediction["labels"]}
    confidence = min(chance if tag in tags else 1 - chance for tag, chance in chances.items())
    # As JSON, since a tag may hold any separator, and no tag must differ from no answer.
    cell = json.dumps(list(tags), ensure_ascii=False)
    return Answer(uri, cell, round(confidence, 4), prediction["unknown"], tags=tags)


def with_files(answers: list[Answer], files: Mapping[str, list[str]]) -> list[tuple[Answer, str]]:
    """`files` gives each uploaded image's own paths: several, if they share their name and their bytes."""
    return [(answer, file) for answer in answers for file in files.get(answer.uri, [""])]


def to_csv(rows: list[tuple[Answer, str]], settings: Labels | None = None) -> bytes:
    """The human-annotated column makes it a safe label file."""
    return label_csv(
        ["source-ref", "label", "human-annotated", "confidence", "unknown", "error", "file", "review"],
        ([a.uri, a.label, "no", a.confidence, a.unknown, a.error, file, a.review] for a, file in rows),
        settings or Labels(),
    )


def to_manifest(answers: list[Answer], settings: Labels | None = None) -> bytes:
    classes = sorted({tag for answer in answers for tag in answer.tags or ()})

    def line(answer: Answer) -> str:
        if answer.tags is None:
            example = Example(answer.uri, answer.label, 0, confirmed=False)
            return manifest_line(example, confidence=answer.confidence, settings=settings)
        example = Example.tagged(answer.uri, answer.tags, 0, confirmed=False)
        return manifest_line(example, confidence=answer.tags, classes=classes, settings=settings)

    return "".join(f"{line(answer)}\n" for answer in answers if not answer.error).encode()
