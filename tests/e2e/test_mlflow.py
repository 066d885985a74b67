"""Runs in MLflow, against a real server and the laptop's own database."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest
import requests

from tests.e2e.laptop import eventually
from training.tracking.server import mlflow

TRACKED = ("--set", "model.backbone=resnet18")


def tracked(laptop, run):
    """The run's record, once nothing more is to be logged."""
    return eventually(
        lambda: not (r := laptop.services.runs.get(run["id"])).tracking.is_due(r.finished) and r
    )


def files(client, run_id, folder):
    return {file.path.removeprefix(f"{folder}/") for file in client.list_artifacts(run_id, folder)}


@contextmanager
def stopping(process):
    try:
        yield process
    finally:
        process.terminate()
        process.communicate()


@pytest.fixture
def server(tmp_path):
    """A team's server, which keeps the artifacts too."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    command += ["--backend-store-uri", f"sqlite:///{tmp_path}/server.db"]
    variables = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with stopping(subprocess.Popen(command, cwd=tmp_path, env=variables)) as process:
        eventually(lambda: process.poll() is not None or is_listening(port))
        yield f"http://127.0.0.1:{port}"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_server_gets_nested_trials_and_a_model_that_answers_as_the_endpoint(
    laptop, shapes, server, tmp_path, monkeypatch
):
    (tmp_path / ".env").write_text("MLFLOW_EXPERIMENT_NAME=geometry\n" + 'MLFLOW_TAGS={"team": "vision"}\n')
    settings = [
        *TRACKED,
        "--set",
        "tuning.trials=2",
        "--set",
        "release.target=none",
        "--set",
        "approval=automatic",
    ]
    run = laptop("run", shapes, "-p", "tracked", *settings, env={"MLFLOW_TRACKING_URI": server}, cwd=tmp_path)
    record, client = tracked(laptop, run), mlflow.MlflowClient(server)
    assert record.tracking.step.status == "done", record.warnings

    found = client.search_runs([client.get_experiment_by_name("geometry").experiment_id])
    (parent,) = [each for each in found if "mlflow.parentRunId" not in each.data.tags]
    trials = [each for each in found if each.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert len(trials) == len({trial.data.params["l2"] for trial in trials}) == 3  # One is untuned.
    assert {each.info.status for each in found} == {"FINISHED"}
    for trial in trials:
        assert len(client.get_metric_history(trial.info.run_id, "validation:loss")) > 1
        assert "system/cpu_utilization_percentage" in trial.data.metrics
        assert any(name.endswith(".png") for name in files(client, trial.info.run_id, "training"))
    assert client.get_run(parent.data.tags["nestling.best_trial"]).info.run_name in run["model"]

    assert (parent.info.run_name, parent.data.tags["team"]) == (run["id"], "vision")
    assert parent.data.params["model.backbone"] == "resnet18"
    assert parent.data.metrics["test:accuracy"] == run["accuracy"]
    assert parent.inputs.dataset_inputs[0].dataset.digest in parent.data.tags["nestling.dataset_digest"]
    assert files(client, parent.info.run_id, "evaluation") == {"evaluation.json", "confusion.png"}
    assert "evaluate.log" in files(client, parent.info.run_id, "logs")

    arn = parent.data.tags["nestling.model_package_arn"]
    package = laptop.clients["sagemaker"].describe_model_package(ModelPackageName=arn)
    assert package["ModelPackageVersion"] == run["version"]
    assert package["CustomerMetadataProperties"]["mlflow_run_id"] == parent.info.run_id
    assert len(laptop.services.projects.history("tracked").releases) == 1, "writing that released nothing"

    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)  # set_tracking_uri would outlast the test.
    model = mlflow.pyfunc.load_model(f"runs:/{parent.info.run_id}/model", dst_path=str(tmp_path))
    images = [photo.read_bytes() for photo in sorted(shapes.glob("*/0.png"))]
    for image, answer in zip(
        images, model.predict(pd.DataFrame({"image": images})).itertuples(), strict=True
    ):
        (served,) = laptop.services.endpoints.predict("tracked", image)["predictions"]
        assert (answer.label, answer.unknown) == (served["label"], served["unknown"])
        assert answer.probabilities == pytest.approx(served["probabilities"], abs=1e-5)
    laptop("destroy", "-p", "tracked", "--yes")


@pytest.mark.long
def test_a_dead_server_costs_a_warning_and_the_result_can_be_tracked_elsewhere_after(laptop, shapes):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        dead = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        first = tracked(laptop, laptop("run", shapes, "-p", "unreached", *TRACKED, env=dead))
    assert (first.status, first.tracking.mlflow) == ("registered", None)
    assert any("MLflow did not get" in warning for warning in first.warnings)

    second = tracked(laptop, laptop("run", shapes, "-p", "unreached", *TRACKED))
    assert (second.reused, second.tracking.step.status) == (first.id, "done")

    command = [*laptop.command, "mlflow", "--json"]
    variables = os.environ | {"NESTLING_HOME": str(laptop.home)}
    with stopping(subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)) as pages:
        url = json.loads("".join(iter(pages.stdout.readline, "}\n")) + "}")["url"]
        run_id = second.tracking.mlflow.run_id
        assert len(mlflow.MlflowClient(url).get_metric_history(run_id, "validation:loss")) > 1
        assert "MLflow" in requests.get(url).text
        assert "signature" in requests.get(f"{url}/get-artifact?path=model/MLmodel&run_uuid={run_id}").text
    with pytest.raises(requests.ConnectionError):
        requests.get(url)


@pytest.mark.long
def test_a_script_of_ones_own_that_is_killed_leaves_a_failed_run_with_its_epochs(laptop, shapes, tmp_path):
    script = "import os\nprint('epoch=1 train:loss=0.25', flush=True)\nos.kill(os.getpid(), 9)\n"
    (tmp_path / "train.py").write_text(script)
    own = ["--set", "training.entry_point=train.py", "--set", f"training.source_dir={tmp_path}"]
    record = tracked(laptop, laptop("run", shapes, "-p", "killed", *TRACKED, *own, status=1))
    link = record.tracking.mlflow
    logged = mlflow.MlflowClient(link.uri).get_run(link.run_id)
    assert (logged.info.status, logged.data.metrics["train:loss"]) == ("FAILED", 0.25)
    execution = laptop.services.train_machine
    assert (
        eventually(lambda: (status := execution.status(f"{record.id}-1")) != "RUNNING" and status) == "FAILED"
    )
