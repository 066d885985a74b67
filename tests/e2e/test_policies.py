"""The policies in docs/aws.md allow what they say, and no more, under the local stack's IAM."""

import json
import re
from pathlib import Path
from urllib.request import urlopen

import boto3
import pytest
from botocore.exceptions import ClientError

from nestling.client.pages import api_url
from nestling.console.api import Api, ApiError
from nestling.local.access import Access
from nestling.local.home import Home
from tests.api.records import add_evaluated_run, answers
from tests.e2e.laptop import FAST
from tests.e2e.test_console import serving_console

PAGE = (Path(__file__).parents[2] / "docs" / "aws.md").read_text()
STACK = ("--stack", "nestling")


@pytest.fixture
def acting_as(laptop, tmp_path):
    """The variables of someone who has one section's policy, for one project."""

    def acting_as(heading, project):
        policy = re.search(rf"### {heading}\n.*?```json\n(.*?)```", PAGE, re.DOTALL)[1]
        names = {
            "BUCKET": laptop.env["NESTLING_BUCKET"],
            "PROJECT": project,
            "STACK": "nestling",
            "REGION": laptop.env["AWS_DEFAULT_REGION"],
            "ACCOUNT": "000000000000",
            "API_ID": api_url(laptop.services, local=True).split("/")[-2],
        }
        policy = re.sub("|".join(names), lambda found: names[found[0]], policy)
        iam, name = laptop.clients["iam"], f"elsewhere-{heading.split()[-1]}"
        trust = json.dumps({"Version": "2012-10-17", "Statement": []})
        role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust)["Role"]["Arn"]
        iam.put_role_policy(RoleName=name, PolicyName="pasted", PolicyDocument=policy)
        variables = Access(Home(laptop.home).identity(), None, tmp_path / "unused").environment(role)
        return {name: value for name, value in variables.items() if name.startswith("AWS_")}

    return acting_as


def session(env):
    keys = (env[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
    return boto3.Session(*keys, region_name=env["AWS_DEFAULT_REGION"])


def client(service, env):
    return session(env).client(service, endpoint_url=env["AWS_ENDPOINT_URL"])


@pytest.mark.long
def test_an_uploader_trains_but_cannot_approve_or_lift_a_lock(laptop, shapes, acting_as):
    laptop("settings", "set", "-p", "sent", 'locked=["approval"]')
    env, command = acting_as("An uploader", "sent"), ("run", shapes, "-p", "sent", *FAST, *STACK)
    run = laptop(*command, env=env)
    assert laptop("show", run["id"], *STACK, env=env)["version"] == 1
    assert laptop("logs", run["id"], *STACK, env=env)["logs"]
    assert "override approval" in laptop(*command, "--set", "approval=automatic", env=env, status=2)["error"]
    for refused in (("approve", 1), ("settings", "set", "locked=[]")):
        assert "not authorized" in laptop(*refused, "-p", "sent", *STACK, env=env, status=None)["error"]


def test_a_reviewer_uses_the_console_acts_on_one_project_and_cannot_upload(laptop, acting_as):
    run = add_evaluated_run(laptop.services, "judged", answers("abc"))
    env = acting_as("A reviewer", "judged")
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
    env, name = acting_as("A caller", "shapes"), live["endpoint"]
    photo = (shapes / "circle" / "0.png").read_bytes()
    runtime = client("sagemaker-runtime", env)
    answer = runtime.invoke_endpoint(EndpointName=name, ContentType="image/png", Body=photo)
    assert json.load(answer["Body"])["predictions"][0]["label"] == "circle"
    with pytest.raises(ClientError, match="not authorized"):
        client("sagemaker", env).delete_endpoint(EndpointName=name)
