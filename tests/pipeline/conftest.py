"""The stack that env.json describes, on moto, whose state machines record executions but run none."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from moto import mock_aws

from functions import runtime

EVENTS = Path(__file__).parents[2] / "events"
STACK_VARIABLES = json.loads(Path(__file__).with_name("env.json").read_text())["Parameters"]
CONTEXT = SimpleNamespace(
    function_name="f", memory_limit_in_mb=512, invoked_function_arn="", aws_request_id="1"
)


def sample(name):
    return json.loads((EVENTS / f"{name}.json").read_text())


@pytest.fixture
def services(monkeypatch):
    for name, value in STACK_VARIABLES.items():
        monkeypatch.setenv(name, value)
    with mock_aws():
        runtime.clients.cache_clear()
        runtime.services.cache_clear()
        services = runtime.services()
        clients, stack = services.clients, services.stack
        clients["s3"].create_bucket(Bucket=stack.bucket)
        clients["s3"].put_bucket_versioning(
            Bucket=stack.bucket, VersioningConfiguration={"Status": "Enabled"}
        )
        clients["sns"].create_topic(Name=stack.topic.rpartition(":")[2])
        keys = {"project": "HASH", "position": "RANGE"}
        clients["dynamodb"].create_table(
            TableName=stack.table,
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[{"AttributeName": name, "KeyType": kind} for name, kind in keys.items()],
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in keys],
        )
        for name in ("nestling-train", "nestling-release"):
            clients["stepfunctions"].create_state_machine(name=name, definition="{}", roleArn=stack.job_role)
        yield services
    runtime.services.cache_clear()
