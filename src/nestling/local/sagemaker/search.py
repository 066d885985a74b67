"""Chooses each trial's hyperparameters, with Optuna."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean, median
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from nestling.local.messages import Document, invalid

_RANDOM_FIRST_TRIALS = 4
_FEWEST_PEERS = 3
_AUTO_LOG_RATIO = 100


def _space(ranges: Document) -> tuple[dict[str, BaseDistribution], set[str]]:
    """The distributions, and the names of those that are searched as their distance from 1."""
    space: dict[str, BaseDistribution] = {}
    mirrored = set()
    for each in ranges.get("CategoricalParameterRanges", []):
        space[each["Name"]] = CategoricalDistribution(each["Values"])
    kinds: list[tuple[str, Any, Any]] = [
        ("IntegerParameterRanges", int, IntDistribution),
        ("ContinuousParameterRanges", float, FloatDistribution),
    ]
    for field, number, distribution in kinds:
        for each in ranges.get(field, []):
            scaling = each.get("ScalingType", "Auto")
            try:
                low, high = number(each["MinValue"]), number(each["MaxValue"])
                if scaling == "ReverseLogarithmic":
                    low, high = 1 - high, 1 - low
                    mirrored.add(each["Name"])
                log = 0 < low * _AUTO_LOG_RATIO <= high if scaling == "Auto" else scaling != "Linear"
                space[each["Name"]] = distribution(low, high, log=log)
            except ValueError as error:
                raise invalid(
                    f"The range of {each['Name']} is not valid with {scaling} scaling: {error}"
                ) from error
    return space, mirrored


class TrialSampler:
    def __init__(self, config: Document) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        ranges = config.get("ParameterRanges", {})
        self._space, self._mirrored = _space(ranges)
        self.names = set(self._space)
        if not self._space:
            raise invalid("ParameterRanges must name at least one hyperparameter.")
        seed, strategy = config.get("RandomSeed"), config["Strategy"]
        sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
        if strategy == "Bayesian":
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_FIRST_TRIALS, seed=seed, constant_liar=True
            )
        direction = config["HyperParameterTuningJobObjective"]["Type"].lower()
        self._study = optuna.create_study(sampler=sampler, direction=direction)
        self.size: int = config["ResourceLimits"].get("MaxNumberOfTrainingJobs", 0)
        if strategy == "Grid":
            self._queue_grid(ranges.get("CategoricalParameterRanges", []))
        if not self.size:
            raise invalid(f"The {strategy} strategy needs ResourceLimits.MaxNumberOfTrainingJobs.")

    def _queue_grid(self, ranges: list[Document]) -> None:
        if len(ranges) < len(self._space):
            raise invalid("The Grid strategy takes only categorical ranges.")
        grid = list(itertools.islice(itertools.product(*(each["Values"] for each in ranges)), 501))
        if len(grid) > 500 or self.size not in (0, len(grid)):
            raise invalid("A grid has at most 500 points, and MaxNumberOfTrainingJobs must be their number.")
        self.size = len(grid)
        for values in grid:
            self._study.enqueue_trial(
                {each["Name"]: value for each, value in zip(ranges, values, strict=True)}
            )

    def remember(self, values: dict[str, str], objective: float) -> None:
        """Learn from a parent's trial, unless it lies outside the present ranges."""
        with suppress(KeyError, ValueError):
            parameters = {name: self._parsed(name, values[name]) for name in self._space}
            self._study.add_trial(
                optuna.create_trial(params=parameters, distributions=self._space, value=objective)
            )

    def ask(self) -> tuple[int, dict[str, str]]:
        trial = self._study.ask(self._space)
        values = {
            name: 1 - value if name in self._mirrored else value for name, value in trial.params.items()
        }
        return trial.number, {name: str(value) for name, value in values.items()}

    def tell(self, number: int, objective: float | None) -> None:
        self._study.tell(number, objective, optuna.trial.TrialState.FAIL if objective is None else None)

    def _parsed(self, name: str, text: str) -> str | float:
        if isinstance(self._space[name], CategoricalDistribution):
            return text
        if isinstance(self._space[name], IntDistribution):
            return int(text)
        return 1 - float(text) if name in self._mirrored else float(text)


def lags(curve: Sequence[float], finished: Sequence[Sequence[float]]) -> bool:
    """The stopping rule, where higher is better: below the median of earlier trials' running averages."""
    epochs = len(curve)
    peers = [fmean(other[:epochs]) for other in finished if len(other) > epochs > 0]
    return len(peers) >= _FEWEST_PEERS and curve[-1] < median(peers)
