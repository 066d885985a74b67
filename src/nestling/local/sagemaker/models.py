"""Models and endpoint configurations: descriptions of what to serve."""

from functools import partial

from nestling.local.messages import Document, ServiceError, invalid, unsupported
from nestling.local.sagemaker.capture import check_capture
from nestling.local.sagemaker.catalogue import Operation
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.records import ENDPOINT_CONFIG, MODEL, PACKAGE, Kind
from nestling.local.sagemaker.schema import accept_only, choose

_CONTAINER = (
    "Image ModelDataUrl Environment Mode ContainerHostname ModelPackageName InferenceSpecificationName"
)
_VARIANT = """
    VariantName ModelName InitialInstanceCount InstanceType InitialVariantWeight VolumeSizeInGB
    ContainerStartupHealthCheckTimeoutInSeconds ModelDataDownloadTimeoutInSeconds
    ServerlessConfig.MemorySizeInMB ServerlessConfig.MaxConcurrency
"""


class Models:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud

    def operations(self) -> dict[str, Operation]:
        return {
            "CreateModel": self._create_model,
            "DeleteModel": partial(self._delete, MODEL),
            "CreateEndpointConfig": self._create_config,
            "DeleteEndpointConfig": partial(self._delete, ENDPOINT_CONFIG),
        }

    def _delete(self, kind: Kind, request: Document) -> Document:
        self._cloud.records.delete(kind, request[kind.name_field])
        return {}

    def _create_model(self, request: Document) -> Document:
        accept_only(request, "ModelName PrimaryContainer Containers ExecutionRoleArn Tags VpcConfig")
        containers = [*request.get("Containers", []), *filter(None, [request.get("PrimaryContainer")])]
        if len(containers) != 1:
            raise unsupported(f"a model of {len(containers)} containers", "Give one.")
        accept_only(containers[0], _CONTAINER)
        choose(containers[0], "Mode", "SingleModel")
        if "VpcConfig" in request and len(set(request["VpcConfig"]["Subnets"])) < 2:
            raise invalid("A model in a VPC needs at least two subnets, in different availability zones.")
        role = request.get("ExecutionRoleArn", "")
        self._cloud.require_role(role)
        container = self._resolved(containers[0])
        if "SAGEMAKER_PROGRAM" not in container.get("Environment", {}):
            raise unsupported(
                "an image's own model server", "Name a script in the variable SAGEMAKER_PROGRAM."
            )
        if uri := container.get("ModelDataUrl"):
            try:
                self._cloud.storage.open(role, uri).close()
            except ServiceError as error:
                raise invalid(f"Could not access model data at {uri}. {error.message}") from error
        serving = {**container, "Role": role}
        return self._cloud.records.create(MODEL, request["ModelName"], {**request, "_Serving": serving})

    def _resolved(self, container: Document) -> Document:
        """The container itself, or the one that its model package describes."""
        if not (name := container.get("ModelPackageName")):
            return container
        package = self._cloud.records.get(PACKAGE, name)
        if package["ModelApprovalStatus"] != "Approved":
            raise invalid(
                f"Invalid approval status {package['ModelApprovalStatus']}: {name} must be Approved."
            )
        specifications = {each["Name"]: each for each in package.get("AdditionalInferenceSpecifications", [])}
        specifications[None] = package.get("InferenceSpecification")
        if not (specification := specifications.get(container.get("InferenceSpecificationName"))):
            raise invalid(f"{name} has no such inference specification.")
        packaged = specification["Containers"][0]
        return {**packaged, "Environment": packaged.get("Environment", {}) | container.get("Environment", {})}

    def _create_config(self, request: Document) -> Document:
        accept_only(request, "EndpointConfigName ProductionVariants Tags KmsKeyId DataCaptureConfig")
        variants = request["ProductionVariants"]
        accept_only(variants, _VARIANT)
        for variant in variants:
            self._cloud.records.get(MODEL, variant.get("ModelName", ""))
            sized = {"InstanceType", "InitialInstanceCount"} & variant.keys()
            if len(sized) != (0 if "ServerlessConfig" in variant else 2):
                raise invalid(
                    "A variant needs InstanceType and InitialInstanceCount, or else ServerlessConfig."
                )
        if "DataCaptureConfig" in request:
            check_capture(request["DataCaptureConfig"], variants)
        if len({variant["VariantName"] for variant in variants}) < len(variants):
            raise invalid("Variant names must be unique.")
        if not any(variant.get("InitialVariantWeight", 1) for variant in variants):
            raise invalid("At least one variant needs a weight above zero.")
        return self._cloud.records.create(ENDPOINT_CONFIG, request["EndpointConfigName"], request)
