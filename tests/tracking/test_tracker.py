"""What a training job sends, and what it leaves for the Track job."""

import math
import os
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from training.tracking import journal
from training.tracking.tracker import track

LIVE = {"live_after_seconds": 0}


def entries(world):
    return list(journal.read(world.output / "tracking" / "journal.jsonl"))


def test_a_short_job_keeps_a_journal_and_never_imports_mlflow(world):
    script = (
        "import sys, pathlib, training.tracking.tracker\n"
        "with training.tracking.tracker.track(pathlib.Path(sys.argv[1]), chief=True) as tracker:\n"
        "    tracker.metrics({'loss': 0.5}, 1)\n"
        "assert not {'mlflow', 'boto3'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, world.plan()], cwd=Path(__file__).parents[2], check=True)
    world.runs().main.log_entries(entries(world))
    assert world.history("loss") == [(1, 0.5)]
    assert 0 < world.logged.data.metrics["system/system_memory_usage_percentage"] < 100


def test_a_long_job_logs_by_itself_and_the_journal_then_adds_nothing(world):
    with track(world.plan(**LIVE), chief=True) as tracker:
        tracker.params({"l2": 0.1})
        for epoch in (1, 2):
            tracker.metrics({"validation:loss": np.float32(1 / epoch)}, epoch)
    assert world.logged.info.status == "RUNNING", "its evaluation is yet to come"
    assert world.logged.data.params["l2"] == "0.1"
    assert world.history("validation:loss") == [(1, 1), (2, 0.5)]
    world.runs().main.log_entries(entries(world))
    assert world.history("validation:loss") == [(1, 1), (2, 0.5)]


@pytest.mark.parametrize(("chief", "enabled"), [(False, True), (True, False)])
def test_other_hosts_and_untracked_runs_leave_nothing(world, chief, enabled):
    with track(world.plan(enabled=enabled, **LIVE), chief=chief) as tracker:
        tracker.metrics({"loss": 1}, 1)
    assert (world.link, list(world.output.iterdir())) == (None, [])


def test_what_is_not_a_number_is_dropped_with_one_warning(world, capsys):
    with track(world.plan(), chief=True) as tracker:
        for epoch in (1, 2):
            tracker.metrics({"phase": "3", "rows": [1, 2], "none": None, "loss": math.nan}, epoch)
    first = entries(world)[0].metrics
    assert list(first) == ["loss"]
    assert math.isnan(first["loss"])
    assert capsys.readouterr().err.count("not a number") == 3


def test_a_crash_is_raised_and_ends_the_mlflow_run(world):
    with pytest.raises(ZeroDivisionError), track(world.plan(**LIVE), chief=True):
        raise ZeroDivisionError
    assert world.logged.info.status == "FAILED"


def test_a_resumed_job_goes_on_in_the_same_run_with_the_epochs_that_were_never_sent(world):
    checkpoints = world.folder / "checkpoints"
    with track(world.plan(), chief=True, checkpoints=checkpoints) as tracker:
        tracker.metrics({"loss": 3}, 1)
    first = world.runs().main.link
    with (checkpoints / "tracking" / "journal.jsonl").open("a") as file:
        file.write('{"format": 1, "milli')
    shutil.rmtree(world.output / "tracking")
    with track(world.plan(**LIVE), chief=True, checkpoints=checkpoints) as tracker:
        tracker.metrics({"loss": 2}, 2)
    assert world.link == first
    assert world.history("loss") == [(1, 3), (2, 2)]
    assert [entry.step for entry in entries(world) if "loss" in entry.metrics] == [1, 2]


def test_a_server_that_is_down_costs_a_warning(world, capsys):
    os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        plan = world.plan(uri=f"http://127.0.0.1:{deaf.getsockname()[1]}", **LIVE)
        with track(plan, chief=True) as tracker:
            tracker.metrics({"loss": 1}, 1)
    assert "Warning: MLflow: Training goes on" in capsys.readouterr().err
    assert entries(world)[0].metrics == {"loss": 1}


def test_a_trial_is_a_child_that_closes_itself(world):
    with track(world.plan(trials=3, **LIVE), chief=True) as tracker:
        tracker.metrics({"loss": 1}, 1)
    children = f"tags.mlflow.parentRunId = '{world.link.run_id}'"
    (child,) = world.client.search_runs([world.link.experiment_id], children)
    assert (child.info.run_name, child.info.status, child.data.metrics["loss"]) == ("job-1", "FINISHED", 1)
    assert "loss" not in world.logged.data.metrics


@pytest.mark.parametrize(
    ("wanted", "kept"),
    [("none", {}), ("best", {"best.tar": b"3"}), ("all", {"epoch-2.tar": b"2", "epoch-4.tar": b"4"})],
)
def test_settings_pick_the_checkpoints(world, wanted, kept):
    (saved := world.folder / "saved").mkdir()
    with track(world.plan(checkpoints=wanted, checkpoint_every=2, **LIVE), chief=True) as tracker:
        for epoch in (1, 2, 3, 4):
            (saved / "weights").write_text(str(epoch))
            tracker.checkpoint(saved, epoch, best=epoch in (1, 3))
    assert world.artifacts("checkpoints") == [f"checkpoints/{name}" for name in kept]
    for name, weights in kept.items():
        with tarfile.open(
            world.client.download_artifacts(world.link.run_id, f"checkpoints/{name}")
        ) as archive:
            assert archive.extractfile("saved/weights").read() == weights
    assert not list(world.output.rglob("*.tar")), "what was sent does not also fill the job's output"
