"""Turning a training job's request into a tuning job's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from nestling.core.runs.hyperparameters import encode
from nestling.core.settings.tuning import Interval, Space, Tuning
from nestling.core.storage.archives import digest

Request = dict[str, Any]
# A trial takes no TensorBoard, Debugger or profiler fields.
_TRIAL_FIELDS = (
    "RoleArn",
    "InputDataConfig",
    "OutputDataConfig",
    "ResourceConfig",
    "StoppingCondition",
    "Environment",
    "VpcConfig",
    "EnableNetworkIsolation",
    "EnableInterContainerTrafficEncryption",
    "EnableManagedSpotTraining",
    "RetryStrategy",
)
_ALGORITHM_FIELDS = ("TrainingImage", "TrainingInputMode", "MetricDefinitions")


def tuning_request(
    training: Mapping[str, Any], tuning: Tuning, space: Space, parents: Sequence[str], identical: bool
) -> Request:
    """`identical` says that the parents' trials had the same data and code as these will."""
    trials = tuning.size(space)
    config = {
        "Strategy": tuning.strategy.capitalize(),
        "HyperParameterTuningJobObjective": {
            "Type": "Minimize" if tuning.minimises else "Maximize",
            "MetricName": tuning.objective,
        },
        "ResourceLimits": {
            "MaxNumberOfTrainingJobs": trials,
            "MaxParallelTrainingJobs": min(tuning.parallel, trials),
        },
        "ParameterRanges": _ranges(space),
        "TrainingJobEarlyStoppingType": "Auto" if tuning.early_stopping else "Off",
        # With its parent's seed, a search would draw its parent's values again.
        "RandomSeed": int(digest(tuning.seed, parents), 16) % 2**31 if parents else tuning.seed,
    }
    request = {
        "HyperParameterTuningJobName": training["TrainingJobName"],
        "HyperParameterTuningJobConfig": config,
        "TrainingJobDefinition": _definition(training, space),
        "Tags": training["Tags"],
    }
    if parents:
        request["WarmStartConfig"] = {
            "ParentHyperParameterTuningJobs": [{"HyperParameterTuningJobName": name} for name in parents],
            "WarmStartType": "IdenticalDataAndAlgorithm" if identical else "TransferLearning",
        }
    return request


def _definition(training: Mapping[str, Any], space: Space) -> Request:
    definition = {field: training[field] for field in _TRIAL_FIELDS if field in training}
    algorithm = training["AlgorithmSpecification"]
    definition["AlgorithmSpecification"] = {field: algorithm[field] for field in _ALGORITHM_FIELDS}
    definition["StaticHyperParameters"] = {
        name: value for name, value in training["HyperParameters"].items() if name not in space
    }
    # One prefix is given for all trials, so it is left out unless a trial can be interrupted.
    if "CheckpointConfig" in training and training.get("EnableManagedSpotTraining"):
        definition["CheckpointConfig"] = training["CheckpointConfig"]
    return definition


def _ranges(space: Space) -> Request:
    ranges: dict[str, list[Request]] = defaultdict(list)
    for name, each in space.items():
        if isinstance(each, Interval):
            scaling = "Logarithmic" if each.scale == "log" else "Linear"
            ranges["IntegerParameterRanges" if each.whole else "ContinuousParameterRanges"].append(
                {"Name": name, "MinValue": str(each.min), "MaxValue": str(each.max), "ScalingType": scaling}
            )
        else:
            ranges["CategoricalParameterRanges"].append({"Name": name, "Values": list(map(encode, each))})
    return dict(ranges)
