"""A project's endpoint, with the configs and models behind it."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from botocore.exceptions import ClientError

from nestling.aws.clients import Clients, error_code, unless_duplicate, unless_missing
from nestling.aws.stack import Stack
from nestling.core.errors import InputError, NestlingError
from nestling.core.settings.schema import EndpointSettings
from nestling.core.storage.archives import digest
from nestling.core.traffic.keys import captures

if TYPE_CHECKING:
    from types_boto3_sagemaker.literals import ProductionVariantInstanceTypeType
    from types_boto3_sagemaker.type_defs import ContainerDefinitionTypeDef, ProductionVariantTypeDef

# Blue/green updates need the variant's name to stay the same.
VARIANT = "AllTraffic"
MAX_BODY_BYTES = 6 * 2**20


@dataclass(frozen=True)
class EndpointState:
    status: str
    config: str
    instances: int
    reason: str
    serverless: bool = False
    pending: str | None = None
    """The config that an update is moving it to."""

    @property
    def serving(self) -> bool:
        return self.status not in ("Creating", "Deleting", "Failed", "OutOfService")

    def has_taken(self, config: str) -> bool:
        """An update that failed ends in service too, on the old config."""
        return self.status == "InService" and self.config == config

    def can_take(self, settings: EndpointSettings) -> bool:
        """SageMaker updates a serverless endpoint to instances, but never the other way."""
        return self.serverless or not settings.serverless_memory_mb

    @property
    def busy(self) -> bool:
        return self.status in ("Creating", "Updating", "SystemUpdating", "RollingBack", "Deleting")


class Endpoints:
    def __init__(self, clients: Clients, stack: Stack) -> None:
        self._clients, self._stack = clients, stack

    def name(self, project: str) -> str:
        return self._stack.resource(project)

    def arn(self, project: str) -> str:
        return self._stack.arn(f"endpoint/{self.name(project)}")

    def state(self, project: str) -> EndpointState | None:
        with unless_missing():
            found = self._clients["sagemaker"].describe_endpoint(EndpointName=self.name(project))
            return EndpointState(
                status=found["EndpointStatus"],
                config=found["EndpointConfigName"],
                instances=sum(v.get("CurrentInstanceCount", 0) for v in found.get("ProductionVariants", [])),
                reason=found.get("FailureReason", ""),
                serverless=any("CurrentServerlessConfig" in v for v in found.get("ProductionVariants", [])),
                pending=found.get("PendingDeploymentSummary", {}).get("EndpointConfigName"),
            )
        return None

    def add_config(
        self,
        project: str,
        config: str,
        container: "ContainerDefinitionTypeDef",
        settings: EndpointSettings,
        capture: int = 0,
    ) -> None:
        """`capture` is a percentage of the requests."""
        sagemaker, stack = self._clients["sagemaker"], self._stack
        variant: ProductionVariantTypeDef = {"VariantName": VARIANT, "ModelName": config}
        if settings.serverless_memory_mb:
            encryption = stack.encryption("KmsKeyId")
            variant["ServerlessConfig"] = {
                "MemorySizeInMB": settings.serverless_memory_mb,
                "MaxConcurrency": settings.serverless_concurrency,
            }
        else:
            encryption = stack.volume_encryption("KmsKeyId", settings.instance_type)
            variant["InstanceType"] = cast("ProductionVariantInstanceTypeType", settings.instance_type)
            variant["InitialInstanceCount"] = settings.instances
        with unless_duplicate():
            sagemaker.create_model(
                ModelName=config,
                PrimaryContainer=container,
                ExecutionRoleArn=stack.endpoint_role,
                Tags=stack.tags(project),
                **stack.network,
            )
        with unless_duplicate():
            sagemaker.create_endpoint_config(
                EndpointConfigName=config,
                ProductionVariants=[variant],
                Tags=stack.tags(project),
                **encryption,
                **self._capturing(project, capture),
            )

    def _capturing(self, project: str, percent: int) -> dict[str, Any]:
        config = {
            "EnableCapture": True,
            "InitialSamplingPercentage": percent,
            "DestinationS3Uri": f"s3://{self._stack.bucket}/{captures(project)}".rstrip("/"),
            "CaptureOptions": [{"CaptureMode": "Input"}, {"CaptureMode": "Output"}],
            **self._stack.encryption("KmsKeyId"),
        }
        return {"DataCaptureConfig": config} if percent else {}

    def delete_config(self, config: str) -> None:
        """The model goes first, since what is left is found by its config."""
        with unless_missing():
            self._clients["sagemaker"].delete_model(ModelName=config)
        with unless_missing():
            self._clients["sagemaker"].delete_endpoint_config(EndpointConfigName=config)

    def configs(self, project: str) -> set[str]:
        """The names of configs that may be the project's: other projects' names can contain its own."""
        found = self._clients.pages(
            "sagemaker",
            "list_endpoint_configs",
            "EndpointConfigs",
            NameContains=f"{self._stack.name}-{project}",
        )
        return {config["EndpointConfigName"] for config in found}

    def create(self, project: str, config: str) -> None:
        with unless_duplicate():
            self._clients["sagemaker"].create_endpoint(
                EndpointName=self.name(project), EndpointConfigName=config, Tags=self._stack.tags(project)
            )

    def update(self, project: str, config: str, options: dict[str, Any]) -> None:
        with self._unless_begun(project, lambda state: state.pending == config):
            self._clients["sagemaker"].update_endpoint(
                EndpointName=self.name(project), EndpointConfigName=config, **options
            )

    def delete(self, project: str) -> None:
        with self._unless_begun(project, lambda state: state.status == "Deleting"), unless_missing():
            self._clients["sagemaker"].delete_endpoint(EndpointName=self.name(project))

    @contextmanager
    def _unless_begun(self, project: str, has_begun: Callable[[EndpointState], bool]) -> Iterator[None]:
        """botocore repeats a request whose answer was lost, and the endpoint is then busy with the first."""
        try:
            yield
        except ClientError as error:
            state = self.state(project) if error_code(error) == "ValidationException" else None
            if not (state and has_begun(state)):
                raise

    def predict(self, project: str, image: bytes, id: str | None = None) -> dict[str, Any]:
        """The endpoint's JSON answer for one image."""
        if len(image) > MAX_BODY_BYTES:
            raise InputError(
                f"It has {len(image):,} bytes, and an endpoint takes {MAX_BODY_BYTES:,}. Shrink it."
            )
        named: dict[str, Any] = {"InferenceId": id} if id else {}
        try:
            response = self._clients["sagemaker-runtime"].invoke_endpoint(
                EndpointName=self.name(project),
                ContentType="application/x-image",
                Accept="application/json",
                Body=image,
                **named,
            )
        except ClientError as error:
            if error_code(error) != "ModelError":
                raise
            details: dict[str, Any] = dict(error.response)
            users_fault = 400 <= details.get("OriginalStatusCode", 500) < 429
            message = details.get("OriginalMessage") or str(error)
            with suppress(ValueError, LookupError, TypeError):
                message = json.loads(message)["error"]
            raise (InputError if users_fault else NestlingError)(message) from error
        return dict(json.load(response["Body"]))


