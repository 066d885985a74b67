"""Finding and filling MLflow runs, against a real database."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest

from nestling.serving.inference import model_fn, transform_fn
from tests.serving.models import BLUE, CLASSES, RED, encoded, plain, write_model
from tests.tracking.conftest import RUN
from training.tracking.artifacts import save_model
from training.tracking.journal import JournalEntry
from training.tracking.server import mlflow


def test_settings_name_the_run_and_are_its_parameters(world):
    world.runs(experiment="/Users/é/birds", run_name="first try", tags={"team": "vision"}).main.close(
        "FINISHED"
    )
    logged = world.logged
    assert world.client.get_experiment(logged.info.experiment_id).name == "/Users/é/birds"
    assert logged.info.run_name == "first try"
    assert logged.data.tags.items() >= {"team": "vision", "nestling.run": RUN}.items()
    assert logged.data.params["gate.min_accuracy"] == "0.8"
    assert "/a%20store" in logged.info.artifact_uri, "beside the database, since a job's folder is deleted"


@pytest.mark.parametrize("nested", [False, True])
def test_an_existing_run_is_continued_or_becomes_the_parent(world, nested):
    theirs = world.client.create_run("0", run_name="theirs").info.run_id
    world.client.log_param(theirs, "gate.min_accuracy", "their own")
    runs = world.runs(run_id=theirs, nested=nested)
    runs.log_settings(runs.main)
    ours = world.logged
    assert (ours.data.tags["mlflow.parentRunId"] if nested else ours.info.run_id) == theirs
    assert ours.data.params["gate.min_accuracy"] == ("0.8" if nested else "their own")
    assert world.client.get_run(theirs).info.run_name == "theirs"


def test_trials_that_start_together_share_one_parent(world):
    together = threading.Barrier(4)

    def start(number):
        runs = world.runs(experiment="race")
        together.wait()
        return runs.trial(f"trial-{number}").link.run_id

    with ThreadPoolExecutor(4) as pool:
        trials = list(pool.map(start, range(4)))
    found = world.client.search_runs([world.link.experiment_id])
    parents = {run.info.run_id: run.data.tags.get("mlflow.parentRunId") for run in found}
    assert parents == {world.link.run_id: None} | dict.fromkeys(trials, world.link.run_id)


def test_runs_with_the_same_graph_store_it_once(world, tmp_path):
    runs = world.runs(experiment="policies")

    def log(trial, graph):
        (folder := tmp_path / trial / "model/data").mkdir(parents=True, exist_ok=True)
        (folder / "model.onnx").write_bytes(graph)
        runs.trial(trial).log_folder(tmp_path / trial)
        uri = world.client.get_run(runs.trial(trial).link.run_id).info.artifact_uri
        return Path(unquote(uri.removeprefix("file://")), "model/data/model.onnx")

    first, same, other = log("first", b"weights"), log("same", b"weights"), log("other", b"changed")
    assert (same.samefile(first), other.read_bytes()) == (True, b"changed")
    assert (log("same", b"retried").read_bytes(), first.read_bytes()) == (b"retried", b"weights")


def test_mlflows_limits_lose_nothing_but_the_ends_of_long_values(world):
    run = world.runs().main
    odd = ["a+b", "a*b", "../up", "/root", "a//b", ".", "", "x" * 300, "x" * 301]
    run.log_params({f"p{number}": "é" * 7000 for number in range(101)})
    run.log_tags(dict.fromkeys(odd, "t" * 9000))
    run.log_entries([JournalEntry(step=step, metrics={"loss": step}) for step in range(1100)])
    run.log_entries([JournalEntry(metrics=dict.fromkeys(odd, 1))])
    data = world.logged.data
    assert data.params["p100"] == "é" * 6000
    assert list(data.tags.values()).count("t" * 8000) == len(odd)
    assert len(data.metrics) == len(odd) + 1
    assert len(world.history("loss")) == 1100


def test_a_token_comes_from_secrets_manager_and_is_in_no_message(world):
    heard = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Authorization"])
            self.send_error(403)

    secrets = world.clients["secretsmanager"]
    secrets.create_secret(Name="nestling/mlflow", SecretString="sesame\n")
    secrets.create_secret(Name="nestling/broken", SecretString="open\nsesame")
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        uri = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(mlflow.MlflowException) as refusal:
            world.runs(uri=uri, token_secret="nestling/mlflow").main.close("FINISHED")
        server.shutdown()
    with pytest.raises(ValueError, match="just the token") as malformed:
        world.runs(uri=uri, token_secret="nestling/broken")
    assert set(heard) == {"Bearer sesame"}
    assert "sesame" not in f"{refusal.value} {malformed.value}"


def test_the_model_loads_without_nestling_and_answers_as_the_endpoint_does(tmp_path):
    folder = write_model(tmp_path / "trained")
    save_model(folder, tmp_path / "saved")
    images = [encoded(plain(RED, 50, 70)), encoded(plain(BLUE), "JPEG"), encoded(plain((200, 200, 0)))]
    script = (
        "import sys; sys.modules.update(nestling=None, training=None)\n"
        "import mlflow.pyfunc, pandas\n"
        f"answers = mlflow.pyfunc.load_model('saved').predict(pandas.DataFrame({{'image': {images!r}}}))\n"
        "print(answers.to_json(orient='records'))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    served = model_fn(folder)
    expected = [transform_fn(served, image, "image/png", None).json["predictions"][0] for image in images]
    assert json.loads(done.stdout) == expected
    assert [answer["label"] for answer in expected[:2]] == [CLASSES[0], CLASSES[2]]
    signature = mlflow.models.Model.load(str(tmp_path / "saved")).signature
    assert signature.outputs.input_names() == list(expected[0])
