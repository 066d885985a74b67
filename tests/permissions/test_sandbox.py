"""The training job of a user's script gets copies of its inputs, and its model is copied back and checked."""

import json

import pytest

from nestling.core.errors import InputError
from nestling.core.storage.archives import as_tar_gz
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.pipeline.train.sandbox import Sandbox
from tests.pipeline.uploads import act, planned, with_dataset


@pytest.mark.parametrize(
    "more", [{}, {"training": {"input_mode": "FastFile"}}, {"tuning": {"trials": 2, "ranges": {"a": [1, 2]}}}]
)
def test_a_scripts_job_names_only_its_sandbox_which_has_only_its_shards(services, more):
    bucket = services.bucket
    bucket.put("scripts/birds/a.tar.gz", as_tar_gz({"a.py": b""}))
    script = {"entry_point": "a.py", "source_dir": bucket.uri("scripts/birds/a.tar.gz")}
    for layer in ({"training": script}, more):
        services.projects.change_settings("birds", layer)
    run = with_dataset(services, planned(services))
    for shard in ("ours.tar", "theirs.tar"):
        bucket.put(f"cache/{shard}", b"")
    bucket.put(RunKeys(run.id).shards, json.dumps([{"prefix": bucket.uri("cache/")}, "ours.tar"]).encode())

    request = act(run, "train")["request"]
    job = request.get("TrainingJobDefinition", request)
    job.pop("TensorBoardOutputConfig", None)
    assert job["RoleArn"] == services.stack.script_role != services.stack.job_role
    assert json.dumps(job).count("s3://") == json.dumps(job).count(
        bucket.uri(f"checkpoints/{run.id}/sandbox-")
    )
    folders = {
        each["ChannelName"]: each["DataSource"]["S3DataSource"]["S3Uri"] for each in job["InputDataConfig"]
    }
    for name, files in (("pixels", ["ours.tar"]), ("plan", ["plan.json"])):
        prefix = S3Uri.parse(folders[name]).key
        assert [key.removeprefix(prefix) for key in bucket.keys(prefix)] == files
    Sandbox(services, run).close()
    assert bucket.versions_of(prefix + "plan.json") == []


@pytest.mark.parametrize(
    "name", ["packages/a.py", "./code/inference.py", "a/../wheels/a.whl", "compiled.so", "../a", "/a"]
)
def test_a_model_that_holds_code_for_serving_to_run_is_refused(services, name):
    sandbox, model = Sandbox(services, planned(services)), {"model.onnx": b"", "notes/a.txt": b""}
    services.bucket.put("plain", as_tar_gz(model))
    services.bucket.put("coded", as_tar_gz(model | {name: b""}))
    sandbox.require_no_code(services.bucket.uri("plain"))
    with pytest.raises(InputError, match="no code that serving would run"):
        sandbox.require_no_code(services.bucket.uri("coded"))
