import csv
import re
import signal
import time

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from nestling.serving.card import Card
from nestling.serving.classifier import Classifier
from nestling.serving.images import Preprocessing
from tests.e2e.laptop import eventually
from tests.train_job.tiny import TinyJob, hosts
from training.data.channels import ImageReader
from training.export.held_out import HeldOutAnswers
from training.finetune.views import augment
from training.tasks.task import SplitScores


def assert_same_training(job, other):
    for mine, theirs in zip(job.checkpoint.weights, other.checkpoint.weights, strict=True):
        assert mine == pytest.approx(theirs, abs=2e-3)
    for mine, theirs in zip(job.history.epochs, other.history.epochs, strict=True):
        assert mine.train.loss == pytest.approx(theirs.train.loss, abs=2e-3)
    assert job.history.validation.accuracy == pytest.approx(other.history.validation.accuracy, abs=0.02)


def pause_mid_epoch(job, process):
    def paused():
        assert process.poll() is None, process.stdout.read()
        if not job.checkpoint:
            return None
        process.send_signal(signal.SIGSTOP)
        progress = job.checkpoint.progress
        if progress.losses and 0 < progress.tally.steps < 5:
            return progress
        process.send_signal(signal.SIGCONT)
        return None

    while not (progress := paused()):
        time.sleep(0.01)
    return progress


def test_fine_tuning_learns_what_the_frozen_backbone_cannot_see(healthy, channels):
    history, classifier = healthy.history, Classifier.load(healthy.model)
    assert history.validation.accuracy > history.head.accuracy + 0.15
    images = ImageReader(channels / "dataset", channels / "pixels", "validation")
    answers = classifier.predict(images.pixels(row, Preprocessing()) for row in range(len(images)))
    assert np.mean(answers.labels == images.labels) == history.validation.accuracy
    assert answers.unknown.mean() <= 0.02
    assert HeldOutAnswers.read(healthy.model).probabilities == pytest.approx(
        answers.balanced_probabilities, abs=1e-4
    )
    card = classifier.card
    assert (card.backbone_key, card.calibration.temperature) == (None, history.temperature)
    assert card.calibration.unknown_threshold is not None
    assert card.lineage["finetune"]["kept_epoch"] == history.kept_epoch > 0


def test_a_healthy_run_trips_no_rule_and_says_where_its_time_went(healthy):
    diagnostics = healthy.diagnostics
    assert diagnostics.findings == []
    assert min(diagnostics.time.input, diagnostics.time.compute, diagnostics.time.validation) > 0
    assert re.search("(Input|Compute) is the limit", diagnostics.report)
    with (healthy.tensorboard / "resources.csv").open() as file:
        memory = [float(row["memory_mb"]) for row in csv.DictReader(file)]
    assert max(memory) == diagnostics.resources["memory_mb"].peak > 0


def test_tensorboard_gets_histograms_of_only_the_thawed_parts_and_a_profile(healthy):
    events = (e for path in healthy.tensorboard.glob("events.*") for e in EventFileLoader(str(path)).Load())
    tags = {value.tag for event in events for value in event.summary.value}
    parts = ("block2", "block3", "head")
    assert {tag for tag in tags if tag.startswith(("weights", "gradients"))} == {
        f"{kind}/{part}" for kind in ("weights", "gradients") for part in parts
    }
    assert "validation/loss" in tags
    # On processors where TensorFlow uses oneDNN, the operation's name has a prefix.
    assert any(name.endswith("Conv2DBackpropFilter") for name in healthy.diagnostics.operations)
    assert b"Iterator::" in next(healthy.tensorboard.rglob("*.xplane.pb")).read_bytes()
    assert "steps.py" in (healthy.tensorboard / "python.txt").read_text()


def test_training_that_does_harm_ends_early_and_leaves_the_head(channels, tmp_path, monkeypatch):
    job = TinyJob(channels, tmp_path, epochs=50, patience=1, diagnostics={"nan": "warn"})
    job.run(monkeypatch, "--learning_rate", "1e30")
    assert (job.history.kept_epoch, job.history.validation) == (0, job.history.head)
    assert job.rules[-2:] == ["nan", "head_kept"]
    assert Card.read(job.model).backbone_key == "k"


def test_a_lower_loss_does_not_excuse_a_lower_accuracy():
    head = SplitScores(loss=0.5, accuracy=0.9, balanced_accuracy=0.8)
    assert SplitScores(loss=0.4, accuracy=0.9, balanced_accuracy=0.8).beats(head)
    assert not SplitScores(loss=0.4, accuracy=0.89, balanced_accuracy=0.9).beats(head)
    assert not SplitScores(loss=0.4, accuracy=0.95, balanced_accuracy=0.79).beats(head)
    assert not SplitScores(loss=0.6, accuracy=0.95, balanced_accuracy=0.9).beats(head)


@pytest.mark.parametrize("kind", ["flip", "turn", "crop", "colour"])
def test_each_augmentation_varies_with_the_draw_alone(kind):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 30, 3), np.uint8))

    def drawn(seed):
        return augment(image, [kind], Preprocessing(16), np.random.default_rng(seed)).tobytes()

    assert drawn(0) == drawn(0)
    assert len(set(map(drawn, range(8)))) > 1


@pytest.mark.parametrize("sent", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.long)])
def test_a_job_killed_mid_epoch_goes_on_as_if_it_had_not_been(healthy, channels, tmp_path, monkeypatch, sent):
    job = TinyJob(channels, tmp_path, checkpoint_seconds=0)
    with job.started() as process:
        pause_mid_epoch(job, process)
        process.send_signal(sent)
        process.send_signal(signal.SIGCONT)
        assert process.wait() == -sent
    progress = job.checkpoint.progress
    job.run(monkeypatch)
    log = (job.output / "training.log").read_text()
    assert f"Resuming epoch {len(progress.losses) + 1} after step {progress.tally.steps}" in log
    assert "epoch=1 " not in log
    assert_same_training(job, healthy)


def test_two_hosts_end_with_the_same_weights_as_each_other_and_as_one(healthy, channels, tmp_path):
    chief, other = hosts(channels, tmp_path)
    with chief.started() as first, other.started() as second:
        logs = [process.communicate()[0] for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), logs
    assert len({re.search(r"has weights (\w+)", log)[1] for log in logs}) == 1
    assert chief.history.head.loss == pytest.approx(healthy.history.head.loss, abs=1e-4)
    assert_same_training(chief, healthy)
    assert not other.model.exists()
    assert (other.output / "hosts/algo-2/training.log").exists()


@pytest.mark.long
def test_a_host_fails_by_itself_when_the_other_dies(channels, tmp_path):
    chief, other = hosts(channels, tmp_path, epochs=10_000, patience=10_000)
    with chief.started() as first, other.started() as second:
        eventually(lambda: chief.checkpoint)
        second.kill()
        log = first.communicate()[0]
    assert first.returncode != 0
    assert "Another host" in (chief.output / "FAILURE").read_text(), log
