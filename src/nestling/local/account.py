"""What the laptop's account and region lack, as the home's `account.toml` says.

The file is read on each call, so a change needs no restart. It binds jobs, and the calls that ask about them.
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import botocore.session
from pydantic import BaseModel, ConfigDict

from nestling.local.access import Access
from nestling.local.home import ACCOUNT, REGION
from nestling.local.messages import Document, Request, Response, ServiceError, invalid, unsupported
from nestling.local.sagemaker.schema import accept_only, parse

_MOST_INSTANCES = 8
# What instances are counted for, and the shape in SageMaker's model that lists their types.
_USES = {
    "processing job": "ProcessingInstanceType",
    "training job": "TrainingInstanceType",
    "spot training job": "TrainingInstanceType",
    "training warm pool": "TrainingInstanceType",
    "transform job": "TransformInstanceType",
    "endpoint": "ProductionVariantInstanceType",
}


class AccountLimits(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    neo: Literal["available", "absent", "denied"] = "available"
    missing_images: list[str] = []
    """Each as `repository:tag`."""
    unknown_fields: list[str] = []
    """Fields of SageMaker's requests that Step Functions' tasks do not take."""
    quotas: dict[str, int] = {}
    """By their names in Service Quotas."""

    def quota(self, name: str) -> int:
        return self.quotas.get(name, _MOST_INSTANCES)


class Account:
    def __init__(self, file: Path, access: Access) -> None:
        self._file, self._access = file, access

    @property
    def limits(self) -> AccountLimits:
        try:
            return AccountLimits.model_validate(tomllib.loads(self._file.read_text()))
        except FileNotFoundError:
            return AccountLimits()
        except ValueError as error:
            raise invalid(f"{self._file} cannot be read. Mend it or delete it. {error}") from error

    def admit(self, operation: str, request: Document) -> None:
        """Refuse a SageMaker request that needs Neo or an image, if the account lacks it."""
        limits = self.limits
        if "CompilationJob" in operation and limits.neo == "absent":
            message = "The requested operation is not supported in the called region."
            raise ServiceError("UnknownOperationException", message)
        if "CompilationJob" in operation and limits.neo == "denied":
            raise ServiceError("AccessDeniedException", "This account may not use SageMaker Neo.", 403)
        for name, value in _fields(request):
            is_image = name in ("Image", "ImageUri", "TrainingImage")
            if is_image and value.partition("/")[2] in limits.missing_images:
                raise invalid(f"Requested image {value} not found.")

    def unknown_fields(self, request: Document) -> list[str]:
        unknown = self.limits.unknown_fields
        return [name for name, _ in _fields(request) if name in unknown]

    def require_instances(self, instance_type: str, use: str, instances: int) -> None:
        """Refuse more than the quota in SageMaker's words, which tell a caller that waiting is no help."""
        name = f"{instance_type} for {use} usage"
        if instances > (most := self.limits.quota(name)):
            raise ServiceError(
                "ResourceLimitExceeded",
                f"The account-level service limit '{name}' is {most} Instances, with current utilization of "
                f"0 Instances and a request delta of {instances} Instances.",
            )

    def service_quotas(self, request: Request) -> Response:
        operation, arguments = parse(request)
        if (operation, arguments.get("ServiceCode")) != ("ListServiceQuotas", "sagemaker"):
            raise unsupported(f"this use of Service Quotas' {operation}", "List SageMaker's quotas.")
        accept_only(arguments, "ServiceCode MaxResults")
        self._access.require(request.role, "servicequotas:ListServiceQuotas", "*")
        limits, model = self.limits, botocore.session.Session().get_service_model("sagemaker")
        names = (
            f"{instance_type} for {use} usage"
            for use, shape in _USES.items()
            for instance_type in model.shape_for(shape).metadata["enum"]
        )
        return Response.json({"Quotas": [{"QuotaName": name, "Value": limits.quota(name)} for name in names]})

    def ecr(self, request: Request) -> Response:
        """Says which images jobs could start with. Nothing is pulled, so an image has no manifest."""
        operation, arguments = parse(request)
        if operation != "BatchGetImage":
            raise unsupported(f"ECR's {operation}")
        repository, owner = arguments["repositoryName"], arguments.get("registryId", ACCOUNT)
        arn = f"arn:aws:ecr:{REGION}:{owner}:repository/{repository}"
        self._access.require(request.role, "ecr:BatchGetImage", arn)
        reply: Document = {"images": [], "failures": []}
        for image in arguments["imageIds"]:
            accept_only(image, "imageTag")
            if f"{repository}:{image['imageTag']}" in self.limits.missing_images:
                reply["failures"].append({"imageId": image, "failureCode": "ImageNotFound"})
            else:
                reply["images"].append({"imageId": image, "registryId": owner, "repositoryName": repository})
        return Response.json(reply)


def _fields(document: Any) -> Iterator[tuple[str, Any]]:
    """Each field of a request, at any depth. Variables and hyperparameters are users' text, not fields."""
    if isinstance(document, list):
        for item in document:
            yield from _fields(item)
    elif isinstance(document, dict):
        for name, value in document.items():
            yield name, value
            if not name.endswith(("Environment", "Parameters", "Properties")):
                yield from _fields(value)
