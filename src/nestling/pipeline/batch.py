"""Batch inference: labelling many images with a transform job, and collecting its answers.

A batch is named by its inputs, so asking for it again joins the running job, or reads the finished one.
"""

import json
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from nestling.aws.bucket import Bucket
from nestling.aws.clients import unless_duplicate, unless_missing
from nestling.aws.endpoints import MAX_BODY_BYTES
from nestling.core.dataset.examples import Example
from nestling.core.errors import InputError, NestlingError
from nestling.core.labels.locating import IMAGE_SUFFIXES, is_clutter, looks_like_image
from nestling.core.labels.writing import label_csv, manifest_line
from nestling.core.runs.run import Plan
from nestling.core.runs.steps import JobRef
from nestling.core.settings.schema import LabelSettings, ProcessingSettings
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.core.tasks import TaskName
from nestling.core.tasks.labels import LABEL_RULES
from nestling.pipeline.jobs.driver import JobFailedError, JobStep
from nestling.pipeline.jobs.requests import Request
from nestling.pipeline.jobs.standalone import StandaloneJob
from nestling.pipeline.jobs.wheels import trained_container
from nestling.pipeline.services import Services

MAX_IMAGES = 1_000_000
# Enough at once to keep every core of a host busy.
_CONCURRENT_REQUESTS = 8
# Pruning removes it first, so the answers are whole only while it is there.
_INPUTS = "inputs.json"


class BatchImage(NamedTuple):
    key: str
    size: int
    etag: str

    @property
    def refusal(self) -> str | None:
        """SageMaker would fail the whole job over such an object, so it is never sent."""
        if not 0 < self.size <= MAX_BODY_BYTES:
            return f"It has {self.size:,} bytes, and a model takes 1 to {MAX_BODY_BYTES:,}."
        return None


@dataclass(frozen=True)
class Batch:
    project: str
    version: int
    source: S3Uri
    """The prefix that the images lie under."""
    images: list[BatchImage]

    @property
    def id(self) -> str:
        return digest(self.version, self.source, self.images)[:8]

    @cached_property
    def output(self) -> str:
        return f"batches/{self.project}/{self.id}/"


class BatchOutcome(NamedTuple):
    output: str
    """The prefix that holds the answers."""
    failure: str = ""
    """Why the job failed. One object that it cannot read does that, though it answers the others."""


def list_images(services: Services, source: S3Uri) -> list[BatchImage]:
    images = []
    for item in Bucket(services.clients, source.bucket).objects(source.key):
        parts = item["Key"].removeprefix(source.key).split("/")
        if looks_like_image(item["Key"]) and not any(map(is_clutter, parts)):
            images.append(BatchImage(item["Key"], item["Size"], item["ETag"]))
        if len(images) > MAX_IMAGES:
            raise InputError(f"{source} holds over {MAX_IMAGES:,} images. Label its subfolders one by one.")
    if not images:
        raise InputError(f"{source} holds no object that ends in {', '.join(IMAGE_SUFFIXES)}.")
    return images


def transform(
    services: Services, batch: Batch, hosts: ProcessingSettings, waiting: Callable[[str], object]
) -> BatchOutcome:
    """Run the job to its end."""
    output = batch.output
    if all(image.refusal for image in batch.images):
        return BatchOutcome(output)

    def has_answers() -> bool:
        return bool(services.bucket.head(output + _INPUTS)) and any(services.bucket.keys(f"{output}answers/"))

    job = StandaloneJob(
        services,
        batch.id,
        JobStep("transform", f"{batch.project}-batch", lambda name: _request(services, batch, name, hosts)),
        lambda attempt: _add_model_and_inputs(services, batch, attempt.name),
        has_answers,
    )
    failure = ""
    try:
        job.run(lambda attempt: waiting(attempt.name))
    except JobFailedError as error:
        failure = f"Transform job {job.step.jobs[-1].name} failed. {error}"
    for attempt in job.step.jobs:
        delete_model(services, attempt.name)
    if failure and not has_answers():
        raise NestlingError(failure)
    return BatchOutcome(output, failure)


class AnswerCounter:
    """Counts a running batch's answers. Listing many is slow, so it lists for a tenth of the time at most."""

    def __init__(self, bucket: Bucket, batch: Batch) -> None:
        self._bucket, self._prefix = bucket, f"{batch.output}answers/"
        self._count, self._due = 0, 0.0

    def __call__(self) -> int:
        if (began := time.monotonic()) >= self._due:
            self._count = sum(1 for _ in self._bucket.keys(self._prefix))
            self._due = began + 10 * (time.monotonic() - began)
        return self._count


def require_whole(services: Services, batch: Batch, output: str) -> None:
    """Call it after reading the answers, since an old batch can be pruned while it is read again."""
    if not all(image.refusal for image in batch.images) and not services.bucket.head(output + _INPUTS):
        raise NestlingError("The batch was pruned while its answers were being read. Ask for it again.")


def is_inputs(key: str) -> bool:
    return key.split("/")[3:] == [_INPUTS]


def unfinished_ids(services: Services, project: str) -> set[str]:
    return {job.name.split("-")[-2] for job in unfinished(services, project)}


def unfinished(services: Services, project: str) -> list[JobRef]:
    """Batches that nobody followed to their end. Each has a model of its job's name."""
    prefix = services.stack.resource(project, "batch")
    models = services.clients.pages("sagemaker", "list_models", "Models", NameContains=prefix)
    ours = re.compile(rf"{prefix}-[0-9a-f]{{8}}-\d+")
    return [JobRef(kind="transform", name=m["ModelName"]) for m in models if ours.fullmatch(m["ModelName"])]


