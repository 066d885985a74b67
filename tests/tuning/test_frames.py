from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from sagemaker.core.resources import HyperParameterTuningJob

from nestling.core.errors import InputError, NotFoundError
from nestling.reports.tuning import tuning_frames
from tests.tuning.account import ARN, PAGE, warm_start


def frames(account, jobs, **options):
    return tuning_frames(jobs, account.session, **{"cache": False} | options)


def test_every_page_of_trials_and_readings_is_read(account):
    trials, metrics = frames(account, account.search("first", 2 * PAGE + 1))
    assert list(trials["trial"]) == [trial["TrainingJobName"] for trial in account.trials["first"]]
    assert trials["status"].value_counts().to_dict() == {"Completed": 12, "Failed": 2, "Stopped": 1}
    assert trials.loc[trials["objective"].idxmin(), "rank"] == 1
    assert trials.query("status == 'Failed'")["objective"].isna().all()

    first = metrics[metrics["trial"] == trials["trial"][0]]
    counts = {"val:loss": 12, "train:loss": 12, "CPUUtilization": 4, "GPUUtilization": 4}
    assert first["metric"].value_counts().to_dict() == counts
    curve = first.query("metric == 'val:loss'")
    assert list(curve["seconds"]) == list(range(10, 130, 10))
    assert curve["value"].iloc[-1] == trials["objective"][0]
    assert first.query("metric == 'GPUUtilization'")["time"].is_monotonic_increasing


def test_when_maximising_the_highest_ranks_first(account):
    account.job("job", goal=("Maximize", "val:loss"))
    for value in (1, 3, 2):
        account.trial("job", {}, [value])
    assert list(frames(account, "job").trials["rank"]) == [3, 1, 2]


def test_cloudwatch_supplies_a_metric_whose_log_has_gone(account):
    trial = account.trial(account.job("job"), {}, [2.0, 1.0])
    account.readings["val:loss", trial] = [(account.logs.pop(trial)[0][0], 1.5)]
    assert list(frames(account, "job").metrics.query("metric == 'val:loss'")["value"]) == [1.5]


def test_readings_that_are_not_numbers_are_passed_over(account):
    trial = account.trial(account.job("job"), {}, [2.0])
    account.logs[trial] += [(account.clock, "val:loss=nan"), (account.clock, "val:loss=soon")]
    assert list(frames(account, "job").metrics.query("metric == 'val:loss'")["value"]) == [2.0]


def test_trials_only_asks_for_no_metrics(account):
    assert frames(account, account.search("job", 3), trials_only=True).metrics.empty
    assert not account.calls.keys() & {"GetMetricData", "FilterLogEvents"}


def test_only_trials_that_are_well_over_are_cached(account, tmp_path):
    account.trial(account.job("job"), {}, [1.0])
    account.trial("job", {}, [1.0], "InProgress")
    account.clock = datetime.now(UTC) - timedelta(minutes=2)
    account.trial("job", {}, [1.0])
    first = frames(account, "job", cache=tmp_path)
    account.calls.clear()
    assert frames(account, "job", cache=tmp_path).metrics.equals(first.metrics)
    assert account.calls["FilterLogEvents"] == 2

    (kept,) = tmp_path.iterdir()
    kept.write_text("{")
    assert frames(account, "job", cache=tmp_path).metrics.equals(first.metrics)


def test_parents_are_followed_once_each_and_a_deleted_one_is_passed_over(account):
    account.search("a", 1)
    account.search("b", 1, **warm_start("a", "deleted"))
    account.search("c", 1, **warm_start("b", "a"))
    assert list(frames(account, ["c", "b"], trials_only=True).trials["job"]) == ["a", "b", "c"]


@pytest.mark.parametrize("goal", [("Maximize", "val:loss"), ("Minimize", "train:loss")])
def test_jobs_whose_objectives_differ_are_refused(account, goal):
    with pytest.raises(InputError, match=f"a minimises val:loss; b m...mises {goal[1]}"):
        frames(account, [account.job("a"), account.job("b", goal=goal)])


def test_a_job_is_named_by_arn_description_or_sdk_object(account):
    account.search("job", 1)
    resource = HyperParameterTuningJob(hyper_parameter_tuning_job_name="job")
    tuners = [SimpleNamespace(latest_tuning_job=job) for job in (resource, SimpleNamespace(job_name="job"))]
    for job in (f"{ARN}hyper-parameter-tuning-job/job", account.jobs["job"], resource, *tuners):
        assert list(frames(account, job, trials_only=True).trials["job"]) == ["job"]


@pytest.mark.parametrize(
    ("jobs", "error", "said"),
    [
        ("absent", NotFoundError, "no tuning job absent in us-east-1"),
        ("two words", InputError, "not a tuning job's name"),
        ([], InputError, "at least one"),
        (SimpleNamespace(latest_tuning_job=None), InputError, "a tuner that has been started"),
    ],
)
def test_what_names_no_job_is_refused(account, jobs, error, said):
    with pytest.raises(error, match=said):
        frames(account, jobs)


def test_quoted_and_bracketed_values_are_read_for_what_they_are(account):
    lists = {"size": ['"32"', '"8"'], "units": ['"[64, 32]"', "[64]"], "status": ['"\\"on\\""', "off"]}
    ranges = {
        "CategoricalParameterRanges": [{"Name": name, "Values": values} for name, values in lists.items()],
        "ContinuousParameterRanges": [{"Name": "rate", "MinValue": "0", "MaxValue": "1"}],
    }
    account.job("job", ranges)
    for number, rate in enumerate(["[0.5]", '"1e-3"']):
        account.trial("job", {name: values[number] for name, values in lists.items()} | {"rate": rate}, [1.0])
    trials = frames(account, "job", trials_only=True).trials
    assert trials[["size", "units", "rate", "hyperparameter:status", "status"]].to_numpy().tolist() == [
        [32, "[64, 32]", 0.5, "on", "Completed"],
        [8, "[64]", 0.001, "off", "Completed"],
    ]


def test_a_value_that_was_static_in_the_parent_is_filled_in(account):
    account.trial(account.job("a", {}, static={"layers": '"9"'}), {}, [1.0])
    account.trial(account.job("b", **warm_start("a")), {"layers": 2}, [1.0])
    assert list(frames(account, "b", trials_only=True).trials["layers"]) == [9, 2]


def test_a_job_with_several_training_definitions_is_read(account):
    job = account.jobs[account.job("job")]
    config, definition = job["HyperParameterTuningJobConfig"], job.pop("TrainingJobDefinition")
    definition |= {"TuningObjective": config.pop("HyperParameterTuningJobObjective")}
    job["TrainingJobDefinitions"] = [
        definition | {"DefinitionName": "deep", "HyperParameterRanges": config.pop("ParameterRanges")},
        definition | {"DefinitionName": "flat", "StaticHyperParameters": {"layers": "0"}},
    ]
    for kind, values in {"deep": {"layers": 3}, "flat": {}}.items():
        account.trial("job", values, [1.0])
        account.trials["job"][-1]["TrainingJobDefinitionName"] = kind
    assert list(frames(account, "job").trials["layers"]) == [3, 0]


def test_an_empty_job_gives_empty_frames_with_their_columns(account):
    trials, metrics = frames(account, account.job("job", status="InProgress"))
    assert (len(trials), len(metrics)) == (0, 0)
    assert {"trial", "objective", "learning_rate"} <= set(trials.columns)
