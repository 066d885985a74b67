import pytest
from botocore.exceptions import ClientError

from nestling.local.sagemaker.search import TrialSampler
from tests.local.stack import unique

SCRIPT = """
    import json, os, time
    values = json.loads(os.environ["SM_HPS"])
    assert values["model_dir"].startswith("s3://")
    assert values["x"] != 13, "unlucky"
    for _ in range(3):
        print(f"score={values['x']}")
        time.sleep(600 if values["x"] < 0 else 0)
"""


def settings(strategy, ranges, trials, parallel=2, direction="Maximize", **more):
    return {
        "Strategy": strategy,
        "HyperParameterTuningJobObjective": {"Type": direction, "MetricName": "score"},
        "ResourceLimits": {"MaxNumberOfTrainingJobs": trials, "MaxParallelTrainingJobs": parallel},
        "ParameterRanges": ranges,
        **more,
    }


def grid(*values, **options):
    ranges = {"CategoricalParameterRanges": [{"Name": "x", "Values": list(map(str, values))}]}
    return settings("Grid", ranges, len(values), **options)


def tune(stack, config, trial=None, **fields):
    definition, static = stack.script_definition(SCRIPT)
    stack["sagemaker"].create_hyper_parameter_tuning_job(
        HyperParameterTuningJobName=(name := unique("tune")),
        HyperParameterTuningJobConfig=config,
        TrainingJobDefinition={**definition, "StaticHyperParameters": static, **(trial or {})},
        **fields,
    )
    return stack.settled("HyperParameterTuningJob", name)


def test_the_best_trial_is_found_although_one_fails_and_a_warm_start_inherits_it(stack, sagemaker):
    parent = tune(stack, grid(3, 13, 9))
    name = parent["HyperParameterTuningJobName"]
    assert parent["HyperParameterTuningJobStatus"] == "Completed"
    assert parent["BestTrainingJob"]["TunedHyperParameters"] == {"x": "9"}
    assert parent["ObjectiveStatusCounters"] == {"Succeeded": 2, "Pending": 0, "Failed": 1}
    ranked = sagemaker.list_training_jobs_for_hyper_parameter_tuning_job(
        HyperParameterTuningJobName=name, SortBy="FinalObjectiveMetricValue", SortOrder="Ascending"
    )["TrainingJobSummaries"]
    assert [trial["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] for trial in ranked] == [3, 9]

    warm = {
        "ParentHyperParameterTuningJobs": [{"HyperParameterTuningJobName": name}],
        "WarmStartType": "IdenticalDataAndAlgorithm",
    }
    ranges = {"IntegerParameterRanges": [{"Name": "x", "MinValue": "1", "MaxValue": "5"}]}
    child = tune(stack, settings("Bayesian", ranges, 2), WarmStartConfig=warm)
    assert 1 <= int(child["BestTrainingJob"]["TunedHyperParameters"]["x"]) <= 5
    assert child["OverallBestTrainingJob"] == parent["BestTrainingJob"]
    with pytest.raises(ClientError, match="same objective"):
        tune(stack, settings("Random", ranges, 1, direction="Minimize"), WarmStartConfig=warm)
    with pytest.raises(ClientError, match="may not change Environment"):
        tune(stack, settings("Random", ranges, 1), {"Environment": {"RUN": "2"}}, WarmStartConfig=warm)


def test_a_lagging_trial_is_stopped_early(stack):
    job = tune(stack, grid(5, 6, 7, -1, parallel=1, TrainingJobEarlyStoppingType="Auto"))
    assert (job["TrainingJobStatusCounters"]["Completed"], job["TrainingJobStatusCounters"]["Stopped"]) == (
        3,
        1,
    )


def test_a_search_in_which_every_trial_fails_says_why(stack):
    assert "unlucky" in tune(stack, grid(13))["FailureReason"]


def continuous(strategy, low, high, scaling):
    ranges = [{"Name": "x", "MinValue": str(low), "MaxValue": str(high), "ScalingType": scaling}]
    return TrialSampler(settings(strategy, {"ContinuousParameterRanges": ranges}, 99, RandomSeed=1))


@pytest.mark.parametrize(
    ("scaling", "least", "most"),
    [("Linear", 0.3, 0.7), ("Logarithmic", 0, 0.1), ("ReverseLogarithmic", 0.9, 1)],
)
def test_scaling_decides_where_values_fall(scaling, least, most):
    search = continuous("Random", 0.0001, 0.9999, scaling)
    values = sorted(float(search.ask()[1]["x"]) for _ in range(99))
    assert least < values[49] < most
    assert 0.0001 <= values[0] <= values[-1] <= 0.9999


def test_a_bayesian_search_goes_where_its_parents_did_well():
    search = continuous("Bayesian", 0, 100, "Linear")
    for x in range(0, 101, 4):
        search.remember({"x": str(x)}, -abs(x - 80))
    assert abs(float(search.ask()[1]["x"]) - 80) < 15
