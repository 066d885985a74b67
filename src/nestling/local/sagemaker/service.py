"""SageMaker's API: each call is validated, authorised and handed to the part that owns it."""

from collections.abc import Iterator
from typing import Any

from nestling.local.home import ACCOUNT
from nestling.local.messages import Document, Request, Response, unsupported
from nestling.local.sagemaker.catalogue import Catalogue
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.compilation import COMPILATION_JOBS
from nestling.local.sagemaker.endpoints import EndpointService
from nestling.local.sagemaker.jobs import JobService
from nestling.local.sagemaker.models import Models
from nestling.local.sagemaker.processing import PROCESSING_JOBS
from nestling.local.sagemaker.records import ENDPOINT_CONFIG, KINDS, PACKAGE
from nestling.local.sagemaker.registry import RegistryService
from nestling.local.sagemaker.runtime import Runtime
from nestling.local.sagemaker.scaling import ScalingService
from nestling.local.sagemaker.schema import parse
from nestling.local.sagemaker.training import TRAINING_JOBS
from nestling.local.sagemaker.transform import TRANSFORM_JOBS
from nestling.local.sagemaker.tuning import TuningService

_ATTRIBUTED = ("CreateModelPackageGroup", "CreateModelPackage", "UpdateModelPackage")


class SageMaker:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self.schema, self.account = cloud.schema, cloud.account
        self.jobs = JobService(cloud)
        self.scaling = ScalingService(cloud)
        self._endpoints = EndpointService(cloud, self.scaling)
        self._runtime = Runtime(cloud, self._endpoints)
        self._operations = {
            **Catalogue(cloud.records).operations(),
            **RegistryService(cloud).operations(),
            **Models(cloud).operations(),
            **self._endpoints.operations(),
            **TuningService(cloud, self.jobs).operations(),
        }
        for job_type in (PROCESSING_JOBS, TRAINING_JOBS, TRANSFORM_JOBS, COMPILATION_JOBS):
            self._operations |= self.jobs.offer(job_type)

    def recover(self) -> None:
        self.jobs.recover()
        self._endpoints.recover()

    def handle(self, request: Request) -> Response:
        if request.path.startswith("/endpoints/"):
            return self._runtime.invoke(request)
        return Response.json(self.call(*parse(request), request.role))

    def call(self, operation: str, arguments: Any, role: str | None, milliseconds: bool = False) -> Document:
        if operation not in self._operations:
            raise unsupported(f"SageMaker's {operation}")
        self.schema.check(operation, arguments)
        for action, resource in _permissions(operation, arguments):
            self._cloud.access.require(
                role, action, resource, {"iam:PassedToService": "sagemaker.amazonaws.com"}
            )
        self.account.admit(operation, arguments)
        if operation in _ATTRIBUTED:
            caller = {"IamIdentity": {"Arn": role or f"arn:aws:iam::{ACCOUNT}:root"}}
            arguments = {**arguments, "_Caller": caller}
        return self.schema.answer(operation, self._operations[operation](arguments), milliseconds)


def _permissions(operation: str, request: Document) -> Iterator[tuple[str, str]]:
    resource = _resource(operation, request)
    yield f"sagemaker:{operation}", resource
    if operation in ("CreateEndpoint", "UpdateEndpoint"):
        yield f"sagemaker:{operation}", ENDPOINT_CONFIG.arn(request["EndpointConfigName"])
    if operation.startswith("Create") and request.get("Tags"):
        yield "sagemaker:AddTags", resource
    holder = request.get("TrainingJobDefinition", request)
    if passed := holder.get("RoleArn") or holder.get("ExecutionRoleArn"):
        yield "iam:PassRole", passed


def _resource(operation: str, request: Document) -> str:
    if arn := request.get("ResourceArn") or request.get("ModelPackageArn"):
        return str(arn)
    if operation in ("CreateModelPackage", "ListModelPackages") and "ModelPackageGroupName" in request:
        return PACKAGE.arn(f"{request['ModelPackageGroupName'].rpartition('/')[2]}/*")
    for kind in KINDS:
        if operation.endswith(kind.name) and kind.name_field in request:
            return kind.arn(request[kind.name_field])
    return "*"
