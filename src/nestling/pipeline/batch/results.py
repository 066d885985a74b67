"""A batch's answers, as a CSV file and as a manifest that can be corrected and uploaded."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from nestling.aws.bucket import Bucket
from nestling.core.labels import Example, manifest_line
from nestling.core.layout import S3Uri
from nestling.core.spreadsheets import as_csv
from nestling.pipeline.batch.job import Batch, Image


@dataclass(frozen=True, slots=True)
class Answer:
    uri: str
    label: str = ""
    confidence: float | None = None
    unknown: bool | None = None
    error: str = ""


def collect(bucket: Bucket, batch: Batch, output: str) -> list[Answer]:
    """The images that could not be read, and then the rest, least confident first."""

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
        return Answer(uri, prediction["label"], round(prediction["confidence"], 4), prediction["unknown"])

    with ThreadPoolExecutor(16) as pool:
        return sorted(pool.map(read, batch.images), key=lambda answer: (answer.confidence or 0, answer.uri))


def with_files(answers: list[Answer], files: Mapping[str, list[str]]) -> list[tuple[Answer, str]]:
    """`files` gives each uploaded image's own paths: several, if they share their name and their bytes."""
    return [(answer, file) for answer in answers for file in files.get(answer.uri, [""])]


def to_csv(rows: list[tuple[Answer, str]]) -> bytes:
    """The human-annotated column makes it a safe label file."""
    return as_csv(
        ["source-ref", "label", "human-annotated", "confidence", "unknown", "error", "file"],
        ([a.uri, a.label, "no", a.confidence, a.unknown, a.error, file] for a, file in rows),
    )


def to_manifest(answers: list[Answer]) -> bytes:
    lines = (
        manifest_line(Example(answer.uri, answer.label, 0, confirmed=False), confidence=answer.confidence)
        for answer in answers
        if not answer.error
    )
    return "".join(f"{line}\n" for line in lines).encode()
