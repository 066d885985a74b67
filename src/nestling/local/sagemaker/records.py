"""SageMaker's kinds of resource, and their records, which are on disk before any call is acknowledged.

A record holds what Describe returns, and fields with a leading underscore that never leave the service.
"""

import json
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nestling.local.database import Database
from nestling.local.home import ACCOUNT, REGION
from nestling.local.messages import Document, ServiceError

ARN_PREFIX = f"arn:aws:sagemaker:{REGION}:{ACCOUNT}:"


@dataclass(frozen=True)
class Kind:
    name: str
    arn_type: str
    list_field: str
    missing_message: str
    duplicate_message: str = (
        "Job name must be unique within an AWS account and region, and {arn} already exists."
    )
    missing_code: str = "ValidationException"
    event: str | None = None

    @property
    def name_field(self) -> str:
        return f"{self.name}Name"

    @property
    def arn_field(self) -> str:
        return f"{self.name}Arn"

    @property
    def status_field(self) -> str:
        return f"{self.name}Status"

    def arn(self, name: str) -> str:
        return name if name.startswith("arn:") else f"{ARN_PREFIX}{self.arn_type}/{name}"

    def missing(self, name: str) -> ServiceError:
        return ServiceError(self.missing_code, self.missing_message.format(name=name, arn=self.arn(name)))

    def duplicate(self, name: str) -> ServiceError:
        code = "ResourceInUse" if self.name.endswith("Job") else "ValidationException"
        return ServiceError(code, self.duplicate_message.format(arn=self.arn(name)))


_NO_JOB = "Could not find requested job with name {name}."

PROCESSING = Kind(
    "ProcessingJob",
    "processing-job",
    "ProcessingJobSummaries",
    _NO_JOB,
    event="SageMaker Processing Job State Change",
)
TRAINING = Kind(
    "TrainingJob",
    "training-job",
    "TrainingJobSummaries",
    "Requested resource not found.",
    event="SageMaker Training Job State Change",
)
TRANSFORM = Kind(
    "TransformJob",
    "transform-job",
    "TransformJobSummaries",
    _NO_JOB,
    event="SageMaker Transform Job State Change",
)
TUNING = Kind(
    "HyperParameterTuningJob",
    "hyper-parameter-tuning-job",
    "HyperParameterTuningJobSummaries",
    "Amazon SageMaker can't find a tuning job called {name}.",
    missing_code="ResourceNotFound",
    event="SageMaker HyperParameter Tuning Job State Change",
)
COMPILATION = Kind(
    "CompilationJob", "compilation-job", "CompilationJobSummaries", _NO_JOB, missing_code="ResourceNotFound"
)
MODEL = Kind(
    "Model",
    "model",
    "Models",
    'Could not find model "{name}".',
    'Cannot create already existing model "{arn}".',
)
ENDPOINT_CONFIG = Kind(
    "EndpointConfig",
    "endpoint-config",
    "EndpointConfigs",
    'Could not find endpoint configuration "{name}".',
    'Cannot create already existing endpoint configuration "{arn}".',
)
ENDPOINT = Kind(
    "Endpoint",
    "endpoint",
    "Endpoints",
    'Could not find endpoint "{name}".',
    'Cannot create already existing endpoint "{arn}".',
    event="SageMaker Endpoint State Change",
)
GROUP = Kind(
    "ModelPackageGroup",
    "model-package-group",
    "ModelPackageGroupSummaryList",
    "ModelPackageGroup {arn} does not exist.",
    "Model Package Group already exists: {arn}",
)
PACKAGE = Kind(
    "ModelPackage",
    "model-package",
    "ModelPackageSummaryList",
    "ModelPackage {arn} does not exist.",
    "Model Package already exists: {arn}",
    event="SageMaker Model Package State Change",
)

KINDS = (
    PROCESSING,
    TRAINING,
    TRANSFORM,
    TUNING,
    COMPILATION,
    MODEL,
    ENDPOINT_CONFIG,
    ENDPOINT,
    GROUP,
    PACKAGE,
)


_SCHEMA = "CREATE TABLE records (kind TEXT, arn TEXT, document TEXT, PRIMARY KEY (kind, arn))"


class Records:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, _SCHEMA)

    def transaction(self) -> AbstractContextManager[None]:
        return self._database.transaction()

    def find(self, kind: Kind, name: str) -> Document | None:
        rows = self._database.query(
            "SELECT document FROM records WHERE kind = ? AND arn = ?", kind.name, kind.arn(name)
        )
        return json.loads(rows[0][0]) if rows else None

    def get(self, kind: Kind, name: str) -> Document:
        if (record := self.find(kind, name)) is None:
            raise kind.missing(name)
        return record

    def all(self, kind: Kind, name_prefix: str = "") -> list[Document]:
        """The records of a kind, oldest first."""
        start = kind.arn(name_prefix)
        rows = self._database.query(
            "SELECT document FROM records WHERE kind = ? AND arn >= ? AND arn < ? ORDER BY rowid",
            *(kind.name, start, start + "\U0010ffff"),
        )
        return [json.loads(document) for (document,) in rows]

    def create(self, kind: Kind, name: str, fields: Document) -> Document:
        now = time.time()
        record = {**fields, kind.arn_field: kind.arn(name), "CreationTime": now, "LastModifiedTime": now}
        with self.transaction():
            if self.find(kind, name):
                raise kind.duplicate(name)
            self._database.query(
                "INSERT INTO records VALUES (?, ?, ?)", kind.name, kind.arn(name), json.dumps(record)
            )
        return record

    def update(self, kind: Kind, name: str, /, **changes: Any) -> Document:
        with self.transaction():
            record = {**self.get(kind, name), "LastModifiedTime": time.time(), **changes}
            self._database.query(
                "UPDATE records SET document = ? WHERE kind = ? AND arn = ?",
                *(json.dumps(record), kind.name, kind.arn(name)),
            )
        return record

    def delete(self, kind: Kind, name: str) -> None:
        with self.transaction():
            self.get(kind, name)
            self._database.query("DELETE FROM records WHERE kind = ? AND arn = ?", kind.name, kind.arn(name))
