"""The model registry: groups, and the numbered packages in them."""

from nestling.local.messages import Document, ServiceError, invalid, unsupported
from nestling.local.sagemaker.catalogue import Operation, page
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.records import GROUP, PACKAGE
from nestling.local.sagemaker.schema import accept_only

_REPLACEABLE = "ModelApprovalStatus ApprovalDescription InferenceSpecification SourceUri ModelLifeCycle"
_ACCEPTED = f"""
    {_REPLACEABLE} ModelPackageGroupName ModelPackageDescription MetadataProperties ModelMetrics ClientToken
    Domain Task SamplePayloadUrl CustomerMetadataProperties DriftCheckBaselines
    AdditionalInferenceSpecifications SkipModelValidation SecurityConfig ModelCard
"""
_ACCEPTED_UPDATES = f"""
    {_REPLACEABLE} ModelPackageArn ClientToken CustomerMetadataProperties CustomerMetadataPropertiesToRemove
    AdditionalInferenceSpecificationsToAdd
"""
_MOST_SPECIFICATIONS = 15
_MOST_METADATA = 50


class RegistryService:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud, self._records = cloud, cloud.records

    def operations(self) -> dict[str, Operation]:
        return {
            "CreateModelPackageGroup": self._create_group,
            "DeleteModelPackageGroup": self._delete_group,
            "CreateModelPackage": self._create,
            "UpdateModelPackage": self._update,
            "DeleteModelPackage": self._delete,
            "ListModelPackages": self._list,
        }

    def _create_group(self, request: Document) -> Document:
        caller = request.pop("_Caller")
        accept_only(request, "ModelPackageGroupName ModelPackageGroupDescription Tags")
        fields = {**request, "ModelPackageGroupStatus": "Completed", "CreatedBy": caller, "_LastVersion": 0}
        return self._records.create(GROUP, request["ModelPackageGroupName"], fields)

    def _delete_group(self, request: Document) -> Document:
        with self._records.transaction():
            group = self._records.get(GROUP, request["ModelPackageGroupName"])["ModelPackageGroupName"]
            if self._records.all(PACKAGE, f"{group}/"):
                raise invalid(
                    f"Model Package Group {group} cannot be deleted because it still contains packages."
                )
            self._records.delete(GROUP, group)
        return {}

    def _create(self, request: Document) -> Document:
        if "ModelPackageGroupName" not in request:
            raise unsupported("model packages outside a group", "Give ModelPackageGroupName.")
        if request.get("Tags"):
            raise invalid("Tags are not supported in Model Package versions. Add them to the group.")
        caller = request.pop("_Caller")
        accept_only(request, _ACCEPTED)
        self._check_artifacts(request)
        with self._records.transaction():
            group = self._records.get(GROUP, request["ModelPackageGroupName"])
            name, version = group["ModelPackageGroupName"], group["_LastVersion"] + 1
            for earlier in self._records.all(PACKAGE, f"{name}/") if "ClientToken" in request else ():
                if earlier.get("ClientToken") == request["ClientToken"]:
                    return earlier
            # The group counts, so that a deleted version's number is never given out again.
            self._records.update(GROUP, name, _LastVersion=version)
            fields = {
                "ModelApprovalStatus": "PendingManualApproval",
                **request,
                "CreatedBy": caller,
                "LastModifiedBy": caller,
                # As on AWS, a versioned package has no ModelPackageName. The SDK would describe it by that.
                "ModelPackageGroupName": name,
                "ModelPackageVersion": version,
                "ModelPackageStatus": "Completed",
                "ModelPackageStatusDetails": {"ValidationStatuses": [], "ImageScanStatuses": []},
            }
            record = self._records.create(PACKAGE, f"{name}/{version}", fields)
        self._cloud.announce(PACKAGE, record)
        return record

    def _check_artifacts(self, request: Document) -> None:
        for container in request.get("InferenceSpecification", {}).get("Containers", []):
            if uri := container.get("ModelDataUrl"):
                try:
                    self._cloud.storage.open(None, uri).close()
                except ServiceError as error:
                    raise invalid(f"Cannot find S3 object {uri}. Please check that it exists.") from error

    def _update(self, request: Document) -> Document:
        caller = request.pop("_Caller")
        accept_only(request, _ACCEPTED_UPDATES)
        self._check_artifacts(request)
        arn = request["ModelPackageArn"]
        with self._records.transaction():
            record = self._records.get(PACKAGE, arn)
            changes = {field: request[field] for field in _REPLACEABLE.split() if field in request}
            changes |= _changed_metadata(record, request) | _added_specifications(record, request)
            record = self._records.update(PACKAGE, arn, LastModifiedBy=caller, **changes)
        self._cloud.announce(PACKAGE, record, UpdatedModelPackageFields=list(changes))
        return record

    def _delete(self, request: Document) -> Document:
        self._records.delete(PACKAGE, request["ModelPackageName"])
        return {}

    def _list(self, request: Document) -> Document:
        group = request.get("ModelPackageGroupName")
        # Without a group AWS lists unversioned packages unless told otherwise, and there are none here.
        if request.get("ModelPackageType", "Versioned" if group else "Unversioned") == "Unversioned":
            packages = []
        else:
            packages = self._records.all(PACKAGE, f"{group.rpartition('/')[2]}/" if group else "")
        if wanted := request.get("ModelApprovalStatus"):
            packages = [package for package in packages if package["ModelApprovalStatus"] == wanted]
        return page(PACKAGE, packages, request, "ModelPackageGroupName ModelPackageType ModelApprovalStatus")


def _changed_metadata(record: Document, request: Document) -> Document:
    added, removed = (
        request.get("CustomerMetadataProperties", {}),
        request.get("CustomerMetadataPropertiesToRemove", []),
    )
    if not added and not removed:
        return {}
    merged = (record.get("CustomerMetadataProperties") or {}) | added
    kept = {key: value for key, value in merged.items() if key not in removed}
    if len(kept) > _MOST_METADATA:
        raise invalid(f"A model package can have at most {_MOST_METADATA} metadata properties.")
    return {"CustomerMetadataProperties": kept or None}


def _added_specifications(record: Document, request: Document) -> Document:
    if not (added := request.get("AdditionalInferenceSpecificationsToAdd")):
        return {}
    every = [*record.get("AdditionalInferenceSpecifications", []), *added]
    if len({specification["Name"] for specification in every}) < len(every):
        raise invalid("An additional inference specification with this name already exists.")
    if len(every) > _MOST_SPECIFICATIONS:
        raise invalid(f"A model package can have at most {_MOST_SPECIFICATIONS} additional specifications.")
    return {"AdditionalInferenceSpecifications": every}
