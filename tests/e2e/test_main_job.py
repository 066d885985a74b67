"""From a folder of images to an endpoint's answers, on the real local stack."""

import io
import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from PIL import Image

from nestling.core.runs.run import STEPS
from nestling.core.storage.layout import RunKeys
from nestling.serving.inference import WITH_HEATMAPS
from tests.e2e.laptop import FAST, eventually
from tests.e2e.shapes import CLASSES, draw

SDK_CLIENT = """
import json, sys
from sagemaker.core.resources import CompilationJob, Endpoint, ModelPackage, ProcessingJob, TrainingJob

processing, training, compilation, package, image = sys.argv[1:]
answer = Endpoint.get("nestling-shapes").invoke(body=open(image, "rb").read(), content_type="image/png")
print(json.dumps([
    ProcessingJob.get(processing).processing_job_status,
    sorted(metric.metric_name for metric in TrainingJob.get(training).final_metric_data_list),
    CompilationJob.get(compilation).compilation_job_status,
    ModelPackage.get(package).model_approval_status,
    json.load(answer.body)["predictions"][0]["label"],
]))
"""


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unseen")
    for label in CLASSES:
        draw(label, 1000).save(folder / f"{label}.png")
    return [folder / f"{label}.png" for label in CLASSES]


def test_a_run_goes_through_every_step_to_a_version(trained):
    assert (trained["status"], trained["version"], trained["reused"]) == ("registered", 1, None)
    assert trained["splits"] == {"train": 42, "validation": 9, "test": 9}
    expected = dict.fromkeys(STEPS, "done") | {"select": "skipped", "reprocess": "skipped"}
    assert [(step["name"], step["status"]) for step in trained["steps"]] == list(expected.items())


def test_the_steps_are_states_whose_payloads_are_small(laptop, trained):
    arn = f"{laptop.services.stack.train_machine.replace(':stateMachine:', ':execution:')}:{trained['id']}-1"
    events = laptop.clients.pages("stepfunctions", "get_execution_history", "events", executionArn=arn)
    entered = [event["stateEnteredEventDetails"] for event in events if "stateEnteredEventDetails" in event]
    expected = [name.capitalize() for name in STEPS]
    assert list(dict.fromkeys(state["name"] for state in entered if state["name"] in expected)) == expected
    assert max(len(state["input"]) for state in entered) < 8192


def test_images_are_cached_in_shards_not_in_a_file_each(laptop, trained):
    rows = laptop.services.bucket.get(RunKeys(trained["id"]).split("train", ".jsonl")).splitlines()
    # The stack's other tests may have read some of these images first, into shards of their own.
    assert len({json.loads(row)["pixels"]["shard"] for row in rows}) < len(rows) / 5


def test_the_version_carries_its_evaluation(laptop, trained):
    arn = laptop.services.registry.version("shapes", 1).arn
    package = laptop.clients["sagemaker"].describe_model_package(ModelPackageName=arn)
    key = package["ModelMetrics"]["ModelQuality"]["Statistics"]["S3Uri"].split("/", 3)[3]
    scores = json.loads(laptop.services.bucket.get(key))["multiclass_classification_metrics"]
    assert scores["accuracy"]["value"] == trained["accuracy"]
    assert {name: sum(row.values()) for name, row in scores["confusion_matrix"].items()} == dict.fromkeys(
        CLASSES, 3
    )


def test_approval_compiles_the_version_and_serves_it(laptop, live, unseen):
    assert (live["live"], live["endpoint"]) == (1, "nestling-shapes")
    assert live["compiler"].startswith("onnxruntime")
    answer = laptop("predict", *unseen, "--project", "shapes")
    assert (answer["version"], [p["label"] for p in answer["predictions"]]) == (1, list(CLASSES))
    (version,) = laptop("versions", "--project", "shapes")
    assert (version["approval"], version["live"]) == ("approved", True)


