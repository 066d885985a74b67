"""The results of one or more tuning jobs: their ranked trials, and their hyperparameters' importance."""

import math
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy.stats import rankdata

from nestling.aws.clients import Clients
from nestling.aws.tuning.jobs import Objective, ParameterRange, TuningJob, TuningTrial, plain, with_ancestors
from nestling.aws.tuning.metrics import Series, read_series
from nestling.core.errors import InputError

Scale = Literal["linear", "log", "reverse log", "categorical"]
FEW_VALUES = 8
_LOG_RATIO = 100
MIN_TRIALS_FOR_IMPORTANCE = 8
_JOB_NAME = re.compile(r"(?:arn:[^/]*:hyper-parameter-tuning-job/)?([a-zA-Z0-9][a-zA-Z0-9-]{0,31})")
# Where the tuners, job resources and analytics of SDK versions 2 and 3 keep the job or its name.
_SDK_ATTRIBUTES = ("latest_tuning_job", "hyper_parameter_tuning_job_name", "job_name", "name")
_READERS = 4


@dataclass(frozen=True)
class Hyperparameter:
    """A hyperparameter, with the scale that it is drawn on."""

    name: str
    scale: Scale
    bounds: tuple[float, float] = (0, 1)
    levels: tuple[float | str, ...] = ()
    """Every value that it can take, if it is categorical or has few."""

    def value(self, trial: TuningTrial) -> float | str | None:
        text = trial.hyperparameter(self.name)
        is_text = any(isinstance(level, str) for level in self.levels)
        return text if text is None or is_text else _number(text)


def _hyperparameters_of(
    ranges: Sequence[ParameterRange], trials: Sequence[TuningTrial]
) -> list[Hyperparameter]:
    # With Autotune, trials have hyperparameters that no range declares.
    names = dict.fromkeys([each.name for each in ranges] + [name for t in trials for name in t.values])
    return [_parameter(name, [each for each in ranges if each.name == name], trials) for name in names]


def format_value(value: float | str | None) -> str:
    if value is None:
        return "none"
    if isinstance(value, str):
        return value
    return str(int(value)) if value == int(value) and abs(value) < 1e9 else f"{value:.4g}"


def _parameter(name: str, ranges: list[ParameterRange], trials: Sequence[TuningTrial]) -> Hyperparameter:
    seen = [text for trial in trials if (text := trial.hyperparameter(name)) is not None]
    texts = list(dict.fromkeys([choice for each in ranges for choice in each.choices] + seen))
    numbers = [number for text in texts if (number := _number(text)) is not None]
    if len(numbers) < len(texts):
        return Hyperparameter(name, "categorical", levels=tuple(texts))
    declared = [each for each in ranges if each.kind != "Categorical"]
    if ranges and not declared:
        return Hyperparameter(name, "categorical", levels=tuple(sorted(set(numbers))))
    numbers += [bound for each in declared for bound in each.bounds]
    low, high = min(numbers), max(numbers)
    whole = {each.kind for each in declared} == {"Integer"} and all(n == int(n) for n in numbers)
    levels = tuple(range(int(low), int(high) + 1)) if whole and high - low < FEW_VALUES else ()
    return Hyperparameter(
        name, _scale(declared[-1].scaling if declared else "Auto", low, high), (low, high), levels
    )


def _scale(scaling: str, low: float, high: float) -> Scale:
    if scaling == "ReverseLogarithmic" and high < 1:
        return "reverse log"
    wide = scaling == "Auto" and high >= low * _LOG_RATIO
    return "log" if low > 0 and (scaling == "Logarithmic" or wide) else "linear"


def _number(text: str) -> float | None:
    """Reads `3`, `0.1` and `[0.1]`. A longer list stays text."""
    bare = plain(text.strip().removeprefix("[").removesuffix("]"))
    try:
        number = float(bare)
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    return int(bare) if bare.removeprefix("-").isdecimal() else number


