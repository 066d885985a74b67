"""The order of a run's steps, and what each leaves in the log."""

import io
import json

import pytest

from functions.runtime import logger
from nestling.core.errors import InputError
from nestling.core.runs.run import STEPS, Run
from nestling.core.runs.steps import Step
from tests.pipeline.uploads import act, planned, upload, with_dataset


@pytest.fixture
def logged():
    """Returns a function that gives the lines about steps, as Powertools wrote them."""
    stream = io.StringIO()
    before = logger.registered_handler.setStream(stream)
    yield lambda: [line for line in map(json.loads, stream.getvalue().splitlines()) if "step" in line]
    logger.registered_handler.setStream(before)


def test_a_finished_step_lets_a_new_execution_pass_and_changes_nothing(services):
    run = planned(services)
    services.clients["sagemaker"].create_processing_job(**act(run, "prepare")["request"])
    assert act(run, "prepare")["next"] == "Advance"
    finished = services.runs.get(run.id)
    assert [act(run, step)["next"] for step in ("plan", "prepare")] == ["Advance", "Advance"]
    assert services.runs.get(run.id) == finished


def test_a_step_that_is_out_of_turn_fails_the_run(services):
    run = planned(services)
    assert act(run, "register")["next"] == "Failed"
    assert "prepare has not finished" in services.runs.get(run.id).reasons[0]
    assert services.registry.versions("birds") == []


def test_a_record_with_an_unknown_step_does_not_pass_the_gate(services):
    run = planned(services)
    services.runs.update(run.id, lambda stored: stored.steps.insert(1, Step(name="polish")))
    assert act(run, "prepare")["next"] == "Failed"


@pytest.mark.parametrize("action", ["advance", "split"])
def test_an_execution_of_an_older_definition_ends_and_leaves_the_run_to_the_sweep(services, action):
    run = planned(services)
    waiting = services.runs.update(run.id, lambda stored: [step.end() for step in stored.steps[1:3]])
    assert act(run, action)["next"] == "Done"
    assert services.runs.get(run.id) == waiting


@pytest.mark.parametrize(("start", "status"), [(planned, "skipped"), (upload, "pending")])
def test_an_older_record_gains_the_select_steps_in_a_format_that_older_jobs_read(services, start, status):
    stored = start(services).model_dump(mode="json")
    del stored["steps"][3:5]
    run = Run.model_validate(stored)
    assert tuple(step.name for step in run.steps) == STEPS
    assert (run.step("select").status, run.step("reprocess").status, run.format) == (status, status, 1)


def test_each_steps_start_end_and_reason_are_logged_with_the_runs_id(services, logged):
    run = upload(services)
    act(run, "plan")
    act(run, "prepare")
    act(run, "prepare", caught={"Error": "States.Permissions", "Cause": "No."})
    assert [(e["run"], e["step"], e["message"], e.get("status"), e.get("reason")) for e in logged()] == [
        (run.id, "plan", "Step started", None, None),
        (run.id, "plan", "Step ended", "done", ""),
        (run.id, "prepare", "Step started", None, None),
        (run.id, "prepare", "Step ended", "failed", "States.Permissions: No."),
    ]


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [({}, None), ({"training": {"keep_alive_minutes": 30}}, 1800)],
)
def test_a_warm_pool_is_asked_for_only_when_chosen(services, settings, seconds):
    services.projects.change_settings("birds", settings)
    request = act(with_dataset(services, planned(services)), "train")["request"]
    assert request["ResourceConfig"].get("KeepAlivePeriodInSeconds") == seconds


def test_a_warm_pool_of_spot_instances_is_refused(services):
    with pytest.raises(InputError, match="Unset spot or keep_alive_minutes"):
        services.projects.change_settings("birds", {"training": {"keep_alive_minutes": 30, "spot": True}})
