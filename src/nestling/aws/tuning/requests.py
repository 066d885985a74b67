"""The request for a tuning job, and which earlier jobs it may warm-start from, by SageMaker's rules."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from nestling.aws.clients import Clients
from nestling.aws.tuning.jobs import Objective, TuningJob, with_ancestors
from nestling.core.errors import InputError
from nestling.core.runs.hyperparameters import encode
from nestling.core.settings.tuning import MAX_PARENTS, MAX_TRIALS, Interval, Space, TuningSettings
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
BASIS = "NESTLING_TUNING_BASIS"
"""The tag that stands for everything that shapes a trial's model, other than the tuned values."""
# Every job of ours has these, and SageMaker adds the last by itself.
_COMMON_HYPERPARAMETERS = {"sagemaker_program", "sagemaker_submit_directory", "_tuning_objective_metric"}


def tuning_request(
    training: Mapping[str, Any], tuning: TuningSettings, space: Space, parents: Sequence[str], identical: bool
) -> Request:
    """The request for a tuning job whose trials are like this training job.

    `identical` says that the parents' trials had the same data and code as these will.
    """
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


def parents_for(
    clients: Clients,
    names: Sequence[str],
    tuning: TuningSettings,
    hyperparameters: Collection[str],
    environment: Mapping[str, str] | None = None,
) -> list[TuningJob]:
    """The named jobs and, since SageMaker does not look further back, as many of their ancestors as fit."""
    parents: list[TuningJob] = []
    for job in with_ancestors(clients, names):
        room = MAX_TRIALS - tuning.trials - sum(len(parent.trials) for parent in parents)
        problem = _incompatibility(job, tuning, set(hyperparameters), room)
        if environment is not None:
            problem = problem or _environment_mismatch(job, with_inherited(environment, [*parents, job]))
        if problem and job.name in names:
            raise InputError(f"tuning.warm_start: {job.name} {problem}")
        if not problem:
            parents.append(job)
    return parents[:MAX_PARENTS]


def with_inherited(environment: Mapping[str, str], parents: Sequence[TuningJob]) -> dict[str, str]:
    """The first release kept a job's basis among its variables, so that job's children must repeat it."""
    theirs = parents[0].environment if parents else {}
    return {**environment, **({BASIS: theirs[BASIS]} if BASIS in theirs else {})}


def basis_of(clients: Clients, job: TuningJob) -> str:
    arn = job.description["HyperParameterTuningJobArn"]
    tags = {
        tag["Key"]: tag["Value"] for tag in clients.pages("sagemaker", "list_tags", "Tags", ResourceArn=arn)
    }
    return str(tags.get(BASIS) or job.environment.get(BASIS, ""))


def _environment_mismatch(job: TuningJob, ours: Mapping[str, str]) -> str:
    if differing := sorted({name for name, _ in job.environment.items() ^ ours.items()}):
        return (
            f"ran with another {', '.join(differing)}, and a warm start keeps its parents' variables. "
            "Leave it out, or start afresh."
        )
    return ""


def _incompatibility(job: TuningJob, tuning: TuningSettings, hyperparameters: set[str], room: int) -> str:
    if job.running:
        return "is still running. Wait for it to end."
    if others := job.objectives - {Objective(tuning.objective, tuning.minimises)}:
        return f"{min(others)}, and a warm start keeps its parents' objective. Set tuning.objective to match."
    theirs = {each.name for each in job.ranges}.union(
        *(d.get("StaticHyperParameters", {}) for d in job.definitions)
    )
    if differing := sorted((theirs ^ hyperparameters) - _COMMON_HYPERPARAMETERS):
        return (
            f"and this run must have the same hyperparameters, tuned or not, but only one of them has "
            f"{', '.join(differing)}. Match its training settings, or start afresh."
        )
    if len(job.trials) > room:
        return (
            f"brings the trials, parents' included, past {MAX_TRIALS}. Ask for fewer, or name fewer parents."
        )
    return ""