@dataclass(frozen=True)
class TuningResults:
    """The trials of one or more tuning jobs that share an objective."""

    jobs: list[TuningJob]
    """Oldest first."""
    objective: Objective
    series: dict[str, Series]
    """By the trial's name."""

    @cached_property
    def trials(self) -> list[TuningTrial]:
        return sorted((trial for job in self.jobs for trial in job.trials), key=lambda trial: trial.started)

    @cached_property
    def ranked(self) -> list[TuningTrial]:
        """The trials that have a result, best first."""
        costs = {t.name: self.objective.cost(t.objective) for t in self.trials if t.objective is not None}
        return sorted((t for t in self.trials if t.name in costs), key=lambda trial: costs[trial.name])

    @cached_property
    def best(self) -> TuningTrial | None:
        """As a run chooses it. A job that only steered a warm start on other data does not compete."""
        steering = {parent for job in self.jobs if job.is_transfer_learning for parent in job.parents}
        for job in reversed(self.jobs):
            steering |= set(job.parents) if job.name in steering else set()
        return next((trial for trial in self.ranked if trial.job not in steering), None)

    @cached_property
    def ranks(self) -> dict[str, int]:
        """By the trial's name, counting from 1."""
        return {trial.name: rank for rank, trial in enumerate(self.ranked, 1)}

    @cached_property
    def parameters(self) -> list[Hyperparameter]:
        return _hyperparameters_of([each for job in self.jobs for each in job.ranges], self.trials)


def load_results(clients: Clients, jobs: Any, *, trials_only: bool, cache: Path | None) -> TuningResults:
    """Reads the jobs, their warm-start ancestors and, unless `trials_only`, every trial's metrics."""
    listed = list(jobs) if isinstance(jobs, list | tuple | set | frozenset) else [jobs]
    if not listed:
        raise InputError("Name at least one tuning job.")
    found = sorted(
        with_ancestors(clients, map(_job_name, listed)), key=lambda job: job.description["CreationTime"]
    )
    objectives = {objective for job in found for objective in job.objectives}
    if len(objectives) != 1:
        said = "; ".join(f"{job.name} {objective}" for job in found for objective in sorted(job.objectives))
        raise InputError(f"Trials can be compared only under one objective: {said}. Chart them separately.")
    trials = [] if trials_only else [trial for job in found for trial in job.trials]
    with ThreadPoolExecutor(_READERS) as pool:
        series = list(pool.map(lambda trial: read_series(clients, trial, cache), trials))
    return TuningResults(
        found, objectives.pop(), {t.name: each for t, each in zip(trials, series, strict=True)}
    )


def _job_name(job: Any) -> str:
    if isinstance(job, str):
        if match := _JOB_NAME.fullmatch(job):
            return match[1]
        raise InputError(
            f"{job!r} is not a tuning job's name, which has up to 32 letters, digits and hyphens."
        )
    if isinstance(job, Mapping) and "HyperParameterTuningJobName" in job:
        return _job_name(job["HyperParameterTuningJobName"])
    for attribute in _SDK_ATTRIBUTES:
        if inner := getattr(job, attribute, None):
            return _job_name(inner)
    raise InputError(
        f"This {type(job).__name__} names no tuning job. Give a job's name, or a tuner that has been started."
    )


@dataclass(frozen=True)
class Importances:
    shares: dict[str, float]
    """They add up to 1, largest first."""
    out_of_bag_r2: float
    """The forest's R² on the trials that each tree did not see. Near 0, the shares are noise."""


def permutation_importances(results: TuningResults) -> Importances | None:
    """Each hyperparameter's permutation importance, in a random forest that predicts the trials' ranks.

    It is None if there are too few results, or nothing varies.
    """
    trials = results.ranked
    columns = {parameter.name: _ordinal_codes(parameter, trials) for parameter in results.parameters}
    columns = {name: column for name, column in columns.items() if len(set(column)) > 1}
    objectives = [trial.objective for trial in trials]
    if len(trials) < MIN_TRIALS_FOR_IMPORTANCE or not columns or len(set(objectives)) < 2:
        return None
    # Imported late, since it is slow and sets OpenMP variables in the process that opens the console.
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import permutation_importance

    # Ranks, so that one diverged trial cannot decide everything.
    features, target = np.array(list(columns.values())).T, rankdata(objectives)
    forest = RandomForestRegressor(64, min_samples_leaf=2, oob_score=True, random_state=0).fit(
        features, target
    )
    losses = permutation_importance(forest, features, target, random_state=0).importances_mean.clip(min=0)
    if not losses.sum():
        return None
    shares = zip(columns, (losses / losses.sum()).tolist(), strict=True)
    return Importances(dict(sorted(shares, key=lambda pair: -pair[1])), max(float(forest.oob_score_), 0))


def _ordinal_codes(parameter: Hyperparameter, trials: list[TuningTrial]) -> list[int]:
    """Each value's place in order, or -1 if it is unset. Trees need no more, whatever the scale."""
    values = [parameter.value(trial) for trial in trials]
    order = {value: place for place, value in enumerate(sorted({v for v in values if v is not None}))}
    return [-1 if value is None else order[value] for value in values]
