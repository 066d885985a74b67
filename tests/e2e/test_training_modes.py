"""Fine-tuning, users' scripts and several hosts, through the whole pipeline."""

import hashlib
import io
import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from botocore.validate import validate_parameters

from nestling.core.dataset.splits import SPLITS, DatasetRow, DatasetSummary
from nestling.core.errors import InputError
from nestling.core.runs.run import Plan
from nestling.core.settings import resolve
from nestling.core.storage import layout
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.dataset import submit
from nestling.pipeline.train import scripts
from nestling.pipeline.train.training import Train, training_outputs
from nestling.serving.images import decode, resize
from tests.e2e.laptop import FAST, eventually
from tests.e2e.shapes import CLASSES, draw, write_shapes
from training.backbones.prepared import Embedder

EXAMPLES = Path(__file__).parents[2] / "examples"


def settings(*assignments):
    return [*FAST, *(word for assignment in assignments for word in ("--set", assignment))]


def example(name):
    return f"training.source_dir={EXAMPLES / name}", "training.entry_point=train.py"


def outputs(laptop, run):
    return training_outputs(laptop.services.bucket, laptop.services.runs.get(run["id"]))


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    """Images that no other test has put in the cache."""
    return write_shapes(tmp_path_factory.mktemp("unseen"), range(5000, 5020))


@pytest.fixture(scope="module")
def keras_fit(laptop, unseen):
    chosen = settings(*example("keras_fit"), "processing.instances=2", "training.hyperparameters.size=64")
    return laptop("run", unseen, "-p", "keras-fit", *chosen)


@pytest.fixture(scope="module")
def custom_loop(laptop, unseen, keras_fit):
    chosen = settings(*example("custom_loop"), "training.input_mode=FastFile", "gate.min_accuracy=0.5")
    return laptop("run", unseen, "-p", "custom-loop", "--force", *chosen)


@pytest.mark.parametrize("name", ["keras_fit", "custom_loop"])
def test_an_example_script_reaches_an_endpoint_that_answers_batches(laptop, request, name):
    run = request.getfixturevalue(name)
    assert {"loss.png", "accuracy.png", "summary.txt", "training.log", "SUCCESS"} <= outputs(
        laptop, run
    ).keys()
    release = laptop("approve", run["version"], "-p", run["project"])
    labels = [label for label in CLASSES for _ in range(4)]
    batch = np.stack([np.asarray(draw(label, 9000 + seed)) for seed, label in enumerate(labels)])
    np.save(npy := io.BytesIO(), batch)
    bodies = {
        "application/x-npy": npy.getvalue(),
        "application/json": json.dumps({"instances": batch.tolist()}),
        "text/csv": "\n".join(",".join(map(str, image.ravel())) for image in batch),
    }
    answers = []
    for kind, body in bodies.items():
        reply = laptop.clients["sagemaker-runtime"].invoke_endpoint(
            EndpointName=release["endpoint"], ContentType=kind, Accept="application/json", Body=body
        )
        answers.append([each["label"] for each in json.load(reply["Body"])["predictions"]])
    laptop("endpoint", "--stop", "-p", run["project"])
    assert answers[0] == answers[1] == answers[2]
    assert np.mean(np.array(answers[0]) == labels) >= 2 / 3


def test_two_processing_hosts_make_the_same_dataset_as_one(laptop, unseen, keras_fit, custom_loop, tmp_path):
    services, bucket = laptop.services, laptop.services.bucket
    two, one = RunKeys(keras_fit["id"]), RunKeys(custom_loop["id"])
    log = "\n".join(services.jobs.log(services.runs.get(keras_fit["id"]).step("process").jobs[-1]))
    shares = [int(count) for count in re.findall(r"Read (\d+) new images", log)]
    assert (len(shares), sum(shares), min(shares) > 0) == (2, 60, True)
    summary = bucket.read(two.summary, DatasetSummary)
    assert summary == bucket.read(one.summary, DatasetSummary)

    # The two runs share a cache, so the embeddings are checked against the images themselves.
    bucket.download(f"{layout.backbone(summary.backbone_key)}backbone.onnx", tmp_path / "backbone.onnx")
    embedder = Embedder(tmp_path)
    files = {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in unseen.glob("*/*")}
    for split in SPLITS:
        rows = map(DatasetRow.model_validate_json, bucket.get(two.split(split, ".jsonl")).splitlines())
        images = (resize(decode(files[row.sha256].read_bytes(), 224), embedder.preprocessing) for row in rows)
        stored = np.load(io.BytesIO(bucket.get(two.split(split, ".npy"))))
        assert np.array_equal(stored, list(map(embedder.embed, images)))


