"""Repeated and lost events, and a machine that dies. The long form kills the stack at every step."""

import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from nestling.core.history import RELEASE_STEPS
from nestling.core.runs.run import STEPS
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.single_label.metrics import MulticlassEvaluation
from nestling.pipeline.train import control
from tests.e2e.laptop import FAST, eventually
from tests.e2e.releasing import settled
from tests.pipeline.conftest import sample

AUTOMATIC = {"approval": "automatic", "model": {"backbone": "resnet18"}, "tracking": {"enabled": False}}


@pytest.fixture(scope="module")
def rows(laptop, shapes):
    return laptop.put_images(shapes, "faults")


@contextmanager
def events_lost(laptop):
    events = laptop.clients["events"]
    rules = [rule["Name"] for rule in events.list_rules()["Rules"] if rule["Name"].startswith("nestling-")]
    for rule in rules:
        events.disable_rule(Name=rule)
    try:
        yield
    finally:
        for rule in rules:
            events.enable_rule(Name=rule)


def invoke(laptop, function, event, **options):
    return laptop.clients["lambda"].invoke(
        FunctionName=f"nestling-{function}", Payload=json.dumps(event), **options
    )


def test_repeated_events_give_one_run_and_a_late_older_manifest_displaces_nothing(laptop, rows):
    laptop.services.projects.change_settings("twice", AUTOMATIC)
    with events_lost(laptop):
        older = laptop.put_manifest("twice", rows[1:], "older.manifest")
        stamp = laptop.services.bucket.head("manifests/twice/older.manifest")["LastModified"].timestamp()
        eventually(lambda: time.time() > stamp + 1)  # S3's times are whole seconds.
        newer = laptop.put_manifest("twice", rows, "newer.manifest")

        event = sample("on_manifest")
        head = laptop.services.bucket.head(key := "manifests/twice/newer.manifest")
        event["detail"]["object"] = {"key": key, "version-id": head["VersionId"]}
        events = [event | {"id": str(number % 7)} for number in random.Random(0).sample(range(100), 100)]
        with ThreadPoolExecutor(8) as pool:
            answers = pool.map(lambda each: json.load(invoke(laptop, "on-manifest", each)["Payload"]), events)
        assert {answer["run"] for answer in answers} == {newer}
        assert laptop.ended(newer).version == 1
        invoke(laptop, "on-manifest", event)
        assert [run["id"] for run in laptop("runs", "--project", "twice")] == [newer]

        swept = laptop.sweep()
    assert [run for run in swept["started"] if run.startswith("twice")] == [older]
    assert "twice" in swept["releasing"]
    late = laptop.ended(older)
    assert (
        laptop.services.bucket.read(RunKeys(older).evaluation, MulticlassEvaluation).comparison.version == 1
    )
    assert late.step("process").cached
    assert "has a newer manifest" in late.warnings[-1]
    assert settled(laptop, "twice").live.version == 1
    assert [version["approval"] for version in laptop("versions", "--project", "twice")] == [
        "approved",
        "pending",
    ]
    laptop("destroy", "--project", "twice", "--yes")


def test_an_event_that_cannot_be_handled_goes_to_the_dead_letter_queue(laptop):
    invoke(laptop, "on-decision", {"detail": "nonsense"}, InvocationType="Event")
    outputs = laptop.clients["cloudformation"].describe_stacks(StackName="nestling")["Stacks"][0]["Outputs"]
    queue = next(output["OutputValue"] for output in outputs if output["OutputKey"] == "DeadLetterQueue")
    (message,) = eventually(lambda: laptop.clients["sqs"].receive_message(QueueUrl=queue).get("Messages"), 60)
    assert json.loads(message["Body"])["requestPayload"] == {"detail": "nonsense"}


def step_of(laptop, project, run_id, name):
    if name in STEPS:
        run = laptop.services.runs.find(run_id)
        return run and run.step(name)
    releases = laptop.services.projects.history(project).releases
    return releases and releases[0].step(name)


