import os

import pytest

from nestling.core.settings.training import DiagnosticsSettings
from tests.e2e.laptop import eventually
from tests.train_job.tiny import TinyJob, write_channels
from training.diagnostics.history import parse_epoch
from training.diagnostics.monitor import TrainingMonitor
from training.diagnostics.resources import sampling

RULES = ("nan", "loss_not_decreasing", "overfitting", "vanishing_gradients", "exploding_gradients")


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """A few images whose labels mean nothing."""
    return write_channels(tmp_path_factory.mktemp("noise"), {"train": 12, "validation": 16}, truthful=False)


@pytest.mark.parametrize(
    ("rule", "gain", "training"),
    [
        ("nan", 1, {"learning_rate": 1e30}),
        ("loss_not_decreasing", 1, {"learning_rate": 1e-12}),
        ("overfitting", 1, {"learning_rate": 0.05}),
        ("vanishing_gradients", 1e-12, {}),
        ("exploding_gradients", 1e9, {}),
    ],
)
def test_each_rule_stops_a_run_built_to_trip_it(noise, tmp_path, monkeypatch, rule, gain, training):
    actions = dict.fromkeys(RULES, "off") | {rule: "stop", "histograms": False}
    plain = {"epochs": 40, "patience": 40, "augment": [], "dropout": 0, "diagnostics": actions}
    job = TinyJob(noise, tmp_path, **plain, **training)
    with pytest.raises(SystemExit, match=f"The rule {rule} stopped training"):
        job.run(monkeypatch, "--l2", "1", gain=gain)
    assert job.rules == [rule]
    assert rule in (tmp_path / "output/failure").read_text()
    assert not job.model.exists()


def test_fine_tuning_ends_when_its_patience_does(noise, tmp_path, monkeypatch):
    job = TinyJob(noise, tmp_path, epochs=40, patience=2, diagnostics={"histograms": False}).run(monkeypatch)
    losses = job.checkpoint.progress.losses
    assert len(job.history.epochs) == len(losses) < 40
    assert losses[-3] == min(losses)
    assert job.history.validation.loss <= job.history.head.loss


@pytest.mark.parametrize(
    ("train", "validation", "found"),
    [
        ([1, 0.5, 0.3, 0.3, 0.31, 0.3, 0.3], [1, 0.6, 0.5, 0.52, 0.5, 0.53, 0.52], []),
        ([0.01] * 6, [0.01, 0.02, 0.03, 0.03, 0.04, 0.04], []),
        ([1, 0.8, 0.6, 0.5, 0.4], [1, 0.7, 1.5, 0.72, 0.9], []),
        ([1, 1, 1.1, 1, 1, 1], [1] * 6, ["loss_not_decreasing"]),
        ([1, 0.5, 0.3, 0.2, 0.1, 0.05], [1, 0.6, 0.7, 0.8, 0.9, 1], ["overfitting"]),
        ([1, "nan", "inf"], [1, 1, 1], ["nan"]),
    ],
)
def test_convergence_and_noise_pass_and_a_fault_is_warned_of_once(train, validation, found):
    monitor = TrainingMonitor(DiagnosticsSettings(nan="warn"))
    for number, (first, second) in enumerate(zip(train, validation, strict=True), start=1):
        monitor.check(parse_epoch(f"epoch={number} train:loss={first} validation:loss={second}"))
    assert [finding.rule for finding in monitor.diagnostics.findings] == found


@pytest.mark.parametrize(
    "line", ["", "epoch=1", "train:loss=1", "epoch=1.5 train:loss=1", "epoch=1 train:loss=x"]
)
def test_other_lines_are_not_epochs(line):
    assert parse_epoch(line) is None


def test_gpus_are_sampled_through_nvidia_smi(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '80, 1000'; echo '40, 500'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    usage = {}
    with sampling(tmp_path / "resources.csv", usage):
        eventually(lambda: "gpu_memory_mb" in usage)
    assert (usage["gpu_percent"].mean, usage["gpu_memory_mb"].peak) == (60, 1500)
