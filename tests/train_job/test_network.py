"""The fine-tuned network's trial, with a hand-made network in the place of a trained one."""

import json
import shutil

import numpy as np
import onnx
import pytest

from nestling.core.errors import NestlingError
from nestling.core.models.backbones import STUDENT
from nestling.core.models.selection import SELECTION_FILE, ModelSelection
from nestling.core.models.students import START_FILE, StudentStart
from nestling.core.settings import merge
from nestling.serving.classifier import Classifier
from nestling.serving.images import Preprocessing, resize
from tests.train_job.tiny import TinyJob, stripes
from training.data.channels import Channels
from training.export.held_out import HeldOutAnswers
from training.export.student import Student
from training.export.teacher import TEACHER_FOLDER
from training.heads.linear import LinearHead
from training.train_job import network

# It compares how much the rows' means vary with how much the columns' do.
_NETWORK = """
<ir_version: 7, opset_import: ["": 12]>
lines (float[batch, 3, 48, 48] image) => (float[batch, 2] embedding) {
    rows = ReduceMean<axes = [1, 3], keepdims = 0>(image)
    columns = ReduceMean<axes = [1, 2], keepdims = 0>(image)
    across = ReduceL2<axes = [1]>(rows)
    down = ReduceL2<axes = [1]>(columns)
    embedding = Concat<axis = 1>(across, down)
}"""
PERFECT, USELESS = np.eye(2), np.ones((2, 2))


@pytest.fixture
def train(channels, tmp_path, monkeypatch):
    """Runs a head's job, in which a trial gives the network with this kernel. Counts the trials."""

    def run(kernel, settings=None, **planned):
        head = LinearHead("embedding", kernel.astype(np.float32), np.zeros(2, np.float32))
        student = Student(onnx.parser.parse_model(_NETWORK), head, Preprocessing(48), {}, "")
        job, trials = TinyJob(channels, tmp_path, mode="head"), []
        monkeypatch.setattr(
            "training.finetune.student.train_student", lambda *_, **given: trials.append(given) or student
        )
        plan = json.loads((file := tmp_path / "plan/plan.json").read_text())
        file.write_text(json.dumps(merge(plan, {"settings": settings or {}}) | planned))
        job.run(monkeypatch)
        job.recipe = ModelSelection.model_validate_json((job.output / SELECTION_FILE).read_bytes())
        job.trials = len(trials)
        return job

    monkeypatch.setattr(network, "download_student", lambda: tmp_path)
    return run


STRICT, LAX = {"gate": {"min_accuracy": 1}}, {"gate": {"min_accuracy": 0}}


def accuracy(job):
    model, chance = Classifier.load(job.model), np.random.default_rng(1)
    images = [resize(stripes(number % 2, chance), model.card.preprocessing) for number in range(40)]
    return (model.predict(images).labels == np.arange(40) % 2).mean()


def test_a_better_network_takes_the_place_of_heads_that_would_miss_the_gate(train, monkeypatch):
    monkeypatch.setattr("training.export.student.STUDENT_BANK_ROWS", 10)
    job = train(PERFECT, STRICT)
    assert 0 < len(np.load(job.model / "reference.npy")) <= 10
    assert job.recipe.kept == "network"
    assert [each.kind for each in job.recipe.network.tried] == ["heads", "network", "ensemble"]
    assert job.history.validation.accuracy == job.recipe.network.tried[1].accuracy
    assert accuracy(job) == 1


@pytest.mark.parametrize(
    ("settings", "planned", "trials"),
    [
        (LAX, {}, 0),
        (LAX | {"model": {"prefer": "accuracy"}}, {}, 1),
        (LAX, {"live_network": {"kept": "network", "why": ""}}, 1),
        (STRICT | {"training": {"hyperparameters": {"l2": 0.1}}}, {}, 0),
    ],
)
def test_where_the_gate_does_not_call_for_a_trial_it_must_be_asked_for(train, settings, planned, trials):
    assert train(PERFECT, settings, **planned).trials == trials


def test_a_trial_that_lost_leaves_the_heads_and_is_not_repeated_on_the_same_data(train):
    first = train(USELESS, STRICT)
    assert (first.recipe.kept, first.trials, first.history.mode) == ("heads", 1, "head")
    assert Classifier.load(first.model).card.backbone_key == "k"
    again = train(PERFECT, STRICT, keep=first.recipe.model_dump())
    assert (again.recipe.kept, again.trials) == ("heads", 0)
    assert "not tried again" in again.recipe.summary
    assert again.recipe.network.tried == first.recipe.network.tried


def test_a_student_is_the_model_and_its_teacher_is_left_beside_it(train, channels, tmp_path, monkeypatch):
    dataset = shutil.copytree(channels / "dataset", tmp_path / "with-start")
    (dataset / START_FILE).write_text(StudentStart().model_dump_json())
    monkeypatch.setattr(network, "channel", {"dataset": dataset, "student": tmp_path}.get)
    job = train(USELESS, {"model": {"prefer": "size"}})
    assert job.recipe.kept == "student"
    assert Classifier.load(job.model).card.lineage["student"]["backbone"] == STUDENT
    assert (job.output / TEACHER_FOLDER / "model.json").is_file()


def test_without_the_weights_the_run_goes_on_and_says_so(train, monkeypatch):
    def refuse():
        raise NestlingError("Could not download it.")

    monkeypatch.setattr(network, "download_student", refuse)
    job = train(PERFECT, STRICT)
    assert (job.recipe.kept, job.trials) == ("heads", 0)
    assert "Could not download it." in job.diagnostics.findings[0].message


def test_an_ensemble_is_one_graph_that_answers_as_it_was_scored(train, monkeypatch):
    monkeypatch.setattr(network, "simplest_model", lambda *_: ("ensemble", ""))
    job = train(PERFECT, STRICT)
    onnx.checker.check_model(job.model / "model.onnx", full_check=True)
    model, images = Classifier.load(job.model), Channels.from_environment().images("validation")
    answers = model.predict(images.pixels(row, model.card.preprocessing) for row in range(len(images)))
    assert np.allclose(
        answers.balanced_probabilities, HeldOutAnswers.read(job.model).probabilities, atol=1e-3
    )
    assert model.card.backbone_key is None
    assert accuracy(job) == 1