def kill_at(laptop, pid, project, run_id, name):
    """kill -9 the stack once the step has begun, and return the step's status at that moment."""
    daemon = psutil.Process(pid)
    step = eventually(
        lambda: (found := step_of(laptop, project, run_id, name)) and found.status != "pending" and found,
        pause=0.005,
    )
    family = daemon.children(recursive=True)
    os.kill(daemon.pid, signal.SIGKILL)
    _, alive = psutil.wait_procs(family, timeout=30)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    return step.status


@pytest.mark.parametrize(
    "names",
    [
        ("train", "deploy"),
        *(pytest.param((name,), marks=pytest.mark.long) for name in STEPS + RELEASE_STEPS),
    ],
    ids="-and-".join,
)
def test_a_killed_stack_goes_on_to_exactly_one_live_version(laptop, shapes, rows, names):
    project = f"kill-{'-'.join(names)}"
    laptop.services.projects.change_settings(project, AUTOMATIC)
    force = {"nestling-force": str(names[0] in ("prepare", "process")).lower()}
    pid = laptop("up")["pid"]
    run = laptop.put_manifest(project, rows, Metadata=force)
    for name in names:
        print(f"\nkilled while {name} was {kill_at(laptop, pid, project, run, name)}")
        pid = laptop("up")["pid"]
    assert laptop.ended(run).status == "registered"
    assert [release.status for release in settled(laptop, project).releases] == ["live"]
    assert [(v["version"], v["live"]) for v in laptop("versions", "--project", project)] == [(1, True)]
    assert (
        laptop("predict", shapes / "circle" / "0.png", "--project", project)["predictions"][0]["label"]
        == "circle"
    )
    laptop("destroy", "--project", project, "--yes")


def test_cancel_stops_the_job_and_retry_goes_on_from_finished_work(laptop, shapes):
    run = laptop("run", shapes, "--project", "halted", *FAST, "--no-wait")["id"]
    jobs = laptop.services.jobs
    job = eventually(
        lambda: (j := laptop.services.runs.get(run).step("train").jobs) and jobs.state(j[0]) and j[0]
    )
    assert control.cancel(laptop.services, run).status == "cancelled"
    assert eventually(lambda: jobs.state(job).description["TrainingJobStatus"] == "Stopped", 60)
    assert laptop("cancel", run)["status"] == "cancelled"
    retried = laptop("retry", run)
    attempts = {step["name"]: len(step["jobs"]) for step in retried["steps"]}
    assert (retried["version"], attempts["split"], attempts["train"]) == (1, 1, 2)


@pytest.mark.long
def test_a_home_that_lost_everything_but_its_data_opens_whole(laptop, shapes, live):
    laptop.sweep()
    laptop.idle()
    before = laptop("runs"), laptop("versions", "--project", "shapes")
    laptop("down")
    (laptop.home / "snapshot.json").unlink()
    laptop("up")
    del laptop.services  # The stack's table and roles have new names.
    assert (laptop("runs"), laptop("versions", "--project", "shapes")) == before
    assert laptop("predict", shapes / "circle" / "0.png", "--project", "shapes")["version"] == 1


@pytest.mark.long
@pytest.mark.timeout(2400)
def test_twenty_manifests_at_once_all_finish_with_the_newest_live(laptop, rows):
    laptop.services.projects.change_settings("twenty", AUTOMATIC)
    with ThreadPoolExecutor(20) as pool:
        ids = list(
            pool.map(
                lambda n: laptop.put_manifest("twenty", rows[:n] + rows[n + 1 :], f"{n}.manifest"), range(20)
            )
        )
    runs = sorted(map(laptop.ended, ids), key=lambda run: run.order)
    assert sorted(run.version for run in runs) == list(range(1, 21))
    assert settled(laptop, "twenty").live.version == runs[-1].version
    splits = [laptop.splits(run) for run in ids]
    assert all(len({found[uri] for found in splits if uri in found}) == 1 for uri, _ in rows)
    laptop("destroy", "--project", "twenty", "--yes")
