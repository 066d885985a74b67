"""Starting, stopping and crashing, in a home of their own beside the shared one."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import psutil
import pytest
from botocore.exceptions import BotoCoreError, ClientError

from nestling.core.errors import InputError, NestlingError
from nestling.local import control
from tests.local.stack import (
    APP,
    BUCKET,
    MACHINE,
    Stack,
    application,
    eventually,
    gone,
    processing_request,
    unique,
)

LOGS = "/aws/sagemaker/ProcessingJobs"


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    try:
        with ThreadPoolExecutor(3) as pool:
            starts = list(pool.map(control.up, [home] * 3, [application()] * 3))
        assert sorted(start.fresh for start in starts) == [False, False, True]
        assert len({start.connection for start in starts}) == 1
        yield Stack(home)
    finally:
        control.down(home)


def crash(stack):
    family = [child.pid for child in psutil.Process(stack.connection.pid).children(recursive=True)]
    os.kill(stack.connection.pid, signal.SIGKILL)
    eventually(lambda: control.running(stack.home) is None and all(map(gone, family)))


def stack_events(stack):
    return len(stack["cloudformation"].describe_stack_events(StackName="tiny")["StackEvents"])


def test_two_homes_share_nothing(own, stack):
    own.put("only-here", b"")
    assert stack.keys("only-here") == []
    assert own.connection.secret_key != stack.connection.secret_key


def test_only_a_change_is_deployed(own):
    before = stack_events(own)
    assert not own.up()
    assert stack_events(own) == before
    for greeting in ("goodbye", "hello"):
        own.up(application(greeting))
        assert own.call({})["environment"]["GREETING"] == greeting


def test_a_template_that_fails_is_reported_and_the_stack_carries_on(own, tmp_path):
    (tmp_path / "machine.asl.yaml").write_text("{")
    (tmp_path / "template.yaml").write_text((APP / "template.yaml").read_text())
    with pytest.raises(NestlingError, match=r"could not be deployed locally: .*Machine"):
        own.up(application(template=tmp_path / "template.yaml"))
    own.up()
    assert own.call({})["environment"]["GREETING"] == "hello"


def test_everything_is_there_and_serving_after_down_and_up(own):
    endpoint, before, events = own.endpoint("blue"), own.connection, stack_events(own)
    training = own.start_training("print('score=0.5')")
    own.settled("TrainingJob", training)
    own["sagemaker"].delete_model(ModelName=own.describe("Endpoint", endpoint)["EndpointConfigName"])
    serving = own.ask(endpoint)["pid"]

    assert control.down(own.home)
    assert (control.running(own.home), control.down(own.home)) == (None, False)
    assert eventually(lambda: gone(serving))
    port = int(before.endpoint_url.rpartition(":")[2])
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(NestlingError, match=f"Port {port}.* is taken"),
    ):
        own.up()

    assert own.up()
    assert own.connection.environment() == before.environment()
    assert own.ask(endpoint)["model"] == "blue"
    assert stack_events(own) == events
    assert own.call({"import": True})["layer"] == "layer"
    assert own.log("/aws/sagemaker/TrainingJobs", training) == ["score=0.5"]
    assert own.statistics("/aws/sagemaker/TrainingJobs", "score", TrainingJobName=training) == (1, 0.5)
    own["sagemaker"].delete_endpoint(EndpointName=endpoint)


def test_interrupted_work_settles_after_a_crash(own):
    endpoint, job = own.endpoint("blue"), unique()
    routing = {"Type": "ALL_AT_ONCE", "WaitIntervalInSeconds": 600}
    own["sagemaker"].update_endpoint(
        EndpointName=endpoint,
        EndpointConfigName=own.config("green"),
        DeploymentConfig={"BlueGreenUpdatePolicy": {"TrafficRoutingConfiguration": routing}},
    )
    request = processing_request("import subprocess; print('working'); subprocess.run(['sleep', '600'])", job)
    execution = own["stepfunctions"].start_execution(
        stateMachineArn=MACHINE, input=json.dumps({"event": {}, "job": request})
    )["executionArn"]
    eventually(lambda: own.log(LOGS, job) and own.ask(endpoint)["model"] == "green")
    eventually(lambda: execution in (own.home / "snapshot.json").read_text())
    own["sagemaker"].create_endpoint(EndpointName="half-made", EndpointConfigName=own.config("green"))

    crash(own)
    own.up()
    assert own.describe("ProcessingJob", job)["FailureReason"].startswith("InternalServerError")
    assert own.log(LOGS, job) == ["working"]
    assert own["stepfunctions"].describe_execution(executionArn=execution)["status"] == "FAILED"
    for name, model in {endpoint: "blue", "half-made": "green"}.items():
        assert (own.describe("Endpoint", name)["EndpointStatus"], own.ask(name)["model"]) == (
            "InService",
            model,
        )
        own["sagemaker"].delete_endpoint(EndpointName=name)


def test_nothing_acknowledged_is_lost_with_the_daemon_and_its_snapshot(own):
    s3, sagemaker, versions, approved = own["s3"], own["sagemaker"], {}, []
    sagemaker.create_model_package_group(ModelPackageGroupName="kept")
    s3.create_bucket(Bucket="photos")
    s3.put_object(Bucket="photos", Key="wren", Body=b"wren")

    def upload():
        with suppress(BotoCoreError):
            for text in map(str, count()):
                written = s3.put_object(Bucket=BUCKET, Key="busy", Body=text * 999, Metadata={"n": text})
                versions[written["VersionId"]] = text

    def approve():
        with suppress(BotoCoreError):
            while True:
                arn = sagemaker.create_model_package(ModelPackageGroupName="kept")["ModelPackageArn"]
                sagemaker.update_model_package(ModelPackageArn=arn, ModelApprovalStatus="Approved")
                approved.append(arn)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(upload), pool.submit(approve)]
        try:
            eventually(lambda: len(versions) > 20 and len(approved) > 5)
        finally:
            crash(own)
    assert [writer.exception() for writer in writers] == [None, None]
    (own.home / "snapshot.json").write_text('{"format": 1, "services": {"s3')

    own.up()
    for identifier, text in versions.items():
        kept = s3.get_object(Bucket=BUCKET, Key="busy", VersionId=identifier)
        assert (kept["Body"].read().decode(), kept["Metadata"]) == (text * 999, {"n": text})
    assert {own.describe("ModelPackage", arn)["ModelApprovalStatus"] for arn in approved} == {"Approved"}
    assert s3.get_object(Bucket="photos", Key="wren")["Body"].read() == b"wren"
    assert "VersionId" in s3.put_object(Bucket=BUCKET, Key="watched/after", Body=b"")
    assert eventually(lambda: own.messages("seen"))


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_a_write_that_finds_no_room_is_refused_and_damages_nothing(own):
    own.put("precious", b"before")
    unlimited = resource.prlimit(own.connection.pid, resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    try:
        # The first fails in the object's file, and the second in the index.
        for body in (b"x" * 2000, b"x"):
            with pytest.raises(ClientError, match=r"disk .* is full"):
                own.put("precious", body)
        with pytest.raises(ClientError, match=r"disk .* is full"):
            own["sagemaker"].create_model_package_group(ModelPackageGroupName="later")
        assert own.get("precious") == b"before"
    finally:
        resource.prlimit(own.connection.pid, resource.RLIMIT_FSIZE, unlimited)
    own["sagemaker"].create_model_package_group(ModelPackageGroupName="later")
    assert len(own["s3"].list_object_versions(Bucket=BUCKET, Prefix="precious")["Versions"]) == 1


@pytest.mark.parametrize("copy_file", [shutil.copy2, shutil.copy, os.link])
def test_down_in_a_copy_of_a_running_home_leaves_the_original_alone(own, tmp_path, copy_file):
    request = processing_request("import os, time; print(os.getpid()); time.sleep(600)")
    name = request["ProcessingJobName"]
    own["sagemaker"].create_processing_job(**request)
    (pid,) = eventually(lambda: own.log(LOGS, name))
    shutil.copytree(own.home / "run", tmp_path / "run", copy_function=copy_file)
    shutil.copy(own.home / "identity.json", tmp_path)
    if copy_file is os.link:
        with pytest.raises(InputError, match="hard-linked copy"):
            control.down(tmp_path)
    else:
        assert control.down(tmp_path) is False
    own["sagemaker"].stop_processing_job(ProcessingJobName=name)
    assert own.settled("ProcessingJob", name)["ProcessingJobStatus"] == "Stopped"
    assert gone(int(pid))


def test_a_stale_pid_is_not_trusted(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "daemon.lock").touch()
    (tmp_path / "run" / "ready.json").write_text(json.dumps({"pid": os.getpid()}))
    assert (control.running(tmp_path), control.down(tmp_path)) == (None, False)


def test_a_home_of_another_format_is_refused(tmp_path):
    (tmp_path / "identity.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="has format 99"):
        control.up(tmp_path, application())


def test_finding_the_stack_imports_nothing_heavy():
    probe = "import sys, nestling.local.control; print(sorted({'botocore', 'ministack'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "[]"
