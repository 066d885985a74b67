"""Which hyperparameters mattered: how much a random forest's fit suffers when each one is shuffled."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from nestling.aws.tuning.jobs import Trial
from nestling.reports.tuning.parameters import Parameter
from nestling.reports.tuning.search import Search

FEWEST_TRIALS = 8


@dataclass(frozen=True)
class Importance:
    shares: dict[str, float]
    """They add up to 1, largest first."""
    explained: float
    """The forest's R² on the trials that each tree did not see. Near 0, the shares are noise."""


def importance(search: Search) -> Importance | None:
    """None if there are too few results, or nothing varies."""
    trials = search.ranked
    columns = {parameter.name: _column(parameter, trials) for parameter in search.parameters}
    columns = {name: column for name, column in columns.items() if len(set(column)) > 1}
    results = [trial.objective for trial in trials]
    if len(trials) < FEWEST_TRIALS or not columns or len(set(results)) < 2:
        return None
    # Imported late, since it is slow and sets OpenMP variables in the process that opens the console.
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import permutation_importance

    # Ranks, so that one diverged trial cannot decide everything.
    features, target = np.array(list(columns.values())).T, rankdata(results)
    forest = RandomForestRegressor(64, min_samples_leaf=2, oob_score=True, random_state=0).fit(
        features, target
    )
    losses = permutation_importance(forest, features, target, random_state=0).importances_mean.clip(min=0)
    if not losses.sum():
        return None
    shares = zip(columns, (losses / losses.sum()).tolist(), strict=True)
    return Importance(dict(sorted(shares, key=lambda pair: -pair[1])), max(float(forest.oob_score_), 0))


def _column(parameter: Parameter, trials: list[Trial]) -> list[int]:
    """Trees need only the order of the values, so the scale does not matter."""
    values = [parameter.value(trial) for trial in trials]
    order = {value: place for place, value in enumerate(sorted({v for v in values if v is not None}))}
    return [-1 if value is None else order[value] for value in values]
