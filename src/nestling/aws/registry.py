"""The model registry: one group for a project, and one package for a version."""

from typing import TYPE_CHECKING, Any, cast

from nestling.aws.clients import Clients, unless_duplicate, unless_missing
from nestling.aws.stack import Stack
from nestling.core.errors import NotFoundError
from nestling.core.history import Approval, Decision, RegisteredVersion
from nestling.core.storage.archives import digest

if TYPE_CHECKING:
    from types_boto3_sagemaker.literals import ModelApprovalStatusType
    from types_boto3_sagemaker.type_defs import (
        ContainerDefinitionTypeDef,
        ModelPackageContainerDefinitionTypeDef,
    )

STATUSES: dict[Approval, "ModelApprovalStatusType"] = {
    "pending": "PendingManualApproval",
    "approved": "Approved",
    "rejected": "Rejected",
}
APPROVALS: dict[str, Approval] = {status: approval for approval, status in STATUSES.items()}
_DESCRIPTION = "nestling run "
_CONTENT_TYPES = ["image/jpeg", "image/png", "image/webp", "application/x-image"]
_ARRAY_TYPES = ["application/json", "text/csv", "application/x-npy"]


class Registry:
    def __init__(self, clients: Clients, stack: Stack) -> None:
        self._clients, self._stack = clients, stack

    def versions(self, project: str) -> list[RegisteredVersion]:
        with unless_missing():
            found = self._clients.pages(
                "sagemaker",
                "list_model_packages",
                "ModelPackageSummaryList",
                ModelPackageGroupName=self._stack.resource(project),
                PaginationConfig={"PageSize": 100},
            )
            return sorted(map(_version, found), key=lambda version: version.number)
        return []

    def find(self, project: str, number: int) -> RegisteredVersion | None:
        """The package itself is asked, since a listing can lag behind it."""
        with unless_missing():
            return _version(
                self._describe(self._stack.arn(f"model-package/{self._stack.resource(project)}/{number}"))
            )
        return None

    def version(self, project: str, number: int) -> RegisteredVersion:
        versions = self.versions(project)
        for version in versions:
            if version.number == number:
                return version
        newest = f"The newest is {versions[-1].number}." if versions else "No run has registered one yet."
        raise NotFoundError(f"Project {project} has no version {number}. {newest}")

    def register(
        self,
        project: str,
        run: str,
        *,
        container: "ContainerDefinitionTypeDef",
        evaluation: str,
        metadata: dict[str, str],
    ) -> RegisteredVersion:
        """Add a pending version for the run, unless it has one."""
        for version in self.versions(project):
            if version.run == run:
                return version
        sagemaker, group = self._clients["sagemaker"], self._stack.resource(project)
        with unless_duplicate():
            sagemaker.create_model_package_group(ModelPackageGroupName=group, Tags=self._stack.tags(project))
        arn = sagemaker.create_model_package(
            ModelPackageGroupName=group,
            ModelPackageDescription=_DESCRIPTION + run,
            ModelApprovalStatus=STATUSES["pending"],
            ClientToken=digest(self._stack.name, run),
            InferenceSpecification={
                "Containers": [cast("ModelPackageContainerDefinitionTypeDef", container)],
                "SupportedContentTypes": _CONTENT_TYPES + _ARRAY_TYPES,
                "SupportedResponseMIMETypes": _ARRAY_TYPES,
            },
            ModelMetrics={
                "ModelQuality": {"Statistics": {"ContentType": "application/json", "S3Uri": evaluation}}
            },
            CustomerMetadataProperties={"run": run, "project": project, **metadata},
        )["ModelPackageArn"]
        return _version(self._describe(arn))

    def set_approval(self, version: RegisteredVersion, approval: Approval, comment: str) -> None:
        self._clients["sagemaker"].update_model_package(
            ModelPackageArn=version.arn, ModelApprovalStatus=STATUSES[approval], ApprovalDescription=comment
        )

    def last_decision(self, arn: str) -> Decision:
        package = self._describe(arn)
        version = _version(package)
        return Decision(
            version=version.number,
            run=version.run,
            registered=version.created,
            approval=version.approval,
            time=package.get("LastModifiedTime") or package["CreationTime"],
            by=package.get("LastModifiedBy", {}).get("IamIdentity", {}).get("Arn", ""),
            comment=package.get("ApprovalDescription", ""),
        )

    def environment(self, version: RegisteredVersion) -> dict[str, str]:
        """The variables of the container that it was registered with."""
        containers = self._describe(version.arn).get("InferenceSpecification", {}).get("Containers", [])
        return dict(containers[0].get("Environment", {})) if containers else {}

    def _describe(self, arn: str) -> dict[str, Any]:
        return dict(self._clients["sagemaker"].describe_model_package(ModelPackageName=arn))


def run_named_by(description: str) -> str | None:
    return description.removeprefix(_DESCRIPTION) if description.startswith(_DESCRIPTION) else None


def _version(package: dict[str, Any]) -> RegisteredVersion:
    return RegisteredVersion(
        number=package["ModelPackageVersion"],
        arn=package["ModelPackageArn"],
        approval=APPROVALS[package.get("ModelApprovalStatus", STATUSES["pending"])],
        created=package["CreationTime"],
        run=run_named_by(package.get("ModelPackageDescription", "")),
    )