def test_a_run_says_what_it_tried_and_its_version_explains_a_photo(laptop, trained, live, unseen, tmp_path):
    recipe = trained["recipe"]
    assert (len(recipe["tried"]), recipe["images"]) == (11, 60 - trained["splits"]["test"])
    (seen,) = laptop("explain", unseen[0], "-p", "shapes", "-o", tmp_path / "why")["explanations"]
    assert (seen["label"], seen["similar"][0]["label"]) == (CLASSES[0], CLASSES[0])
    assert Image.open(seen["picture"]).size == (640, 640)
    answer = laptop.clients["sagemaker-runtime"].invoke_endpoint(
        EndpointName=live["endpoint"],
        Body=unseen[0].read_bytes(),
        ContentType="image/png",
        Accept=WITH_HEATMAPS,
    )
    (served,) = json.load(answer["Body"])["predictions"]
    assert np.array(served["heatmap"]) == pytest.approx(np.array(seen["heatmap"]), abs=0.05)


def test_the_endpoint_answers_a_batch_and_refuses_a_bad_body(laptop, live):
    runtime, body = laptop.clients["sagemaker-runtime"], io.BytesIO()
    np.save(body, np.stack([np.asarray(draw(label, 1000)) for label in CLASSES]))
    request = {
        "EndpointName": "nestling-shapes",
        "ContentType": "application/x-npy",
        "Accept": "application/x-npy",
    }
    answer = runtime.invoke_endpoint(**request, Body=body.getvalue())
    assert np.load(io.BytesIO(answer["Body"].read())).argmax(axis=1).tolist() == [0, 1, 2]
    with pytest.raises(runtime.exceptions.ModelError) as refusal:
        runtime.invoke_endpoint(**request, Body=b"no array")
    assert refusal.value.response["OriginalStatusCode"] == 400


def test_predict_names_the_file_that_is_no_image(laptop, live, tmp_path):
    (tmp_path / "notes.png").write_text("no image")
    error = laptop("predict", tmp_path / "notes.png", "--project", "shapes", status=2)["error"]
    assert error.startswith(f"{tmp_path / 'notes.png'}: ")
    assert "not an image" in error


def test_the_endpoint_publishes_its_confidence(laptop, live):
    def metrics():
        found = laptop.clients["cloudwatch"].list_metrics(Namespace="nestling/nestling/endpoints")["Metrics"]
        return {"shapes confidence", "shapes unknown"} <= {metric["MetricName"] for metric in found}

    assert eventually(metrics, 60)


def test_the_sagemaker_sdk_is_an_outside_client(laptop, trained, live, unseen):
    jobs = {step["name"]: step["jobs"] for step in trained["steps"] + live["releases"][0]["steps"]}
    package = laptop.services.registry.version("shapes", 1).arn
    command = [
        sys.executable,
        "-c",
        SDK_CLIENT,
        *jobs["evaluate"],
        *jobs["train"],
        *jobs["compile"],
        package,
        unseen[1],
    ]
    printed = subprocess.check_output(command, env=os.environ | laptop.env, text=True)
    processing, metrics, compilation, approval, label = json.loads(printed.splitlines()[-1])
    assert (processing, compilation, approval, label) == ("Completed", "COMPLETED", "Approved", "stripes")
    assert {"train:loss", "validation:accuracy"} <= set(metrics)


def test_the_snippet_that_endpoint_prints_works(laptop, live, tmp_path):
    described = laptop("endpoint", "--project", "shapes")
    draw("circle", 1000).save(tmp_path / "photo.jpg")
    command = [sys.executable, "-c", described["snippet"]]
    assert (
        subprocess.check_output(command, env=os.environ | laptop.env, cwd=tmp_path, text=True) == "circle\n"
    )
    arn = laptop.clients["sagemaker"].describe_endpoint(EndpointName="nestling-shapes")["EndpointArn"]
    assert described["policy"]["Statement"] == [
        {"Effect": "Allow", "Action": "sagemaker:InvokeEndpoint", "Resource": arn}
    ]


