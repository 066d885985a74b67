from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError

from tests.local.stack import eventually, unique, uri


@pytest.fixture
def group(sagemaker):
    sagemaker.create_model_package_group(ModelPackageGroupName=(name := unique("group")))
    return name


def register(sagemaker, group, **fields):
    return sagemaker.create_model_package(ModelPackageGroupName=group, **fields)["ModelPackageArn"]


def test_one_token_makes_one_version(sagemaker, group):
    with ThreadPoolExecutor(8) as pool:
        arns = set(pool.map(lambda _: register(sagemaker, group, ClientToken="same"), range(8)))
    assert [arn.rpartition("/")[2] for arn in arns] == ["1"]


def test_a_deleted_versions_number_is_not_used_again(sagemaker, group):
    first = register(sagemaker, group)
    with pytest.raises(ClientError, match="still contains"):
        sagemaker.delete_model_package_group(ModelPackageGroupName=group)
    sagemaker.delete_model_package(ModelPackageName=first)
    assert register(sagemaker, group).endswith("/2")
    with pytest.raises(ClientError, match="does not exist"):
        sagemaker.describe_model_package(ModelPackageName=first)


def test_versions_are_listed_newest_first_by_status(sagemaker, group):
    for status in ("Approved", "Rejected", "Approved", "Approved"):
        register(sagemaker, group, ModelApprovalStatus=status)
    pages = sagemaker.get_paginator("list_model_packages").paginate(
        ModelPackageGroupName=group, ModelApprovalStatus="Approved", PaginationConfig={"PageSize": 2}
    )
    assert list(pages.search("ModelPackageSummaryList[].ModelPackageVersion")) == [4, 3, 1]


def test_each_change_is_announced_with_the_fields_it_touched(stack, sagemaker):
    sagemaker.create_model_package_group(ModelPackageGroupName="watched")
    arn = register(sagemaker, "watched", CustomerMetadataProperties={"a": "1", "b": "2"})
    sagemaker.update_model_package(ModelPackageArn=arn, ModelApprovalStatus="Approved")
    sagemaker.update_model_package(
        ModelPackageArn=arn, CustomerMetadataProperties={"c": "3"}, CustomerMetadataPropertiesToRemove=["a"]
    )

    details = []
    eventually(
        lambda: details.extend(event["detail"] for event in stack.messages("seen")) or len(details) == 3
    )
    assert [(each["ModelApprovalStatus"], each.get("UpdatedModelPackageFields")) for each in details] == [
        ("PendingManualApproval", None),
        ("Approved", ["ModelApprovalStatus"]),
        ("Approved", ["CustomerMetadataProperties"]),
    ]
    package = sagemaker.describe_model_package(ModelPackageName=arn)
    assert package["CustomerMetadataProperties"] == {"b": "2", "c": "3"}
    assert package["LastModifiedBy"]["IamIdentity"]["Arn"].endswith(":root")


def test_a_compiled_artifact_is_added_once(sagemaker, group):
    arn = register(sagemaker, group)
    added = [{"Name": "compiled", "Containers": [{"Image": "any"}]}]
    sagemaker.update_model_package(ModelPackageArn=arn, AdditionalInferenceSpecificationsToAdd=added)
    with pytest.raises(ClientError, match="already exists"):
        sagemaker.update_model_package(ModelPackageArn=arn, AdditionalInferenceSpecificationsToAdd=added)
    assert (
        sagemaker.describe_model_package(ModelPackageName=arn)["AdditionalInferenceSpecifications"] == added
    )


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"CustomerMetadataProperties": {"classes": "jay,wren"}}, "regular expression"),
        ({"Tags": [{"Key": "a", "Value": "b"}]}, "Tags are not supported"),
        (
            {"InferenceSpecification": {"Containers": [{"Image": "any", "ModelDataUrl": uri("no")}]}},
            "Cannot find",
        ),
    ],
)
def test_what_aws_refuses_is_refused(sagemaker, group, fields, named):
    with pytest.raises(ClientError, match=named):
        register(sagemaker, group, **fields)
