"""The kinds of resource, with the names and error messages that AWS uses for each."""

from dataclasses import dataclass

from nestling.local.home import ACCOUNT, REGION
from nestling.local.messages import ServiceError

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
