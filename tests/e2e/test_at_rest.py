"""A real stack with nothing to do, and one that stops under a command."""

import time

import pytest
from botocore.exceptions import ClientError, EndpointConnectionError

import nestling
from tests.e2e.laptop import Laptop, eventually


@pytest.mark.ci
def test_an_idle_stack_writes_no_snapshot_and_a_stopped_one_is_not_asked_again(tmp_path):
    laptop = Laptop(tmp_path / "home")
    snapshot, connection = laptop.home / "snapshot.json", nestling.connect(home=laptop.home)
    try:
        connection.project("quiet").settings.set({"monitor.capture": 0.1})
        services = connection._session.open()
        services.clients["sqs"].create_queue(QueueName="kept")
        eventually(lambda: snapshot.exists() and '"kept"' in snapshot.read_text())
        written = snapshot.stat()
        assert written.st_size < 2e6, "the functions' code lies beside it"
        for function in ("sweep", "watch"):
            services.clients["lambda"].invoke(FunctionName=f"nestling-{function}", Payload=b"{}")
        with pytest.raises(ClientError, match="ConditionalCheckFailed"):
            services.clients["dynamodb"].put_item(
                TableName=services.stack.table,
                Item={"project": {"S": "quiet"}, "position": {"S": "a"}},
                ConditionExpression="attribute_exists(revision)",
            )
        time.sleep(3)  # A snapshot that was due would be written meanwhile.
        assert snapshot.stat().st_mtime_ns == written.st_mtime_ns

        connection.down()
        attempts = []
        services.clients["s3"].meta.events.register("before-send", lambda **_: attempts.append(1))
        with pytest.raises(EndpointConnectionError):
            services.projects.names()
        assert attempts == [1]

        connection.up()
        assert services.clients["sqs"].get_queue_url(QueueName="kept")
        assert not snapshot.with_suffix(".unusable").exists()
    finally:
        connection.down()
