"""When the Track job is started, on moto."""

import pytest

from nestling.core.runs.steps import JobRef
from nestling.pipeline.train import control, records, tracking
from tests.pipeline.conftest import services as services
from tests.pipeline.uploads import act, executions, planned, upload

REFUSED = {"Error": "SageMaker.AmazonSageMakerException", "Cause": "No such instance type."}


@pytest.fixture(autouse=True)
def server(services):
    services.projects.change_settings("birds", {"tracking": {"uri": "sqlite:////mlflow.db"}})


def failed(services):
    run = planned(services)
    records.fail(services, run, "Something broke.")
    return services.runs.get(run.id)


def test_a_track_job_that_fails_costs_only_a_warning(services):
    run = failed(services)
    assert act(run, "track")["next"] == "Track"
    assert act(run, "track", caught=REFUSED)["next"] == "Done"
    after = services.runs.get(run.id)
    assert (after.status, after.reasons, after.finished) == (run.status, run.reasons, run.finished)
    assert "No such instance type" in after.warnings[-1]
    assert not after.tracking.is_due(after.finished)


@pytest.mark.parametrize("change", [{"enabled": False}, {"uri": ""}])
def test_without_tracking_no_job_starts(services, change):
    services.projects.change_settings("birds", {"tracking": change})
    assert act(failed(services), "track")["next"] == "Done"


def test_a_run_that_plan_refused_starts_no_job(services):
    run = upload(services, {"only.jpg": "jay"})
    assert act(run, "plan")["next"] == "Failed"
    assert act(run, "track")["next"] == "Done"


@pytest.mark.parametrize(("change", "following"), [({}, "Done"), ({"experiment": "other"}, "Track")])
def test_a_reused_result_is_logged_again_only_to_somewhere_else(services, change, following):
    earlier = failed(services)
    services.projects.change_settings("birds", {"tracking": change})
    run = planned(services, name="again.csv")
    run.reused = earlier.id
    records.finish(services, run, "declined", "declined", "")
    assert act(run, "track")["next"] == following


def test_a_retry_takes_the_run_from_its_tracking_and_is_tracked_again(services):
    run = failed(services)
    first = act(run, "track")["request"]["ProcessingJobName"]
    retried = control.retry(services, run.id)
    assert act(run, "track", caught=REFUSED)["next"] == "Done"
    assert services.runs.get(run.id).warnings == []
    records.fail(services, retried, "It broke again.")
    second = act(retried, "track")["request"]["ProcessingJobName"]
    assert second != first
    act(retried, "track", caught=REFUSED)
    assert act(retried, "track", caught=REFUSED)["next"] == "Done"


@pytest.mark.parametrize("trained", [False, True])
def test_the_sweep_tracks_a_cancelled_run_that_may_have_opened_an_mlflow_run(services, trained):
    run = planned(services)
    if trained:
        services.runs.update(run.id, lambda r: r.step("train").jobs.append(JobRef(kind="training", name="j")))
    assert tracking.resume(services, control.cancel(services, run.id)) == trained
    after = services.runs.get(run.id)
    assert not tracking.resume(services, after), "one execution is enough"
    assert len(executions(services, "train")) == 1 + trained
    assert control.execution_name(after) in executions(services, "train")
    assert after.status == "cancelled"
