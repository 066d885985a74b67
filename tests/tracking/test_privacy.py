"""What leaves the stack names no training file, and MLflow's pages open only at their secret address."""

import json
from urllib.parse import urlsplit

import pytest
import requests

import nestling
from nestling.core.models.redaction import redact_text
from nestling.core.settings import resolve
from nestling.serving.classifier import Classifier
from tests.serving.models import write_model
from tests.tracking.conftest import RUN
from training.tracking.artifacts import save_model
from training.tracking.runs import MlflowRuns
from training.tracking.server import mlflow

PHOTO = "s3://acme-4711/images/birds/Jane Doe.jpg"
SETTINGS = resolve({"dataset": {"drop": [PHOTO]}, "labels": {"images_root": "s3://acme-4711/"}})


def names_a_file(data):
    return b"Doe" in data or b"acme-4711" in data


def test_mlflows_model_names_no_file_and_keeps_the_rest_of_its_lineage(tmp_path):
    model = write_model(tmp_path / "model")
    card = json.loads((model / "model.json").read_bytes())
    manifest = {"bucket": "acme-4711", "key": "manifests/birds/Doe.csv"}
    card["lineage"] = {"run": RUN, "manifest": manifest, "settings": SETTINGS.as_json()}
    (model / "model.json").write_text(json.dumps(card))
    (model / "reference.json").write_text(json.dumps({"images": [{"uri": PHOTO}]}))

    save_model(model, tmp_path / "copy")
    files = [path for path in (tmp_path / "copy").rglob("*") if path.is_file()]
    assert [path.name for path in files if names_a_file(path.read_bytes())] == []
    (copied,) = (path.parent for path in files if path.name == "model.json")
    lineage = Classifier.load(copied).card.lineage
    assert (lineage["run"], lineage["settings"]["gate"]["min_accuracy"]) == (RUN, 0.8)


def test_mlflows_parameters_name_no_file(world):
    MlflowRuns(world.clients, world.bucket, world.uri, RUN, SETTINGS).main.close("FINISHED")
    assert "dataset.mode" in world.logged.data.params
    assert not names_a_file(str(world.logged.data.params).encode())


def test_a_name_with_spaces_leaves_a_log_whole():
    assert redact_text(f"a.csv line 3: {PHOTO}: cut short\nDone") == "a.csv line 3: (withheld)\nDone"


@pytest.mark.long
def test_mlflows_pages_open_only_at_the_address_that_was_printed(tmp_path, monkeypatch):
    monkeypatch.setenv("NESTLING_HOME", str(tmp_path))
    with nestling.connect().mlflow() as pages:
        bare, search = f"http://{urlsplit(pages.url).netloc}/", "ajax-api/2.0/mlflow/experiments/search"
        assert "MLflow" in requests.get(pages.url).text
        assert [each.name for each in mlflow.MlflowClient(pages.url).search_experiments()] == ["Default"]
        refused = [
            requests.get(bare),
            requests.get(f"{bare}{search}?max_results=1"),
            requests.post(pages.url + search, json={}, headers={"Origin": "http://example.test"}),
            requests.get(pages.url, headers={"Host": "example.test"}),
        ]
        assert [reply.status_code for reply in refused] == [403] * 4
