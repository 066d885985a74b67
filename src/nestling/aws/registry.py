"""The model registry: one group for a project, and one package for a version."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

from nestling.aws.clients import Clients, unless_duplicate, unless_missing
from nestling.aws.stack import Stack
from nestling.core.digests import digest
from nestling.core.errors import InputError, NotFoundError
from nestling.core.history import Approval, Decision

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


@dataclass(frozen=True)
class Version:
    number: int
    arn: str
    approval: Approval
    created: datetime
    run: str | None
    """None for a package that someone else put in the group."""

    def require_run(self) -> str:
        if self.run is None:
            raise InputError(f"Version {self.number} was not registered by a run, so nestling cannot use it.")
        return self.run


class Registry:
    def __init__(self, clients: Clients, stack: Stack) -> None:
        self._clients, self._stack = clients, stack

    def versions(self, project: str) -> list[Version]:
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

    def version(self, project: str, number: int) -> Version:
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
    ) -> Version:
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

    def set_approval(self, version: Version, approval: Approval, comment: str) -> None:
        self._clients["sagemaker"].update_model_package(
            ModelPackageArn=version.arn, ModelApprovalStatus=STATUSES[approval], ApprovalDescription=comment
        )

    def last_decision(self, arn: str) -> Decision:
        package = self._describe(arn)
        return Decision(
            version=package["ModelPackageVersion"],
            approval=APPROVALS[package.get("ModelApprovalStatus", STATUSES["pending"])],
            time=package.get("LastModifiedTime") or package["CreationTime"],
            by=package.get("LastModifiedBy", {}).get("IamIdentity", {}).get("Arn", ""),
            comment=package.get("ApprovalDescription", ""),
        )

    def _describe(self, arn: str) -> dict[str, Any]:
        return dict(self._clients["sagemaker"].describe_model_package(ModelPackageName=arn))


def _version(package: dict[str, Any]) -> Version:
    description = package.get("ModelPackageDescription", "")
    return Version(
        number=package["ModelPackageVersion"],
        arn=package["ModelPackageArn"],
        approval=APPROVALS[package.get("ModelApprovalStatus", STATUSES["pending"])],
        created=package["CreationTime"],
        run=description.removeprefix(_DESCRIPTION) if description.startswith(_DESCRIPTION) else None,
    )