def test_an_export_describes_itself_and_runs_without_nestling(laptop, trained, unseen, tmp_path):
    laptop("export", 1, "--project", "shapes", "-o", tmp_path)
    card = json.loads((tmp_path / "model.json").read_bytes())
    assert (card["classes"], card["lineage"]["run"]) == (list(CLASSES), trained["id"])
    assert "timm/resnet18" in card["lineage"]["weights"]["origin"]
    (tmp_path / "nestling.py").write_text("raise ImportError")
    (tmp_path / "training.py").write_text("raise ImportError")
    printed = subprocess.check_output(
        [sys.executable, tmp_path / "predict.py", "--json", unseen[2]], text=True
    )
    assert json.loads(printed)["label"] == "tri angle é"
    assert "not empty" in laptop("export", 1, "--project", "shapes", "-o", tmp_path, status=2)["error"]


def test_an_export_takes_folders_can_be_imported_and_is_readable_by_others(laptop, trained, unseen, tmp_path):
    folder, photos = tmp_path / "model", tmp_path / "photos"
    shutil.copytree(unseen[0].parent, photos / "nested")
    (photos / "notes.txt").touch()
    laptop("export", 1, "--project", "shapes", "-o", folder)
    (tmp_path / "usual").touch()
    modes = {file.stat().st_mode for file in folder.rglob("*") if file.is_file()}
    assert modes == {(tmp_path / "usual").stat().st_mode}
    assert f"numpy=={version('numpy')}\n" in (folder / "requirements.txt").read_text()

    program = "import sys, predict; print(*(a['label'] for a in predict.predict(sys.argv[1])), sep=',')"
    printed = subprocess.check_output([sys.executable, "-c", program, photos], cwd=folder, text=True)
    assert printed.strip().split(",") == [photo.stem for photo in sorted(photos.glob("*/*"))]
    (tmp_path / "empty").mkdir()
    done = subprocess.run(
        [sys.executable, folder / "predict.py", tmp_path / "empty", unseen[0]],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (2, f"{tmp_path / 'empty'}: this folder holds no photo.\n")
    assert done.stdout.startswith(f"{unseen[0]}\t{unseen[0].stem}\t")


def test_the_compiled_model_is_exported_and_answers_as_the_endpoint_does(laptop, live, unseen, tmp_path):
    exported = laptop("export", 1, "--project", "shapes", "-o", tmp_path, "--compiled")
    assert exported["compiler"] == live["compiler"]
    assert {"compiled.onnx", "model.onnx", "packages"} & set(exported["files"]) == {"compiled.onnx"}
    printed = subprocess.check_output([sys.executable, tmp_path / "predict.py", "--json", unseen[0]])
    (served,) = laptop("predict", unseen[0], "--project", "shapes")["predictions"]
    assert json.loads(printed)["probabilities"] == pytest.approx(served["probabilities"], abs=1e-5)


def test_the_same_images_again_start_no_job(laptop, shapes, trained):
    again = laptop("run", shapes, "--project", "shapes", *FAST)
    assert (again["status"], again["reused"], again["version"]) == ("registered", trained["id"], 1)
    assert [job for step in again["steps"] for job in step["jobs"]] == []
    assert laptop("runs", "--project", "shapes")[0]["id"] == again["id"]


def test_logs_hold_what_the_training_job_printed(laptop, trained):
    (log,) = laptop("logs", trained["id"], "--step", "train")["logs"]
    assert any("validation:accuracy=" in line for line in log["lines"])


def test_every_call_was_allowed_by_its_role(laptop, live):
    assert laptop.denied() == []


def test_everything_is_there_and_serving_after_down_and_up(laptop, trained, live, unseen):
    laptop.idle()
    before = laptop.env, laptop("runs", "--project", "shapes"), laptop("versions", "--project", "shapes")
    assert laptop("down") == {"stopped": True}
    assert (
        laptop("env"),
        laptop("runs", "--project", "shapes"),
        laptop("versions", "--project", "shapes"),
    ) == before
    assert laptop("predict", unseen[0], "--project", "shapes")["predictions"][0]["label"] == "circle"
