"""What the laptop cannot show by running the template."""

import re
from fnmatch import fnmatch
from importlib.metadata import version

import boto3
import pytest
from cfnlint.decode import cfn_yaml
from sagemaker.core import image_uris

from nestling.aws.stack import Stack
from tests.pipeline.conftest import STACK_VARIABLES, sample
from tests.template.test_state_machines import ROOT, machine

TEMPLATE = cfn_yaml.load(ROOT / "template.yaml")
RESOURCES = TEMPLATE["Resources"]


def of_type(*types):
    return {name: resource["Properties"] for name, resource in RESOURCES.items() if resource["Type"] in types}


def listed(value):
    return value if isinstance(value, list) else [value]


def statements(node):
    """Those of a policy, role or function, with those of the policies that it refers to."""
    if isinstance(node, list):
        return [each for child in node for each in statements(child)]
    if not isinstance(node, dict):
        return []
    if (referred := RESOURCES.get(node.get("Ref"), {})).get("Type") == "AWS::IAM::ManagedPolicy":
        return statements(referred)
    return [node] if "Effect" in node else statements(list(node.values()))


def resources_allowed(holder, action):
    granting = [
        s
        for s in statements(RESOURCES[holder])
        if s["Effect"] == "Allow" and any(fnmatch(action, pattern) for pattern in listed(s["Action"]))
    ]
    return str([statement["Resource"] for statement in granting])


def test_the_bucket_is_versioned_encrypted_private_and_kept():
    bucket = RESOURCES["Bucket"]
    assert (bucket["DeletionPolicy"], bucket["UpdateReplacePolicy"]) == ("RetainExceptOnCreate", "Retain")
    assert bucket["Properties"]["VersioningConfiguration"] == {"Status": "Enabled"}
    assert bucket["Properties"]["BucketEncryption"]["ServerSideEncryptionConfiguration"]
    assert list(bucket["Properties"]["PublicAccessBlockConfiguration"].values()) == [True] * 4


def test_only_checkpoints_and_captures_expire():
    rules = RESOURCES["Bucket"]["Properties"]["LifecycleConfiguration"]["Rules"]
    assert [rule["Prefix"] for rule in rules if "ExpirationInDays" in rule] == ["checkpoints/", "traffic/"]


def test_the_boundary_reaches_every_role():
    bounded = [
        *of_type("AWS::IAM::Role", "AWS::Serverless::StateMachine").values(),
        TEMPLATE["Globals"]["Function"],
    ]
    assert all("PermissionsBoundary" in properties for properties in bounded)


def test_every_event_has_somewhere_to_go_when_it_cannot_be_handled():
    for function in of_type("AWS::Serverless::Function").values():
        for event in function.get("Events", {}).values():
            assert event["Type"] == "Api" or "DeadLetterConfig" in event["Properties"]
            assert event["Type"] == "Api" or "DeadLetterQueue" in function


def test_every_function_has_a_sample_event():
    for function in of_type("AWS::Serverless::Function").values():
        assert sample(function["Handler"].split(".")[1])


@pytest.mark.parametrize(
    ("name", "kinds"),
    [("train", {"Processing", "Training", "HyperParameterTuning"}), ("release", {"Processing"})],
)
def test_each_sync_task_may_tag_its_job_and_make_its_managed_rule(name, kinds):
    assert set(re.findall(r"sagemaker:create(\w+)Job\.sync", str(machine(name)))) == kinds
    for kind in kinds:
        rule = f"StepFunctionsGetEventsForSageMaker{kind.removeprefix('HyperParameter')}JobsRule"
        for action in ("events:PutRule", "events:PutTargets", "events:DescribeRule"):
            assert rule in resources_allowed("StartJobsPolicy", action)
        for action in ("sagemaker:AddTags", f"sagemaker:Create{kind}Job"):
            assert "*-job/" in resources_allowed("StartJobsPolicy", action)
        for action in (f"sagemaker:Describe{kind}Job", f"sagemaker:Stop{kind}Job"):
            assert "*-job/" in resources_allowed("JobsPolicy", action)


@pytest.mark.parametrize(
    ("holder", "action", "resource"),
    [
        ("ReleaseStepsFunction", "cloudwatch:PutMetricAlarm", "'*'"),
        ("ReleaseStepsFunction", "cloudwatch:DeleteAlarms", "'*'"),
        ("SweepFunction", "cloudwatch:DeleteAlarms", "'*'"),
        ("JobRole", "sagemaker:CallMlflowAppApi", ":mlflow-*"),
        ("JobRole", "s3:DeleteObject", "/checkpoints/*"),
    ],
)
def test_what_aws_does_with_a_callers_rights_is_granted(holder, action, resource):
    assert resource in resources_allowed(holder, action)


@pytest.mark.parametrize(
    ("subnets", "taken"),
    [("", True), ("subnet-1", False), ("subnet-1,", False), ("subnet-1,subnet-2", True)],
)
def test_a_vpc_is_refused_without_the_two_subnets_that_an_endpoint_needs(subnets, taken):
    assert bool(re.fullmatch(TEMPLATE["Parameters"]["SubnetIds"]["AllowedPattern"], subnets)) == taken


def test_the_endpoint_variable_that_sam_local_needs_changes_nothing_on_aws(monkeypatch):
    told = TEMPLATE["Globals"]["Function"]["Environment"]["Variables"]
    monkeypatch.setenv("AWS_ENDPOINT_URL", told["AWS_ENDPOINT_URL"])
    assert boto3.Session().client("sns").meta.endpoint_url == "https://sns.us-east-1.amazonaws.com"


def test_the_functions_are_told_every_field_of_the_stack():
    told = TEMPLATE["Globals"]["Function"]["Environment"]["Variables"]
    assert set(told) - {"AWS_ENDPOINT_URL"} == {f"NESTLING_{field.upper()}" for field in Stack.model_fields}


@pytest.mark.parametrize("region", TEMPLATE["Mappings"]["ImageAccounts"])
def test_images_are_those_that_the_sagemaker_sdk_names(region):
    suffix = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    registries = {
        f"NESTLING_{kind.upper()}_REGISTRY": f"{account}.dkr.ecr.{region}.{suffix}"
        for kind, account in TEMPLATE["Mappings"]["ImageAccounts"][region].items()
    }
    stack = Stack.from_environment(STACK_VARIABLES | registries)
    for instance in ("ml.c5.2xlarge", "ml.g5.xlarge"):
        expected = image_uris.retrieve(
            "tensorflow", region, "2.21.0", instance_type=instance, image_scope="training"
        )
        assert stack.training_image(instance) == expected
    expected = image_uris.retrieve(
        "sklearn", region, "1.9-0", instance_type="ml.c5.large", image_scope="inference"
    )
    assert stack.serving_image == expected


def test_lambda_gets_the_releases_that_the_tests_ran():
    pins = dict(line.split("==") for line in (ROOT / "functions/requirements.txt").read_text().split())
    assert pins == {name: version(name) for name in pins}