class SmokeTestEndpoints(Endpoints):
    """Where a release asks its model about known images. No caller knows the name, so none is answered."""

    def name(self, project: str) -> str:
        # One name for a project, so that one left behind can be found. No project will have this suffix.
        return self._stack.resource(project, "trial", digest(project)[:10])


def update_options(settings: EndpointSettings, running: int, alarm: str, bake_seconds: int) -> dict[str, Any]:
    """A blue/green update that `alarm` can roll back, for an endpoint that has `running` instances."""
    if settings.serverless_memory_mb:
        return {}  # SageMaker has no deployment guardrails for serverless endpoints.
    retain = settings.autoscaled and settings.instances <= running <= settings.max_instances
    fleet = running if retain else settings.instances
    routing: dict[str, Any] = {"Type": "ALL_AT_ONCE", "WaitIntervalInSeconds": bake_seconds}
    if fleet > 1:  # A canary may be half of the fleet at most.
        routing |= {"Type": "CANARY", "CanarySize": {"Type": "INSTANCE_COUNT", "Value": max(fleet // 10, 1)}}
    return {
        "RetainAllVariantProperties": retain,
        "DeploymentConfig": {
            "BlueGreenUpdatePolicy": {
                "TrafficRoutingConfiguration": routing,
                "TerminationWaitInSeconds": 0,
                "MaximumExecutionTimeoutInSeconds": 1800 + 2 * bake_seconds,
            },
            "AutoRollbackConfiguration": {"Alarms": [{"AlarmName": alarm}]},
        },
    }