def test_a_scripts_files_decide_its_digest_and_bring_their_requirements(laptop, tmp_path):
    bucket, run = laptop.services.bucket, "scripts-0123456789"
    source = shutil.copytree(EXAMPLES / "keras_fit", tmp_path / "source")

    def freeze(**more):
        layer = {"training": {"source_dir": str(source), "entry_point": "train.py", **more}}
        return scripts.freeze(
            bucket, run, resolve(submit.upload_local_files(bucket, "scripts", layer)).training
        )

    first = freeze()
    assert freeze() == first
    (source / "requirements.txt").write_text("numpy\n")
    assert freeze() != first
    with tarfile.open(fileobj=io.BytesIO(bucket.get(RunKeys(run).script))) as archive:
        assert archive.extractfile("requirements.txt").read() == b"-r source/requirements.txt\n"
    with pytest.raises(InputError, match=r"holds no main\.py\. Its scripts are: train\.py"):
        freeze(entry_point="main.py")
    with pytest.raises(InputError, match="does not exist"):
        freeze(source_dir=bucket.uri("scripts/absent.tar.gz"))
    bucket.put("scripts/text.tar.gz", b"text")
    with pytest.raises(InputError, match=r"not a \.tar\.gz"):
        freeze(source_dir=bucket.uri("scripts/text.tar.gz"))


def test_gpus_spot_and_debugger_are_asked_for_only_when_chosen(laptop, keras_fit):
    services = laptop.services
    run, plan = services.runs.get(keras_fit["id"]), services.bucket.read(RunKeys(keras_fit["id"]).plan, Plan)
    model = laptop.clients["sagemaker"].meta.service_model

    def request(**training):
        chosen = plan.model_copy(update={"settings": resolve({"training": training})})
        made = Train(services, run, chosen).request("job")
        validate_parameters(made, model.operation_model("CreateTrainingJob").input_shape)
        return made

    assert not [field for field in request() if re.match("Debug|Profiler|EnableManagedSpot", field)]
    debugger = {
        "rules": {"Overfit": {"patience": 2}},
        "profiler_rules": {"ProfilerReport": {}},
        "profiler_interval_ms": 500,
        "image": "registry/sagemaker-debugger-rules",
    }
    made = request(mode="finetune", instance_type="ml.g5.12xlarge", spot=True, debugger=debugger)
    assert "-gpu-" in made["AlgorithmSpecification"]["TrainingImage"]
    assert made["StoppingCondition"] == {"MaxRuntimeInSeconds": 240 * 60, "MaxWaitTimeInSeconds": 480 * 60}
    assert made["CheckpointConfig"]["S3Uri"].endswith(f"/checkpoints/{run.id}/")
    assert made["DebugRuleConfigurations"][0]["RuleParameters"] == {
        "rule_to_invoke": "Overfit",
        "patience": "2",
    }
    assert made["ProfilerConfig"]["ProfilingIntervalInMilliseconds"] == 500


def test_fine_tuning_registers_a_version_and_show_gives_its_findings(laptop, shapes):
    chosen = settings(
        "training.mode=finetune",
        "training.epochs=1",
        "training.unfreeze_blocks=1",
        "training.diagnostics.max_gradient=1e-9",
    )
    run = laptop("run", shapes, "-p", "finetune", *chosen)
    assert run["status"] == "registered"
    assert "exploding_gradients" in laptop.call("show", run["id"]).stdout
    history = json.loads(outputs(laptop, run)["history.json"])
    assert history["validation"]["accuracy"] >= history["head"]["accuracy"]
    assert any("tfevents" in key for key in laptop.services.bucket.keys(RunKeys(run["id"]).tensorboard))


def kill_second_host(laptop, run_id):
    """Once the run has a checkpoint. The host is found among this stack's own processes."""
    eventually(
        lambda: any(key.endswith(".npz") for key in laptop.services.bucket.keys(RunKeys(run_id).checkpoints)),
        900,
    )
    (host,) = [
        process
        for process in psutil.Process(laptop("up")["pid"]).children(recursive=True)
        if "train.py" in process.cmdline() and "algo-2" in Path(process.cwd()).parts
    ]
    host.kill()


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("spot", [True, False])
def test_losing_one_of_two_hosts_resumes_a_spot_job_and_fails_any_other(laptop, shapes, spot):
    chosen = settings(
        "training.mode=finetune",
        "training.instances=2",
        "training.epochs=4",
        "training.unfreeze_blocks=1",
        f"training.spot={str(spot).lower()}",
    )
    started = laptop("run", shapes, "-p", f"two-hosts-{int(spot)}", "--no-wait", *chosen)
    kill_second_host(laptop, started["id"])
    run = laptop.ended(started["id"])
    if not spot:
        assert (run.status, run.step("train").status) == ("failed", "failed")
        return
    assert run.status == "registered", run.reasons
    files = outputs(laptop, started)
    logs = [files[name].decode() for name in ("training.log", "hosts/algo-2/training.log")]
    assert all("Resuming epoch" in log for log in logs)
    assert len({re.search(r"has weights (\w+)", log)[1] for log in logs}) == 1


@pytest.mark.long
@pytest.mark.parametrize(
    "chosen", [(), (*example("custom_loop"), "gate.min_accuracy=0.5")], ids=["head", "script"]
)
def test_the_head_and_the_custom_loop_train_on_two_hosts(laptop, shapes, chosen):
    run = laptop("run", shapes, "-p", f"pair-{len(chosen)}", *settings(*chosen, "training.instances=2"))
    assert run["status"] == "registered"
    assert {"SUCCESS", "hosts/algo-2/SUCCESS"} <= outputs(laptop, run).keys()
