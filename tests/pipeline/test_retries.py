import json
from datetime import timedelta

import pytest

from nestling.core.errors import ConflictError
from nestling.core.runs.run import Run
from nestling.core.storage.documents import now
from nestling.pipeline.jobs.driver import MAX_RETRIES
from nestling.pipeline.train import control
from tests.pipeline.uploads import act, answer_with, planned, with_dataset

QUOTA = {
    "Error": "SageMaker.ResourceLimitExceededException",
    "Cause": "The limit is 1 Instances, all in use.",
}


CRASH = {"Error": "States.TaskFailed", "Cause": "InternalServerError"}


def over_quota(limit, wanted):
    return (
        f"The account-level service limit 'ml.c5.2xlarge for processing job usage' is {limit} Instances, "
        f"with current utilization of 1 Instances and a request delta of {wanted} Instances."
    )


def refused(message, code):
    cause = f"{message} (Service: AmazonSageMaker; Status Code: 400; Error Code: {code}; Proxy: null)"
    return {"Error": "SageMaker.AmazonSageMakerException", "Cause": cause}


def attempts(run, caught, count):
    """The name of each job that was asked for, and the move after it was refused."""
    return [
        (act(run, "prepare")["request"]["ProcessingJobName"], act(run, "prepare", caught=caught))
        for _ in range(count)
    ]


def test_a_full_quota_is_waited_out_under_fresh_names_for_a_day(services):
    run = planned(services, project="p" * 24)
    names, moves = zip(*attempts(run, QUOTA, MAX_RETRIES + 2), strict=True)
    assert len(set(names)) == len(names)
    assert max(map(len, names)) <= 63
    assert moves[0]["seconds"] == 1
    assert 300 <= moves[-1]["seconds"] <= 600

    yesterday = now() - timedelta(hours=25)
    services.runs.update(run.id, lambda stored: setattr(stored.step("prepare"), "queued", yesterday))
    assert attempts(run, QUOTA, 1)[0][1]["next"] == "Failed"
    assert "all in use" in services.runs.get(run.id).reasons[0]


def test_jobs_that_keep_breaking_are_given_up(services):
    moves = attempts(planned(services), CRASH, MAX_RETRIES + 1)
    assert [move["next"] for _, move in moves] == ["Wait"] * MAX_RETRIES + ["Failed"]


@pytest.mark.parametrize(
    "caught",
    [
        QUOTA | {"Cause": over_quota(limit=4, wanted=4)},
        refused("Slow down", "ThrottlingException"),
        {"Error": "SageMaker.AmazonSageMakerException", "Cause": "Rate exceeded"},
    ],
)
def test_waiting_in_a_queue_leaves_the_budget_for_crashes_whole(services, caught):
    run = planned(services)
    moves = attempts(run, caught, MAX_RETRIES + 1) + attempts(run, CRASH, MAX_RETRIES)
    assert {move["next"] for _, move in moves} == {"Wait"}


def test_the_day_in_a_queue_counts_from_when_the_queue_was_joined(services):
    run, yesterday = planned(services), now() - timedelta(hours=25)
    attempts(run, CRASH, 1)
    services.runs.update(run.id, lambda stored: setattr(stored.step("prepare"), "started", yesterday))
    assert attempts(run, QUOTA, 1)[0][1]["next"] == "Wait"


@pytest.mark.parametrize(
    ("reason", "following"),
    [
        ("AlgorithmError: no image of Throttle body", "Failed"),
        ("AlgorithmError: no image of CapacityError: InternalServerError", "Failed"),
        ("CapacityError: Unable to provision requested ML compute capacity.", "Wait"),
        ("InternalServerError: We encountered an internal error.", "Wait"),
    ],
)
def test_a_failed_job_is_judged_by_sagemakers_code_and_never_by_users_words(services, reason, following):
    run = planned(services)
    act(run, "prepare")
    described = {"ProcessingJobStatus": "Failed", "FailureReason": reason, "ExitMessage": "Throttling: body"}
    answer_with(services, DescribeProcessingJob=lambda request: described)
    assert act(run, "prepare")["next"] == following


def test_a_retry_collects_the_job_that_a_functions_failure_left_behind(services):
    run = with_dataset(services, planned(services))
    services.clients["sagemaker"].create_training_job(**act(run, "train")["request"])
    act(run, "fail", caught={"Error": "Lambda.ServiceException"})
    run = control.retry(services, run.id)
    assert [act(run, step)["next"] for step in ("train", "evaluate")] == ["Advance", "Evaluate"]


@pytest.mark.parametrize(
    "caught",
    [
        {"Error": "SageMaker.AmazonSageMakerException", "Cause": "There is no instance type ml.c9.huge."},
        QUOTA | {"Cause": "The limit for ml.c5.2xlarge is 0 Instances."},
        QUOTA | {"Cause": over_quota(limit=4, wanted=5)},
        refused("Value 'Throttling (Error Code: ThrottlingException)' is too long", "ValidationException"),
    ],
)
def test_an_error_that_waiting_cannot_mend_fails_at_once_with_its_reason(services, caught):
    run = planned(services)
    act(run, "prepare")
    assert act(run, "prepare", caught=caught)["next"] == "Failed"
    failed = services.runs.get(run.id)
    assert failed.step("prepare").status == "failed"
    assert failed.reasons[0].startswith(f"{caught['Error']}: {caught['Cause']}")


def test_a_functions_crash_reaches_the_run_without_its_stack_trace(services):
    run = planned(services)
    act(
        run,
        "fail",
        caught={"Error": "KeyError", "Cause": json.dumps({"errorMessage": "'x'", "stackTrace": []})},
    )
    assert services.runs.get(run.id).reasons == ["KeyError: 'x'"]


def test_a_job_that_completed_unwatched_is_not_run_again(services):
    run = planned(services)
    services.clients["sagemaker"].create_processing_job(**act(run, "prepare")["request"])
    assert [act(run, step)["next"] for step in ("prepare", "process")] == ["Advance", "Process"]


def test_an_execution_cannot_touch_a_run_that_was_taken_from_it(services):
    run = planned(services)
    control.cancel(services, run.id)
    retried = control.retry(services, run.id)
    assert act(run, "fail", caught=QUOTA)["next"] == "Done"
    assert services.runs.get(run.id) == retried


def test_a_running_run_cannot_be_retried_or_registered(services):
    run = planned(services)
    with pytest.raises(ConflictError, match="is running"):
        control.retry(services, run.id)
    with pytest.raises(ConflictError, match="Only a declined run"):
        control.register_anyway(services, run.id, by="me", reason="why not")


def test_an_execution_stopped_by_hand_cancels_its_run(services):
    run = planned(services)
    services.train_machine.stop(control.execution_name(run), "from the console")
    assert control.recover(services, run)
    assert services.runs.get(run.id).status == "cancelled"


def test_a_late_write_cannot_set_the_index_back(services):
    run = planned(services)
    services.runs.index(Run.of(run.manifest).model_copy(update={"created": run.created}))
    assert list(services.runs.newest_first("birds")) == [run]
