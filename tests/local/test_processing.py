import json

import pytest
from botocore.exceptions import ClientError

from nestling.local.sagemaker.container import cores
from tests.local.stack import BUCKET, eventually, gone, processing_request, unique, uri

LOGS = "/aws/sagemaker/ProcessingJobs"
RENAME_BY_HOST = (
    "import json, os, shutil; host = json.load(open(os.environ['CONFIG']))['current_host'];"
    "shutil.copytree('/opt/ml/processing/in', '/opt/ml/processing/out/' + host)"
)


def channels(source, target, **options):
    reading = {"S3Uri": source, "LocalPath": "/opt/ml/processing/in", "S3DataType": "S3Prefix", **options}
    writing = {"S3Uri": target, "LocalPath": "/opt/ml/processing/out", "S3UploadMode": "EndOfJob"}
    return {
        "Environment": {"CONFIG": "/opt/ml/config/resourceconfig.json"},
        "ProcessingInputs": [{"InputName": "in", "S3Input": reading}],
        "ProcessingOutputConfig": {"Outputs": [{"OutputName": "out", "S3Output": writing}]},
    }


def test_hosts_share_out_the_objects(stack):
    source, target = uri(unique()), uri(unique())
    for name in ("a", "b", "deep/c"):
        stack.put(f"{source}/{name}", name)
    sharded = channels(source, target, S3DataDistributionType="ShardedByS3Key")
    assert stack.process(RENAME_BY_HOST, hosts=2, **sharded)["ProcessingJobStatus"] == "Completed"
    assert stack.keys(target) == ["/algo-1/a", "/algo-1/deep/c", "/algo-2/b"]
    assert stack.get(f"{target}/algo-2/b") == b"b"


def test_a_manifest_picks_the_objects(stack):
    source, target = uri(unique()), uri(unique())
    for name in ("wanted", "other"):
        stack.put(f"{source}/{name}", b"")
    manifest = stack.put(f"{source}.json", json.dumps([{"prefix": f"{source}/"}, "wanted"]))
    stack.process(RENAME_BY_HOST, **channels(manifest, target, S3DataType="ManifestFile"))
    assert stack.keys(target) == ["/algo-1/wanted"]


def test_an_input_that_cannot_be_staged_fails_the_job(stack):
    climbing = uri(unique())
    stack.put(f"{climbing}/../../escape", b"")
    stack.put("private/a", b"")
    reasons = {
        uri("nothing"): "No S3 objects found",
        climbing: "outside its channel",
        f"s3://{BUCKET}/private": "not authorized to perform: s3:GetObject",
    }
    for source, reason in reasons.items():
        assert reason in stack.process("pass", **channels(source, uri("unused")))["FailureReason"]


def test_a_job_has_a_scrubbed_environment_and_leaves_nothing_behind(stack):
    job = stack.process(
        "import json, os, subprocess as s; "
        "print(json.dumps([dict(os.environ), os.getcwd(), s.Popen(['sleep', '600']).pid]))"
    )
    environment, folder, stray = json.loads(stack.log(LOGS, job["ProcessingJobName"])[0])
    assert "A_SECRET_OF_THE_USER" not in environment
    assert environment["AWS_ENDPOINT_URL"] == stack.connection.endpoint_url
    assert not (stack.home / folder).exists()
    assert eventually(lambda: gone(stray))


def test_a_jobs_temporary_files_lie_in_the_home_and_go_with_the_job(stack):
    job = stack.process(
        "import os, tempfile; print(tempfile.mkstemp()[1], flush=True); os.kill(os.getpid(), 9)"
    )
    file = stack.home / stack.log(LOGS, job["ProcessingJobName"])[0]
    assert file.is_relative_to(stack.home / "work")
    assert not file.parent.exists()


def test_one_dying_host_fails_the_job(stack):
    code = "import os, time; os.kill(os.getpid(), 9) if os.getcwd().endswith('2') else time.sleep(600)"
    assert "signal 9" in stack.process(code, hosts=2)["FailureReason"]


def test_a_job_is_stopped_at_its_longest_run_time(stack):
    job = stack.process("import time; time.sleep(600)", StoppingCondition={"MaxRuntimeInSeconds": 1})
    assert job["ProcessingJobStatus"] == "Stopped"


def test_jobs_queue_for_cores_and_can_be_stopped_while_they_wait(stack, sagemaker):
    hogs = [unique() for _ in range(cores())]
    for name in hogs:
        sagemaker.create_processing_job(**processing_request("import time; print(1); time.sleep(600)", name))
        eventually(lambda name=name: stack.log(LOGS, name))
    cancelled, patient = unique(), unique()
    for name in (cancelled, patient):
        sagemaker.create_processing_job(**processing_request("pass", name))

    sagemaker.stop_processing_job(ProcessingJobName=cancelled)
    assert stack.settled("ProcessingJob", cancelled)["ProcessingJobStatus"] == "Stopped"
    assert "ProcessingStartTime" not in stack.describe("ProcessingJob", patient)
    for name in hogs:
        sagemaker.stop_processing_job(ProcessingJobName=name)
    assert stack.settled("ProcessingJob", patient)["ProcessingJobStatus"] == "Completed"
    with pytest.raises(ClientError, match="status Completed"):
        sagemaker.stop_processing_job(ProcessingJobName=patient)


def test_jobs_are_listed_and_tagged(stack, sagemaker):
    family = unique("listed")
    arns = [stack.process("pass", name=f"{family}-{number}")["ProcessingJobArn"] for number in range(3)]
    pages = sagemaker.get_paginator("list_processing_jobs").paginate(
        NameContains=family, SortOrder="Ascending", PaginationConfig={"PageSize": 2}
    )
    assert list(pages.search("ProcessingJobSummaries[].ProcessingJobArn")) == arns

    sagemaker.add_tags(ResourceArn=arns[0], Tags=[{"Key": "a", "Value": "1"}, {"Key": "b", "Value": "2"}])
    sagemaker.delete_tags(ResourceArn=arns[0], TagKeys=["a"])
    assert sagemaker.list_tags(ResourceArn=arns[0])["Tags"] == [{"Key": "b", "Value": "2"}]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"ProcessingJobName": "a" * 64}, "length less than or equal to 63"),
        ({"ProcessingJobName": "a-" * 31 + "_"}, "regular expression"),
        ({"Environment": {"A": "x" * 257}}, "Environment.A"),
        ({"RoleArn": "arn:aws:iam::000000000000:role/nobody"}, "Could not assume role"),
        ({"NetworkConfig": {"EnableNetworkIsolation": True}}, "NetworkConfig.EnableNetworkIsolation"),
        ({"AppSpecification": {"ImageUri": "any"}}, "ContainerEntrypoint"),
        (channels(uri("a"), uri("b"), S3InputMode="Pipe"), "S3InputMode Pipe"),
        (channels(uri("a"), uri("b"), S3InputMode="Tube"), "enum value set"),
        (channels(uri("a"), uri("b"), LocalPath="/opt/ml/processing/../../x"), "must be under"),
    ],
)
def test_a_bad_request_is_refused_by_name(sagemaker, change, named):
    with pytest.raises(ClientError, match=f"ValidationException.*{named}"):
        sagemaker.create_processing_job(**processing_request("pass") | change)


def test_an_operation_that_is_not_offered_is_refused_by_name(sagemaker):
    with pytest.raises(ClientError, match="does not support SageMaker's ListPipelines"):
        sagemaker.list_pipelines()
