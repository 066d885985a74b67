"""Fine-tuning and a user's script, on tags."""

import json
import shutil

import numpy as np
import pytest

from nestling.core.models.students import START_FILE, StudentStart
from nestling.core.settings import merge
from nestling.core.settings.training import TrainingSettings
from nestling.serving.card import Card
from nestling.serving.classifier import Classifier
from nestling.serving.images import Preprocessing
from tests.backbones.weights import write_random_mobilenet
from tests.train_job.test_script import script_job
from tests.train_job.tiny import TinyJob
from training.data.channels import ImageReader


@pytest.fixture(scope="module")
def tagged(channels, tmp_path_factory):
    """The same channels, with each class as a tag."""
    folder = shutil.copytree(channels, tmp_path_factory.mktemp("tagged") / "channels")
    for path in (folder / "dataset").glob("*.jsonl"):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        path.write_text("".join(json.dumps({"tags": [row.pop("label")]} | row) + "\n" for row in rows))
    summary = folder / "dataset/dataset.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"task": "multi-label"}))
    return folder


@pytest.mark.long
def test_fine_tuning_beats_the_head_and_fits_its_own_thresholds(tagged, tmp_path, monkeypatch):
    job = TinyJob(tagged, tmp_path).run(monkeypatch)
    history, classifier = job.history, Classifier.load(job.model)
    assert history.kept_epoch
    assert history.validation.mean_average_precision > history.head.mean_average_precision
    assert len(classifier.card.calibration.thresholds) == 2
    images = ImageReader(tagged / "dataset", tagged / "pixels", "validation")
    answers = classifier.predict(images.pixels(row, Preprocessing()) for row in range(len(images)))
    assert np.mean(answers.chosen == images.labels) > 0.8


@pytest.mark.long
def test_a_student_learns_tags(tagged, tmp_path, monkeypatch):
    (tagged / "dataset" / START_FILE).write_text(StudentStart().model_dump_json())
    choices = {"augment": TrainingSettings().augment, "learning_rate": 1e-4}
    job = TinyJob(tagged, tmp_path, mode="head", epochs=1, unfreeze_blocks=1, **choices)
    job.variables["SM_CHANNEL_STUDENT"] = str(write_random_mobilenet(tmp_path / "weights").parent)
    plan = json.loads((file := tmp_path / "plan/plan.json").read_text())
    file.write_text(json.dumps(merge(plan, {"settings": {"model": {"prefer": "size"}}})))
    card = Card.read(job.run(monkeypatch).model)
    assert job.history.validation.mean_average_precision > 0.9
    assert len(card.calibration.thresholds) == 2
    assert "turn" not in card.lineage["student"]["augment"]  # It makes stripes across into stripes down.


def test_a_scripts_model_is_given_thresholds_in_its_own_order(tagged, tmp_path, monkeypatch):
    # Its logits lean towards stripes that run down, so even odds would be the wrong cut for both.
    change = """card["task"] = "multi-label"
graph = graph.replace("logits = Flatten(both)", '''flat = Flatten(both)
    order = Constant<value = float[2, 2] {0.1, -0.1, -0.1, 0.1}>()
    shift = Constant<value = float[2] {3, -3}>()
    logits = Gemm(flat, order, shift)''')"""
    job = script_job(tagged, tmp_path, change).run(monkeypatch)
    down, across = Card.read(job.model).calibration.thresholds
    assert across < 0.5 < down
    assert job.history.validation.mean_average_precision == 1


def test_a_script_must_say_that_its_model_gives_tags(tagged, tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match='must have "task": "multi-label"'):
        script_job(tagged, tmp_path).run(monkeypatch)
