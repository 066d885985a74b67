"""Each documented policy, and the script's role, under the local stack's IAM."""

import json
import re

import pytest
from ministack.services import iam as ministack_iam

from nestling.core.storage.sandbox import SandboxKeys
from nestling.local.emulator import iam
from tests.permissions.documented import FOLDER, policy
from tests.template.test_template import RESOURCES, statements

RUN, OTHER = "sort-0123456789", "sort-prod-0123456789"
BOX = SandboxKeys(RUN, "v1")
UPLOADERS, OWNERS, REVIEWERS = "uploader owner administrator", "owner administrator", "reviewer administrator"
ADMINISTRATOR = "administrator"


def s3(action, key):
    return f"s3:{action}", f"arn:aws:s3:::bucket/{key}"


def aws(action, resource):
    return action, f"arn:aws:{action.partition(':')[0]}:us-east-1:000000000000:{resource}"


def api(route):
    return aws("execute-api:Invoke", f"api/v1/{route}")


def role(action, name):
    return f"iam:{action}", f"arn:aws:iam::000000000000:role/{name}"


# Each call, and everyone who may make it with a policy for project `sort`.
CALLS = {
    s3("PutObject", "manifests/sort/a.csv"): UPLOADERS,
    s3("PutObject", "overrides/sort/a.toml"): UPLOADERS,
    s3("PutObject", "manifests/sort-prod/a.csv"): ADMINISTRATOR,
    s3("PutObject", "overrides/sort-prod/a.toml"): ADMINISTRATOR,
    s3("PutObject", "projects/sort/settings.toml"): OWNERS,
    s3("PutObject", "projects/sort/overrides/a/b.toml"): OWNERS,
    s3("PutObject", "projects/sort/edits.json.gz"): OWNERS,
    s3("PutObject", "projects/sort/resplits.json"): OWNERS,
    s3("PutObject", "suggestions/sort/labels.json"): OWNERS,
    s3("GetObject", "images/sort/a.jpg"): OWNERS,
    s3("PutObject", "promotions/sort/a/run.json"): OWNERS,
    s3("PutObject", "scripts/sort/a.tar.gz"): OWNERS,
    s3("PutObject", "scripts/sort-prod/a.tar.gz"): ADMINISTRATOR,
    s3("PutObject", "projects/sort-prod/overrides/a/b.toml"): ADMINISTRATOR,
    s3("PutObject", "projects/sort/history.json"): ADMINISTRATOR,
    s3("PutObject", "projects/sort/splits.ledger"): ADMINISTRATOR,
    s3("PutObject", "projects/sort/erased.json"): ADMINISTRATOR,
    s3("PutObject", "erasures/a.json"): ADMINISTRATOR,
    s3("PutObject", "code/0/jobs/bootstrap.py"): ADMINISTRATOR,
    s3("PutObject", "cache/recipe-1/images/a.tar"): ADMINISTRATOR,
    s3("PutObject", "releases/sort/1/artifact/model.tar.gz"): ADMINISTRATOR,
    s3("PutObject", f"runs/sort/{RUN}/evaluation/evaluation.json"): ADMINISTRATOR,
    s3("PutObject", f"runs/sort/{RUN}/training/job/output/model.tar.gz"): ADMINISTRATOR,
    s3("PutObject", f"runs/sort/{RUN}/dataset/tensorboard/a"): ADMINISTRATOR,
    s3("PutObject", f"checkpoints/{RUN}/latest.npz"): ADMINISTRATOR,
    s3("DeleteObjectVersion", "images/sort/a.jpg"): ADMINISTRATOR,
    s3("DeleteObjectVersion", "manifests/sort/a.csv"): ADMINISTRATOR,
    s3("GetObject", "projects/sort/erased.json"): UPLOADERS,
    s3("GetObject", f"runs/sort/{RUN}/test/test.jsonl"): f"{UPLOADERS} reviewer",
    s3("GetObject", f"runs/sort-prod/{OTHER}/dataset/train.jsonl"): ADMINISTRATOR,
    s3("GetObject", "images/sort-prod/a.jpg"): ADMINISTRATOR,
    s3("GetObject", "traffic/sort-prod/captures/a.jsonl"): ADMINISTRATOR,
    s3("GetObject", "cache/recipe-1/images/a.tar"): REVIEWERS,
    s3("GetObject", f"{BOX.inputs}pixels/a.tar"): "script administrator",
    s3("PutObject", f"{BOX.outputs}training/job/output/model.tar.gz"): "script administrator",
    s3("DeleteObject", f"{BOX.checkpoints}epoch-1"): "script administrator",
    s3("PutObject", f"runs/sort/{RUN}/tensorboard/job/tensorboard-output/a"): "script administrator",
    api("GET/projects"): REVIEWERS,
    api(f"GET/runs/{RUN}"): REVIEWERS,
    api(f"POST/runs/{RUN}/corrections"): REVIEWERS,
    api("POST/projects/sort/versions/1/approve"): REVIEWERS,
    api(f"GET/runs/{OTHER}/images"): ADMINISTRATOR,
    api(f"POST/runs/{OTHER}/register"): ADMINISTRATOR,
    api("POST/runs/sort-abcdefghij-0123456789/cancel"): ADMINISTRATOR,
    api("POST/projects/sort-prod/versions/1/approve"): ADMINISTRATOR,
    aws("sagemaker:InvokeEndpoint", "endpoint/nestling-sort"): "caller administrator",
    aws("sagemaker:InvokeEndpoint", "endpoint/nestling-sort-prod"): ADMINISTRATOR,
    aws("sagemaker:UpdateModelPackage", "model-package/nestling-sort/1"): ADMINISTRATOR,
    aws("sagemaker:DeleteEndpoint", "endpoint/another-sort"): "",
    aws("secretsmanager:GetSecretValue", "secret:nestling/mlflow"): "",
    aws("states:StartExecution", "stateMachine:nestling-train"): "administrator deployer",
    aws("lambda:UpdateFunctionCode", "function:nestling-api"): "deployer",
    aws("lambda:UpdateFunctionCode", "function:another-api"): "",
    aws("cloudformation:CreateChangeSet", "stack/nestling/0"): "deployer",
    aws("cloudformation:DeleteStack", "stack/another/0"): "",
    role("PutRolePolicy", "nestling-JobRole-A"): "deployer",
    role("PutRolePolicy", "Admin"): "",
    role("PassRole", "nestling-JobRole-A"): ADMINISTRATOR,
    role("PassRole", "Admin"): "",
}


