import json
import os
import signal

import pytest
from botocore.exceptions import ClientError

from tests.local.stack import eventually, unique, uri

LOGS = "/aws/sagemaker/TrainingJobs"


def test_a_script_runs_as_the_toolkit_runs_it(stack):
    data = stack.put(uri(unique(), "rows.csv"), b"1,2")
    script = """
        import json, os, sys, sibling
        from pathlib import Path
        rows = Path(os.environ["SM_CHANNEL_TRAIN"], "rows.csv").read_text()
        seen = [sys.argv[1:], json.loads(os.environ["SM_HPS"]), rows]
        Path(os.environ["SM_MODEL_DIR"], "seen.json").write_text(json.dumps(seen))
        Path(os.environ["SM_OUTPUT_DATA_DIR"], "plot.txt").write_text("plot")
        print("score=0.25\\nscore=nan\\nscore=0.5")
    """
    channel = {
        "ChannelName": "train",
        "DataSource": {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": data}},
    }
    name = stack.start_training(
        script, hyperparameters={"rate": "0.1", "mode": '"head"'}, InputDataConfig=[channel]
    )

    job = stack.settled("TrainingJob", name)
    model = job["ModelArtifacts"]["S3ModelArtifacts"]
    assert model == uri("trained", name, "output/model.tar.gz")
    assert json.loads(stack.untar(model)["seen.json"]) == [
        ["--mode", "head", "--rate", "0.1"],
        {"mode": "head", "rate": 0.1},
        "1,2",
    ]
    assert stack.untar(uri("trained", name, "output/output.tar.gz")) == {"plot.txt": b"plot"}
    assert [(each["MetricName"], each["Value"]) for each in job["FinalMetricDataList"]] == [("score", 0.5)]
    assert stack.statistics(LOGS, "score", TrainingJobName=name) == (2, 0.75)


def test_a_shell_reads_the_hyperparameters_as_under_the_toolkit(stack):
    values = {"bare": '"two words"', "quoted": "\"'two words'\"", "then": '"$SM_CURRENT_HOST"'}
    name = stack.start_training("import sys; print(sys.argv[1:])", hyperparameters=values)
    (seen,) = eventually(lambda: stack.log(LOGS, name))
    assert seen == str(["--bare", "two", "words", "--quoted", "two words", "--then", "algo-1"])


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (
            "import os; open(os.environ['SM_OUTPUT_DIR'] + '/failure', 'w').write('loss is NaN'); exit(2)",
            "loss is NaN",
        ),
        ("raise KeyError('no labels')", "KeyError: 'no labels'"),
    ],
)
def test_a_failure_has_its_reason(stack, script, reason):
    job = stack.settled("TrainingJob", stack.start_training(script))
    assert job["TrainingJobStatus"] == "Failed"
    assert reason in job["FailureReason"]


def test_with_no_failure_file_the_toolkit_reports_from_the_errors_name_on(stack):
    script = """
        print("loading")
        raise KeyError("no labels")
    """
    reason = stack.settled("TrainingJob", stack.start_training(script))["FailureReason"]
    assert reason.startswith('AlgorithmError: ExecuteUserScriptError:\nExitCode 1\nErrorMessage "')
    assert "KeyError: 'no labels'" in reason
    assert "loading" not in reason


def test_an_entrypoints_failure_file_is_its_reason(stack):
    command = ["python", "-c", "import sys; open(sys.argv[1], 'w').write('loss is NaN'); exit(2)"]
    algorithm = {
        "TrainingImage": "any",
        "TrainingInputMode": "File",
        "ContainerEntrypoint": [*command, "/opt/ml/output/failure"],
    }
    job = stack.settled("TrainingJob", stack.start_training("", AlgorithmSpecification=algorithm))
    assert job["FailureReason"] == "AlgorithmError: loss is NaN, exit code: 2"


