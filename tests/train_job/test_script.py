"""A user's script under the job's supervision, and the settings that name it."""

import io
import json
import tarfile

import pytest

from nestling.core.errors import InputError
from nestling.core.settings import check_layer, parse_assignments, resolve
from nestling.pipeline.train import scripts
from nestling.serving.card import Card
from tests.train_job.tiny import TinyJob
from training.export.held_out import HeldOutAnswers

# It uses nothing of nestling's. Stripes that run across leave little change along a row.
BY_CONTRACT = '''
import json, os, sys, onnx
from pathlib import Path

classes = json.loads(Path(os.environ["SM_CHANNEL_DATASET"], "dataset.json").read_text())["classes"]
graph = """
<ir_version: 7, opset_import: ["": 12]>
stripes (float[batch, 3, 16, 16] image) => (float[batch, 2] logits) {
    rows = ReduceMean<axes = [3]>(image)
    columns = ReduceMean<axes = [2]>(image)
    across = ReduceSumSquare<axes = [1, 2, 3]>(rows)
    down = ReduceSumSquare<axes = [1, 2, 3]>(columns)
    both = Concat<axis = 1>(down, across)
    logits = Flatten(both)
}"""
card = {"format": 1, "classes": classes[::-1], "preprocessing": {"size": 16}}
print("epoch=1 train:loss=0.5", os.environ["SM_USER_ENTRY_POINT"], sys.argv[1:])
CHANGE
onnx.save(onnx.parser.parse_model(graph), Path(os.environ["SM_MODEL_DIR"], "model.onnx"))
Path(os.environ["SM_MODEL_DIR"], "model.json").write_text(json.dumps(card))
'''


def script_job(channels, folder, change=""):
    (folder / "source").mkdir()
    (folder / "source/own.py").write_text(BY_CONTRACT.replace("CHANGE", change))
    return TinyJob(channels, folder, entry_point="own.py", source_dir="s3://b/own.tar.gz")


def test_the_contract_alone_is_enough(channels, tmp_path, monkeypatch):
    job = script_job(channels, tmp_path).run(monkeypatch, "--depth", "3")
    log = (job.output / "training.log").read_text().splitlines()
    assert log[0] == "epoch=1 train:loss=0.5 own.py ['--depth', '3']"
    assert log[-1].endswith("validation:accuracy=1 validation:balanced_accuracy=1")
    assert Card.read(job.model).lineage["run"] == "r1"
    held = HeldOutAnswers.read(job.model)  # The validation split's, in the card's reversed order.
    assert (held.rows[0] > 0, held.probabilities.argmax(axis=1)[:4].tolist()) == (True, [1, 0, 1, 0])
    assert {"loss.png", "summary.txt", "SUCCESS"} <= {path.name for path in job.output.iterdir()}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("1 / 0", "(?s)own.py ended with status 1:.*ZeroDivisionError"),
        ("os.kill(os.getpid(), 9)", "signal 9 .* too little memory"),
        ("Path(os.environ['SM_OUTPUT_DIR'], 'failure').write_text('Mine'); sys.exit(3)", "^Mine$"),
        ("sys.exit()", "no model.onnx in SM_MODEL_DIR"),
        ("card['classes'] = ['a', 'b']", "not those of dataset.json"),
        ("card['preprocessing']['size'] = 20", r"must take float32 of shape \(batch, 3, 20, 20\)"),
        (
            "print('epoch=2 train:loss=nan'); import signal; signal.pause()",
            "rule nan stopped training in epoch 2",
        ),
    ],
)
def test_a_script_that_goes_wrong_fails_the_job_with_the_reason(
    channels, tmp_path, monkeypatch, change, reason
):
    job = script_job(channels, tmp_path, change)
    with pytest.raises(SystemExit, match=reason) as stop:
        job.run(monkeypatch)
    assert (tmp_path / "output/failure").read_text() == str(stop.value)


def test_packing_leaves_hidden_files_behind_and_depends_only_on_content(tmp_path):
    for name in ("train.py", "lib/net.py", ".env", ".git/config", "lib/__pycache__/net.pyc"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    packed = scripts.pack(tmp_path)
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        assert archive.getnames() == ["lib/net.py", "train.py"]
    (tmp_path / "train.py").touch()
    assert scripts.pack(tmp_path) == packed
    with (tmp_path / "data.bin").open("wb") as file:
        file.truncate(scripts.MAX_BYTES)
    with pytest.raises(InputError, match="more than 50 MiB"):
        scripts.pack(tmp_path)


@pytest.mark.parametrize(
    ("assignment", "remedy"),
    [
        ("input_mode=Pipe", "FastFile"),
        ("distribution=mpi", "training.instances"),
        ("hyperparameters.sagemaker_mpi_enabled=true", "MultiWorkerMirroredStrategy"),
        ("hyperparameters.sagemaker_program=x.py", "SageMaker's own"),
        (f"hyperparameters.note={json.dumps('x' * 2500)}", "longer than 2,500"),
        ("entry_point=../train.py", "inside training.source_dir"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_not_supported_is_refused_at_once_with_the_remedy(assignment, remedy):
    with pytest.raises(InputError, match=remedy):
        check_layer(parse_assignments([f"training.{assignment}"]), "--set")


@pytest.mark.parametrize(
    ("assignment", "remedy"),
    [
        ("entry_point=train.py", "needs source_dir"),
        ("hyperparameters.epochs=3", "training.epochs"),
        ("debugger.rules.Overfit={}", "need image"),
    ],
)
def test_settings_that_need_others_say_so(assignment, remedy):
    with pytest.raises(InputError, match=remedy):
        resolve(parse_assignments([f"training.{assignment}"]))
