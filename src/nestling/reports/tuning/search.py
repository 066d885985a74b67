"""One or more tuning jobs, gathered as a single search."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nestling.aws.clients import Clients
from nestling.aws.tuning.jobs import Objective, Trial, TuningJob, with_ancestors
from nestling.aws.tuning.metrics import Series, read_series
from nestling.core.errors import InputError
from nestling.reports.tuning.parameters import Parameter, parameters_of

_NAME = re.compile(r"(?:arn:[^/]*:hyper-parameter-tuning-job/)?([a-zA-Z0-9][a-zA-Z0-9-]{0,31})")
# Where the tuners, job resources and analytics of SDK versions 2 and 3 keep the job or its name.
_ATTRIBUTES = ("latest_tuning_job", "hyper_parameter_tuning_job_name", "job_name", "name")
_READERS = 4


@dataclass(frozen=True)
class Search:
    jobs: list[TuningJob]
    """Oldest first."""
    objective: Objective
    series: dict[str, Series]
    """By the trial's name."""

    @cached_property
    def trials(self) -> list[Trial]:
        return sorted((trial for job in self.jobs for trial in job.trials), key=lambda trial: trial.started)

    @cached_property
    def ranked(self) -> list[Trial]:
        """The trials that have a result, best first."""
        costs = {t.name: self.objective.cost(t.objective) for t in self.trials if t.objective is not None}
        return sorted((t for t in self.trials if t.name in costs), key=lambda trial: costs[trial.name])

    @cached_property
    def parameters(self) -> list[Parameter]:
        return parameters_of([each for job in self.jobs for each in job.ranges], self.trials)


def load_search(clients: Clients, jobs: Any, *, trials_only: bool, cache: Path | None) -> Search:
    listed = list(jobs) if isinstance(jobs, list | tuple | set | frozenset) else [jobs]
    if not listed:
        raise InputError("Name at least one tuning job.")
    found = sorted(
        with_ancestors(clients, map(_name, listed)), key=lambda job: job.description["CreationTime"]
    )
    objectives = {objective for job in found for objective in job.objectives}
    if len(objectives) != 1:
        said = "; ".join(f"{job.name} {objective}" for job in found for objective in sorted(job.objectives))
        raise InputError(f"Trials can be compared only under one objective: {said}. Chart them separately.")
    trials = [] if trials_only else [trial for job in found for trial in job.trials]
    with ThreadPoolExecutor(_READERS) as pool:
        series = list(pool.map(lambda trial: read_series(clients, trial, cache), trials))
    return Search(found, objectives.pop(), {t.name: each for t, each in zip(trials, series, strict=True)})


def _name(job: Any) -> str:
    if isinstance(job, str):
        if match := _NAME.fullmatch(job):
            return match[1]
        raise InputError(
            f"{job!r} is not a tuning job's name, which has up to 32 letters, digits and hyphens."
        )
    if isinstance(job, Mapping) and "HyperParameterTuningJobName" in job:
        return _name(job["HyperParameterTuningJobName"])
    for attribute in _ATTRIBUTES:
        if inner := getattr(job, attribute, None):
            return _name(inner)
    raise InputError(
        f"This {type(job).__name__} names no tuning job. Give a job's name, or a tuner that has been started."
    )