def test_hosts_find_each_other_through_tf_config(stack):
    script = """
        import json, os, socket, time
        config = json.loads(os.environ["TF_CONFIG"])
        host, port = config["cluster"]["worker"][0].split(":")
        if config["task"]["index"] == 0:
            greeting = socket.create_server((host, int(port))).accept()[0].recv(99)
            open(os.environ["SM_MODEL_DIR"] + "/greeting", "wb").write(greeting)
        else:
            while (peer := socket.socket()).connect_ex((host, int(port))):
                time.sleep(0.05)
            peer.sendall(os.environ["SM_CURRENT_HOST"].encode())
    """
    name = stack.start_training(script, 2, {"sagemaker_multi_worker_mirrored_strategy_enabled": "true"})
    model = stack.settled("TrainingJob", name)["ModelArtifacts"]["S3ModelArtifacts"]
    assert stack.untar(model) == {"greeting": b"algo-2"}


def test_a_killed_spot_host_resumes_from_its_checkpoint(stack):
    script = """
        import os, sys, time
        from pathlib import Path
        checkpoint = Path(sys.argv[2], "epoch")
        if checkpoint.exists():
            print("resumed at", checkpoint.read_text())
        else:
            checkpoint.write_text("7")
            print(os.getpid())
            time.sleep(600)
    """
    checkpoints = uri(unique())
    name = stack.start_training(
        script,
        hyperparameters={"checkpoints": "/opt/ml/checkpoints"},
        CheckpointConfig={"S3Uri": checkpoints},
        EnableManagedSpotTraining=True,
        StoppingCondition={"MaxRuntimeInSeconds": 600, "MaxWaitTimeInSeconds": 600},
    )
    (pid,) = eventually(lambda: stack.log(LOGS, name))
    eventually(lambda: stack.keys(checkpoints))
    eventually(lambda: stack.statistics(LOGS, "MemoryUtilization", Host=f"{name}/algo-1")[1])
    os.kill(int(pid), signal.SIGKILL)

    job = stack.settled("TrainingJob", name)
    assert job["TrainingJobStatus"] == "Completed"
    assert "Interrupted" in [step["Status"] for step in job["SecondaryStatusTransitions"]]
    assert "resumed at 7" in stack.log(LOGS, name)


def test_a_stopped_script_gets_no_notice_and_keeps_what_it_had_written(stack, sagemaker):
    script = """
        import os, signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: open(os.environ["SM_MODEL_DIR"] + "/late", "w"))
        open(os.environ["SM_MODEL_DIR"] + "/partial", "w").close()
        open(sys.argv[2] + "/events", "w").close()
        print("ready")
        time.sleep(600)
    """
    name = stack.start_training(
        script,
        hyperparameters={"board": "/opt/ml/output/tensorboard"},
        TensorBoardOutputConfig={"S3OutputPath": uri("board")},
    )
    eventually(lambda: stack.log(LOGS, name))
    sagemaker.stop_training_job(TrainingJobName=name)

    job = stack.settled("TrainingJob", name)
    assert job["TrainingJobStatus"] == "Stopped"
    assert list(stack.untar(job["ModelArtifacts"]["S3ModelArtifacts"])) == ["partial"]
    assert stack.keys(uri("board", name)) == ["/tensorboard-output/events"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"AlgorithmSpecification": {"TrainingImage": "any", "TrainingInputMode": "Pipe"}}, "Pipe"),
        ({"hyperparameters": {"sagemaker_mpi_enabled": "true"}}, "sagemaker_mpi_enabled"),
        ({"DebugHookConfig": {"S3OutputPath": uri("debug")}}, "DebugHookConfig"),
        ({"EnableManagedSpotTraining": True}, "MaxWaitTimeInSeconds"),
        ({"hosts": 9}, "is 8 Instances, .* request delta of 9"),
    ],
)
def test_what_cannot_run_is_refused_by_name(stack, options, named):
    with pytest.raises(ClientError, match=named):
        stack.start_training("pass", **options)
