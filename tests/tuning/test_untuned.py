"""A search is held against the model that the run would have had without it."""

import pytest

from nestling.pipeline.train.tuning import tuning_job_of
from tests.pipeline.conftest import services  # noqa: F401
from tests.pipeline.uploads import act, answer_with, planned, with_dataset
from tests.tuning.account import Account


@pytest.fixture
def started(services):  # noqa: F811
    """A run of two trials that has asked for its untuned model, and that request."""

    def start(objective="validation:loss"):
        services.projects.change_settings("birds", {"tuning": {"trials": 2, "objective": objective}})
        run = with_dataset(services, planned(services))
        move = act(run, "train")
        assert move["next"] == "Train"
        return run, move["request"]

    return start


def searched(services, run, untuned, objective, value):  # noqa: F811
    """The run after a search whose trials score 0.3 and 0.5. With no `value`, the untuned job fails."""
    account = Account()

    def describe(request):
        name = request["TrainingJobName"]
        return {
            "TrainingJobStatus": "Failed" if name == untuned and value is None else "Completed",
            "ModelArtifacts": {"S3ModelArtifacts": services.bucket.uri(f"{name}/model.tar.gz")},
            "FinalMetricDataList": [{"MetricName": objective, "Value": value}],
        }

    answer_with(
        services,
        DescribeTrainingJob=describe,
        DescribeHyperParameterTuningJob=account._describe_hyper_parameter_tuning_job,
        ListTrainingJobsForHyperParameterTuningJob=account._list_training_jobs_for_hyper_parameter_tuning_job,
    )
    move = act(run, "train")
    assert move["next"] == "Tune"
    job = account.job(move["request"]["HyperParameterTuningJobName"])
    for score in (0.3, 0.5):
        account.trial(job, {"l2": score}, [score])
    assert act(run, "train")["next"] == "Advance"
    run = services.runs.get(run.id)
    assert tuning_job_of(services, run) == job
    return run


@pytest.mark.parametrize(
    ("objective", "value", "kept"),
    [
        ("validation:loss", 0.2, True),
        ("validation:loss", 0.3, True),
        ("validation:loss", 0.4, False),
        ("validation:accuracy", 0.6, True),
        ("validation:accuracy", 0.4, False),
        ("validation:loss", None, False),
    ],
)
def test_the_untuned_model_stays_unless_a_trial_beats_it(services, started, objective, value, kept):  # noqa: F811
    run, request = started(objective)
    assert "l2" not in request["HyperParameters"]
    run = searched(services, run, request["TrainingJobName"], objective, value)
    assert (f"/{request['TrainingJobName']}/" in run.model) == kept
    assert any("No trial beat the untuned model" in each for each in run.warnings) == kept
    assert any("could not be trained" in each for each in run.warnings) == (value is None)


def test_a_search_that_starts_afresh_trains_its_untuned_model_again(services, started):  # noqa: F811
    run, request = started()
    searched(services, run, request["TrainingJobName"], "validation:loss", 0.2)
    services.runs.update(run.id, lambda stored: stored.step("train").reset())
    assert act(run, "train")["next"] == "Train"
