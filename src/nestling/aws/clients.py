"""boto3 clients, opened on first use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, overload

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from nestling.core.runs.steps import Failure

# The stubs are only for development, so no function or job has them.
if TYPE_CHECKING:
    from types_boto3_application_autoscaling import ApplicationAutoScalingClient
    from types_boto3_cloudformation import CloudFormationClient
    from types_boto3_cloudwatch import CloudWatchClient
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_lambda import LambdaClient
    from types_boto3_logs import CloudWatchLogsClient
    from types_boto3_s3 import S3Client
    from types_boto3_sagemaker import SageMakerClient
    from types_boto3_sagemaker_runtime import SageMakerRuntimeClient
    from types_boto3_secretsmanager import SecretsManagerClient
    from types_boto3_sns import SNSClient
    from types_boto3_stepfunctions import SFNClient
    from types_boto3_sts import STSClient

Client = Any
_CONFIG = Config(retries={"mode": "standard", "max_attempts": 8}, max_pool_connections=32, read_timeout=120)


class Clients:
    def __init__(self, session: boto3.Session | None = None, endpoint_url: str | None = None) -> None:
        self.session = session or boto3.Session()
        self._endpoint_url = endpoint_url
        self._opened: dict[str, Client] = {}
        # Clients may be shared between threads, but the session that makes them may not.
        self._lock = threading.Lock()

    @overload
    def __getitem__(self, service: Literal["application-autoscaling"]) -> "ApplicationAutoScalingClient": ...
    @overload
    def __getitem__(self, service: Literal["cloudformation"]) -> "CloudFormationClient": ...
    @overload
    def __getitem__(self, service: Literal["cloudwatch"]) -> "CloudWatchClient": ...
    @overload
    def __getitem__(self, service: Literal["dynamodb"]) -> "DynamoDBClient": ...
    @overload
    def __getitem__(self, service: Literal["lambda"]) -> "LambdaClient": ...
    @overload
    def __getitem__(self, service: Literal["logs"]) -> "CloudWatchLogsClient": ...
    @overload
    def __getitem__(self, service: Literal["s3"]) -> "S3Client": ...
    @overload
    def __getitem__(self, service: Literal["sagemaker"]) -> "SageMakerClient": ...
    @overload
    def __getitem__(self, service: Literal["sagemaker-runtime"]) -> "SageMakerRuntimeClient": ...
    @overload
    def __getitem__(self, service: Literal["secretsmanager"]) -> "SecretsManagerClient": ...
    @overload
    def __getitem__(self, service: Literal["sns"]) -> "SNSClient": ...
    @overload
    def __getitem__(self, service: Literal["stepfunctions"]) -> "SFNClient": ...
    @overload
    def __getitem__(self, service: Literal["sts"]) -> "STSClient": ...
    @overload
    def __getitem__(self, service: Literal["ecr", "iam"]) -> Client: ...
    def __getitem__(self, service: str) -> Client:
        return self._open(service)

    def _open(self, service: str) -> Client:
        with self._lock:
            if service not in self._opened:
                self._opened[service] = self.session.client(
                    service, endpoint_url=self._endpoint_url, config=_CONFIG
                )
            return self._opened[service]

    def pages(self, service: str, operation: str, field: str, **request: Any) -> Iterator[Any]:
        """Every item of a paged listing."""
        for page in self._open(service).get_paginator(operation).paginate(**request):
            yield from page.get(field, [])


def error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def failure_of(error: ClientError, context: str) -> Failure:
    return Failure(error_code(error), str(error.response.get("Error", {}).get("Message", error)), context)


def is_missing(error: ClientError) -> bool:
    """SageMaker reports most missing resources as validation errors, told apart only by their words."""
    code, words = error_code(error), str(error).lower()
    if code in ("ValidationException", "ValidationError"):
        return any(phrase in words for phrase in ("could not find", "does not exist", "not found"))
    return code in ("404", "NoSuchKey", "NoSuchVersion", "ExecutionDoesNotExist") or "NotFound" in code


def is_denied(error: ClientError) -> bool:
    return error_code(error) in ("AccessDenied", "AccessDeniedException", "AllAccessDisabled")


def is_not_in_region(error: ClientError) -> bool:
    """The service is there, but this region does not offer the operation."""
    return error_code(error) == "UnknownOperationException"


def is_duplicate(error: ClientError) -> bool:
    if error_code(error) == "ValidationException":
        return "already exist" in str(error).lower()
    return error_code(error) == "ResourceInUse" or "AlreadyExists" in error_code(error)


@contextmanager
def unless_missing() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if not is_missing(error):
            raise


@contextmanager
def unless_duplicate() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if not is_duplicate(error):
            raise