def script_policy():
    """The template's role, less the statements for a key or a VPC, whose resources are not strings."""
    text = json.dumps(statements(RESOURCES["ScriptRole"]))
    text = text.replace('{"Fn::GetAtt": ["Bucket", "Arn"]}', '"${Bucket.Arn}"')
    text = re.sub(r'\{"Fn::Sub": ("[^"]*")\}', r"\1", text).replace("${Bucket.Arn}", "arn:aws:s3:::bucket")
    return json.dumps({"Statement": json.loads(re.sub(r"\$\{AWS::\w+\}", "*", text))})


@pytest.fixture(scope="module")
def people():
    names = {"BUCKET": "bucket", "PROJECT": "sort", "API_ID": "api"}
    policies = {path.stem: policy(path.stem, **names) for path in FOLDER.glob("*.json")}
    policies["script"] = script_policy()
    for name, document in policies.items():
        ministack_iam._roles[name] = {"InlinePolicies": {"pasted": document}}
    yield list(policies)
    for name in policies:
        del ministack_iam._roles[name]


@pytest.mark.parametrize("call", CALLS, ids=" ".join)
def test_a_call_is_allowed_to_those_that_need_it_and_nobody_else(people, call):
    context = {"iam:PassedToService": "sagemaker.amazonaws.com"}
    assert {person for person in people if iam.allows(person, *call, context)} == set(CALLS[call].split())


def test_a_script_can_list_a_sandbox_only_by_its_whole_name(people):
    def lists(prefix):
        return iam.allows("script", "s3:ListBucket", "arn:aws:s3:::bucket", {"s3:prefix": prefix})

    shortest = next(end for end in range(len(BOX.inputs) + 1) if lists(BOX.inputs[:end]))
    assert BOX.inputs[shortest:] == "input/"


def test_the_topic_is_encrypted_and_the_api_and_the_bucket_are_logged():
    topic, api, bucket = (RESOURCES[name]["Properties"] for name in ("Notifications", "Api", "Bucket"))
    key = RESOURCES[topic["KmsMasterKeyId"]["Ref"]]
    assert {"Service": "cloudwatch.amazonaws.com"} in [each["Principal"] for each in statements(key)]
    assert api["MethodSettings"][0]["ThrottlingRateLimit"] > 0
    assert json.loads(api["AccessLogSetting"]["Format"])["by"] == "$context.identity.userArn"
    assert bucket["LoggingConfiguration"]["DestinationBucketName"] == {"Ref": "AccessLogs"}
