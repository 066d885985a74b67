"""Process and Split share a job on one host, and each step still answers for its own work."""

import sys

from nestling.core.storage.layout import RunKeys
from tests.simulation.programs import CLASSES


def jobs(run):
    return {job.name for step in run.steps for job in step.jobs}


def test_a_retrain_with_new_images_waits_for_three_hosts(operator):
    run = operator.run(photos=6)
    process, split = run.step("process"), run.step("split")
    assert (run.status, process.status, split.status) == ("registered", "done", "done")
    assert process.jobs == split.jobs
    assert process.started <= split.started
    assert (len(jobs(run)), run.estimate.hosts, run.estimate.new_images) == (3, 3, 2)


def test_with_every_image_cached_split_has_a_job_of_its_own(operator):
    run = operator.run(split={"seed": 1})
    assert run.step("process").cached
    assert (len(run.step("split").jobs), len(jobs(run)), run.estimate.new_images) == (1, 3, 0)


def test_what_split_refuses_fails_split_and_a_retry_goes_on(operator, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("training.jobs.split.write_details", lambda *_: sys.exit("The disk is full."))
        run = operator.run(photos=6)
    assert (run.step("process").status, run.step("split").status) == ("done", "failed")
    assert "The disk is full." in run.reasons[0]
    run = operator.retry(run)
    assert (run.status, run.step("process").cached) == ("registered", True)


def test_an_earlier_jobs_handover_does_not_pass_for_a_later_ones(operator, monkeypatch):
    monkeypatch.setattr("training.jobs.split.write_details", lambda *_: sys.exit("The disk is full."))
    run = operator.run(classes=CLASSES, force=True)
    assert operator.s3.read(RunKeys(run.id).handover)
    monkeypatch.setattr("training.jobs.process.settle_range", lambda *_: sys.exit("The network is down."))
    run = operator.retry(run)
    assert (run.step("process").status, run.step("split").status) == ("failed", "pending")