def delete_model(services: Services, name: str) -> None:
    with unless_missing():
        services.clients["sagemaker"].delete_model(ModelName=name)


def _add_model_and_inputs(services: Services, batch: Batch, name: str) -> None:
    stack, bucket, sagemaker = services.stack, services.bucket, services.clients["sagemaker"]
    run = services.runs.get(services.registry.version(batch.project, batch.version).require_run())
    model = run.require_model()
    code = bucket.read(RunKeys(run.id).plan, Plan).code
    container = trained_container(services, batch.project, code, model, batch.version)
    keys = [image.key.removeprefix(batch.source.key) for image in batch.images if not image.refusal]
    bucket.put(batch.output + _INPUTS, json.dumps([{"prefix": str(batch.source)}, *keys]).encode())
    with unless_duplicate():
        sagemaker.create_model(
            ModelName=name,
            PrimaryContainer=container,
            ExecutionRoleArn=stack.job_role,
            Tags=stack.tags(batch.project),
            **stack.network,
        )


def _request(services: Services, batch: Batch, name: str, hosts: ProcessingSettings) -> Request:
    stack, uri, output = services.stack, services.bucket.uri, batch.output
    source = {"S3DataType": "ManifestFile", "S3Uri": uri(output + _INPUTS)}
    return {
        "TransformJobName": name,
        "ModelName": name,
        "Tags": stack.tags(batch.project),
        "MaxConcurrentTransforms": _CONCURRENT_REQUESTS,
        "MaxPayloadInMB": MAX_BODY_BYTES // 2**20,
        "TransformInput": {"DataSource": {"S3DataSource": source}, "ContentType": "application/x-image"},
        "TransformOutput": {
            "S3OutputPath": uri(f"{output}answers/"),
            "Accept": "application/json",
            **stack.encryption("KmsKeyId"),
        },
        "TransformResources": {
            "InstanceType": hosts.instance_type,
            "InstanceCount": hosts.instances,
            **stack.volume_encryption("VolumeKmsKeyId", hosts.instance_type),
        },
    }


@dataclass(frozen=True, slots=True)
class BatchAnswer:
    uri: str
    label: str = ""
    confidence: float | None = None
    unknown: bool | None = None
    error: str = ""
    review: bool | None = None
    example: Example | None = None
    """The image with the labels that the model gave, which no person has confirmed."""
    probabilities: dict[str, float] | None = None
    """Those of the labels that were given."""
    anomaly_score: float | None = None

    @classmethod
    def of(cls, uri: str, prediction: Mapping[str, Any], task: TaskName) -> Self:
        rules = LABEL_RULES[task]
        given, confidence = rules.predicted(prediction)
        return cls(
            uri,
            rules.as_cell(list(given)),
            round(confidence, 4),
            prediction["unknown"],
            review=prediction.get("review", False),
            example=rules.labelled(Example(uri, "", 0, confirmed=False), list(given)),
            probabilities={name: round(each, 4) for name, each in given.items()},
            anomaly_score=prediction.get("anomaly_score"),
        )


def collect(bucket: Bucket, batch: Batch, output: str, task: TaskName) -> list[BatchAnswer]:
    """The images that could not be read, then the unknown ones, then the rest, each least confident first."""

    def read(image: BatchImage) -> BatchAnswer:
        uri = str(S3Uri(batch.source.bucket, image.key))
        if image.refusal:
            return BatchAnswer(uri, error=image.refusal)
        stored = bucket.get(f"{output}answers/{image.key.removeprefix(batch.source.key)}.out")
        if stored is None:
            return BatchAnswer(uri, error="The job left no answer for it.")
        reply = json.loads(stored)
        if "error" in reply:
            return BatchAnswer(uri, error=reply["error"])
        (prediction,) = reply["predictions"]
        return BatchAnswer.of(uri, prediction, task)

    with ThreadPoolExecutor(16) as pool:
        return sorted(pool.map(read, batch.images), key=_urgency)


def _urgency(answer: BatchAnswer) -> tuple[bool, bool, float, str]:
    """A model can be very sure about a class that it has never seen, so confidence alone would bury those."""
    return not answer.error, not answer.unknown, answer.confidence or 0, answer.uri


def with_files(answers: list[BatchAnswer], files: Mapping[str, list[str]]) -> list[tuple[BatchAnswer, str]]:
    """`files` gives each uploaded image's own paths: several, if they share their name and their bytes."""
    return [(answer, file) for answer in answers for file in files.get(answer.uri, [""])]


def to_csv(rows: list[tuple[BatchAnswer, str]], settings: LabelSettings | None = None) -> bytes:
    """The human-annotated column makes it a safe label file."""
    columns = ["source-ref", "label", "human-annotated", "confidence", "unknown", "error", "file", "review"]
    columns += ["anomaly_score"] if any(answer.anomaly_score is not None for answer, _ in rows) else []
    cells = (
        [a.uri, a.label, "no", a.confidence, a.unknown, a.error, file, a.review, a.anomaly_score]
        for a, file in rows
    )
    return label_csv(columns, (row[: len(columns)] for row in cells), settings or LabelSettings())


def to_manifest(answers: list[BatchAnswer], settings: LabelSettings | None = None) -> bytes:
    labelled = [(answer.example, answer.probabilities) for answer in answers if answer.example]
    classes = sorted({name for example, _ in labelled for name in example.labels})
    lines = (manifest_line(e, confidence=given, classes=classes, settings=settings) for e, given in labelled)
    return "".join(f"{line}\n" for line in lines).encode()
