"""Reads any SageMaker tuning job: its objective, its ranges, its trials and its warm-start parents."""

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from nestling.aws.clients import Clients, unless_missing
from nestling.core.errors import NotFoundError
from nestling.core.runs.hyperparameters import unquote

Description = Mapping[str, Any]
RangeKind = Literal["Continuous", "Integer", "Categorical"]
_KINDS: tuple[RangeKind, ...] = ("Continuous", "Integer", "Categorical")


class Objective(NamedTuple):
    metric: str
    minimises: bool

    def __str__(self) -> str:
        return f"{'minimises' if self.minimises else 'maximises'} {self.metric}"

    def cost(self, value: float) -> float:
        """Lower is better, whichever way the objective goes."""
        return value if self.minimises else -value


@dataclass(frozen=True)
class ParameterRange:
    name: str
    kind: RangeKind
    bounds: tuple[float, ...] = ()
    scaling: str = "Auto"
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class TuningTrial:
    name: str
    arn: str
    job: str
    status: str
    values: dict[str, str]
    """The tuned hyperparameters."""
    objective: float | None
    started: datetime
    ended: datetime | None
    reason: str
    definition: Description
    """What the tuning job says of this trial's kind of training job."""

    @property
    def metric_patterns(self) -> dict[str, str]:
        """The regular expression that finds each metric in the trial's log."""
        listed = self.definition.get("AlgorithmSpecification", {}).get("MetricDefinitions", [])
        return {each["Name"]: each["Regex"] for each in listed}

    def hyperparameter(self, name: str) -> str | None:
        """Its tuned or static value: a hyperparameter that one job tunes may be static in another."""
        static = self.definition.get("StaticHyperParameters", {})
        return self.values.get(name, plain(static[name]) if name in static else None)


@dataclass(frozen=True)
class TuningJob:
    description: Description
    trials: tuple[TuningTrial, ...]

    @property
    def name(self) -> str:
        return str(self.description["HyperParameterTuningJobName"])

    @property
    def status(self) -> str:
        return str(self.description["HyperParameterTuningJobStatus"])

    @property
    def running(self) -> bool:
        return self.status in ("InProgress", "Stopping")

    @property
    def parents(self) -> list[str]:
        listed = self.description.get("WarmStartConfig", {}).get("ParentHyperParameterTuningJobs", [])
        return [parent["HyperParameterTuningJobName"] for parent in listed]

    @property
    def is_transfer_learning(self) -> bool:
        """Its parents may have been scored on other data."""
        return bool(self.description.get("WarmStartConfig", {}).get("WarmStartType") == "TransferLearning")

    @property
    def definitions(self) -> list[Description]:
        return _definitions(self.description)

    @property
    def environment(self) -> dict[str, str]:
        return dict(self.definitions[0].get("Environment", {}))

    @property
    def objectives(self) -> set[Objective]:
        """One, unless the job has several training definitions that disagree."""
        found = self._in_config_and_definitions("HyperParameterTuningJobObjective", "TuningObjective")
        return {Objective(each["MetricName"], each["Type"] == "Minimize") for each in found}

    @property
    def ranges(self) -> list[ParameterRange]:
        return [
            _range(kind, each)
            for ranges in self._in_config_and_definitions("ParameterRanges", "HyperParameterRanges")
            for kind in _KINDS
            for each in ranges.get(f"{kind}ParameterRanges", [])
        ]

    def _in_config_and_definitions(self, in_config: str, in_definition: str) -> list[Description]:
        config = self.description["HyperParameterTuningJobConfig"]
        found = [config.get(in_config), *(each.get(in_definition) for each in self.definitions)]
        return [each for each in found if each]


def read_job(clients: Clients, name: str) -> TuningJob:
    with unless_missing():
        found = clients["sagemaker"].describe_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
        summaries = clients.pages(
            "sagemaker",
            "list_training_jobs_for_hyper_parameter_tuning_job",
            "TrainingJobSummaries",
            HyperParameterTuningJobName=name,
            PaginationConfig={"PageSize": 100},
        )
        trials = (_trial(found, summary) for summary in summaries)
        return TuningJob(found, tuple(sorted(trials, key=lambda trial: (trial.started, trial.name))))
    raise NotFoundError(
        f"There is no tuning job {name} in {clients.session.region_name}. Check its name, account and region."
    )


def with_ancestors(clients: Clients, names: Iterable[str]) -> list[TuningJob]:
    """The named jobs, then their warm-start parents, nearest first. A deleted parent is passed over."""
    jobs = [read_job(clients, name) for name in dict.fromkeys(names)]
    seen = {job.name for job in jobs}
    for job in jobs:  # It grows as parents are found.
        for parent in job.parents:
            if parent not in seen:
                seen.add(parent)
                with suppress(NotFoundError):
                    jobs.append(read_job(clients, parent))
    return list({job.name: job for job in jobs}.values())


def plain(text: str) -> str:
    """A hyperparameter's value without the JSON quotes of the SageMaker SDK, or ours for the shell."""
    with suppress(ValueError, RecursionError):
        if isinstance(inner := json.loads(text), str):
            return plain(inner)
    return unquote(text)


def _definitions(description: Description) -> list[Description]:
    return list(description.get("TrainingJobDefinitions") or [description.get("TrainingJobDefinition", {})])


def _range(kind: RangeKind, declared: Description) -> ParameterRange:
    if kind == "Categorical":
        return ParameterRange(declared["Name"], kind, choices=tuple(map(plain, declared["Values"])))
    bounds = float(declared["MinValue"]), float(declared["MaxValue"])
    return ParameterRange(declared["Name"], kind, bounds, declared.get("ScalingType", "Auto"))


def _trial(job: Description, summary: Description) -> TuningTrial:
    definitions = _definitions(job)
    by_name = {each.get("DefinitionName"): each for each in definitions}
    value = summary.get("FinalHyperParameterTuningJobObjectiveMetric", {}).get("Value", math.nan)
    return TuningTrial(
        name=summary["TrainingJobName"],
        arn=summary["TrainingJobArn"],
        job=job["HyperParameterTuningJobName"],
        status=summary["TrainingJobStatus"],
        values={name: plain(text) for name, text in summary["TunedHyperParameters"].items()},
        objective=value if math.isfinite(value) else None,
        started=summary.get("TrainingStartTime", summary["CreationTime"]),
        ended=summary.get("TrainingEndTime"),
        reason=summary.get("FailureReason", ""),
        definition=by_name.get(summary.get("TrainingJobDefinitionName"), definitions[0]),
    )
