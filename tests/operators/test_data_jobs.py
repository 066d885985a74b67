"""Process and Split each have a job, and each answers for its own work."""

import sys


def jobs(run):
    return [step.name for step in run.steps for _ in step.jobs]


def test_a_retrain_with_new_images_waits_for_the_hosts_that_its_estimate_counts(operator):
    run = operator.run(photos=6)
    assert (run.status, jobs(run)) == ("registered", ["process", "split", "train", "evaluate"])
    assert (run.estimate.hosts, run.estimate.new_images) == (4, 2)


def test_with_every_image_cached_process_has_no_job(operator):
    run = operator.run(split={"seed": 1})
    assert run.step("process").cached
    assert (jobs(run), run.estimate.hosts, run.estimate.new_images) == (["split", "train", "evaluate"], 3, 0)


def test_what_split_refuses_fails_split_and_a_retry_goes_on(operator, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("training.jobs.split.write_dataset", lambda *_: sys.exit("The disk is full."))
        run = operator.run(photos=6)
    assert (run.step("process").status, run.step("split").status) == ("done", "failed")
    assert "The disk is full." in run.reasons[0]
    run = operator.retry(run)
    assert (run.status, run.step("process").cached) == ("registered", True)
