"""The policies in docs/policies allow what they say, and no more, under the local stack's IAM."""

import json
from urllib.request import urlopen

import boto3
import pytest
from botocore.exceptions import ClientError

from nestling.client.pages import api_url
from nestling.console.api import Api, ApiError
from nestling.core.runs.run import Plan
from nestling.core.storage.layout import RunKeys
from nestling.local.access import Access
from nestling.local.home import Home
from nestling.pipeline.train.training import training_outputs
from tests.api.records import add_evaluated_run, answers
from tests.e2e.laptop import FAST
from tests.e2e.test_console import serving_console
from tests.permissions.documented import policy

STACK = ("--stack", "nestling")
SCRIPT = """
import json, os
from pathlib import Path
import boto3, botocore, onnx.parser

s3, tried = boto3.client("s3"), []
bucket = json.loads(Path(os.environ["SM_CHANNEL_PLAN"], "plan.json").read_text())["manifest"]["bucket"]
for call, key in [
    (s3.get_object, "images/elsewhere/a.jpg"),
    (s3.put_object, "runs/elsewhere/elsewhere-0123456789/evaluation/evaluation.json"),
    (s3.put_object, "releases/elsewhere/1/verification.json"),
    (s3.put_object, "projects/elsewhere/splits.ledger"),
]:
    try:
        call(Bucket=bucket, Key=key)
    except botocore.exceptions.ClientError as error:
        tried.append(error.response["Error"]["Code"])
Path(os.environ["SM_OUTPUT_DATA_DIR"], "tried.json").write_text(json.dumps(tried))
Path(os.environ["NESTLING_CHECKPOINTS"], "epoch-1").write_text("saved")

classes = json.loads(Path(os.environ["SM_CHANNEL_DATASET"], "dataset.json").read_text())["classes"]
graph = '''<ir_version: 7, opset_import: ["": 12]>
colour (float[batch, 3, 16, 16] image) => (float[batch, 3] logits) {
    logits = ReduceMean<axes = [2, 3], keepdims = 0>(image)
}'''
onnx.save(onnx.parser.parse_model(graph), Path(os.environ["SM_MODEL_DIR"], "model.onnx"))
card = {"format": 1, "classes": classes, "preprocessing": {"size": 16}}
Path(os.environ["SM_MODEL_DIR"], "model.json").write_text(json.dumps(card))
"""


@pytest.fixture
def acting_as(laptop, tmp_path):
    """The variables of someone who has one person's policy, for one project."""

    def acting_as(person, project):
        api = api_url(laptop.services, local=True).split("/")[-2]
        document = policy(person, BUCKET=laptop.env["NESTLING_BUCKET"], PROJECT=project, API_ID=api)
        iam, name = laptop.clients["iam"], f"elsewhere-{person}-{project}"
        trust = json.dumps({"Version": "2012-10-17", "Statement": []})
        role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust)["Role"]["Arn"]
        iam.put_role_policy(RoleName=name, PolicyName="pasted", PolicyDocument=document)
        variables = Access(Home(laptop.home).identity(), None, tmp_path / "unused").environment(role)
        return {name: value for name, value in variables.items() if name.startswith("AWS_")}

    return acting_as


def session(env):
    keys = (env[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
    return boto3.Session(*keys, region_name=env["AWS_DEFAULT_REGION"])


def client(service, env):
    return session(env).client(service, endpoint_url=env["AWS_ENDPOINT_URL"])


@pytest.mark.long
def test_an_uploader_trains_an_owner_sets_the_gate_and_neither_approves(laptop, shapes, acting_as):
    env, command = acting_as("uploader", "sent"), ("run", shapes, "-p", "sent", *FAST, *STACK)
    run = laptop(*command, env=env)
    assert laptop("show", run["id"], *STACK, env=env)["version"] == 1
    assert laptop("logs", run["id"], *STACK, env=env)["logs"]
    assert "override approval" in laptop(*command, "--set", "approval=automatic", env=env, status=2)["error"]
    for refused in (("approve", 1), ("settings", "set", "approval=automatic")):
        assert "not authorized" in laptop(*refused, "-p", "sent", *STACK, env=env, status=None)["error"]

    env = acting_as("owner", "sent")
    laptop("settings", "set", "gate.min_recall=0.1", "-p", "sent", *STACK, env=env)
    again = laptop(*command, "--set", "gate.min_accuracy=0.5", env=env)
    assert laptop.services.bucket.read(RunKeys(again["id"]).plan, Plan).settings.gate.min_accuracy == 0.5
    assert "not authorized" in laptop("approve", 1, "-p", "sent", *STACK, env=env, status=None)["error"]

    env = acting_as("administrator", "sent")
    for allowed in (("versions",), ("reject", 1), ("prune", "--yes"), ("destroy", "--yes")):
        laptop(*allowed, "-p", "sent", *STACK, env=env)


@pytest.mark.long
def test_a_script_trains_and_reaches_nothing_but_its_sandbox(laptop, shapes, tmp_path):
    laptop.services.bucket.put("images/elsewhere/a.jpg", b"private")
    (tmp_path / "own.py").write_text(SCRIPT)
    own = ("--set", "training.entry_point=own.py", "--set", f"training.source_dir={tmp_path}")
    denied = laptop.denied()
    run = laptop.services.runs.get(laptop("run", shapes, "-p", "boxed", *FAST, *own, status=None)["id"])
    assert run.step("evaluate").status == "done", run.reasons
    assert run.model.startswith(laptop.services.bucket.uri(RunKeys(run.id).training))
    assert json.loads(training_outputs(laptop.services.bucket, run)["tried.json"]) == ["AccessDenied"] * 4
    assert laptop.denied() == denied


def test_a_reviewer_uses_the_console_acts_on_one_project_and_cannot_upload(laptop, acting_as):
    run = add_evaluated_run(laptop.services, "judged", answers("abc"))
    env = acting_as("reviewer", "judged")
    with serving_console(laptop, *STACK, env=env) as console:
        assert "It passed the gate" in urlopen(f"{console}projects/judged/versions/1").read().decode()
    api = Api(api_url(laptop.services, local=True), session(env))
    (doubted, *_) = api.get("runs", run.id, "images", set="suspects")["items"]
    assert api.post("runs", run.id, "keep", uri=doubted["uri"])["keep"]
    for project, refusal in (("judged", "has no version 9"), ("another", "not authorized")):
        with pytest.raises(ApiError, match=refusal):
            api.post("projects", project, "versions", 9, "approve")
    with pytest.raises(ClientError, match="not authorized"):
        client("s3", env).put_object(Bucket=laptop.env["NESTLING_BUCKET"], Key="manifests/judged/a.csv")


def test_a_caller_asks_the_endpoint_and_cannot_change_it(laptop, shapes, live, acting_as):
    env, name = acting_as("caller", "shapes"), live["endpoint"]
    photo = (shapes / "circle" / "0.png").read_bytes()
    runtime = client("sagemaker-runtime", env)
    answer = runtime.invoke_endpoint(EndpointName=name, ContentType="image/png", Body=photo)
    assert json.load(answer["Body"])["predictions"][0]["label"] == "circle"
    with pytest.raises(ClientError, match="not authorized"):
        client("sagemaker", env).delete_endpoint(EndpointName=name)
