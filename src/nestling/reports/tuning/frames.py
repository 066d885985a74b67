"""A search as data frames."""

from typing import NamedTuple

import pandas as pd

from nestling.reports.tuning.search import Search

_TRIAL_COLUMNS = ("trial", "job", "status", "objective", "rank", "started", "ended", "seconds", "reason")


class Frames(NamedTuple):
    trials: pd.DataFrame
    """A row for each trial, with a column for each hyperparameter."""
    metrics: pd.DataFrame
    """A row for each reading."""


def trials_frame(search: Search) -> pd.DataFrame:
    ranks = {trial.name: rank for rank, trial in enumerate(search.ranked, 1)}
    rows = [
        (t.name, t.job, t.status, t.objective, ranks.get(t.name), t.started, t.ended, None, t.reason)
        for t in search.trials
    ]
    frame = pd.DataFrame(rows, columns=_TRIAL_COLUMNS).astype({"objective": "float64", "rank": "Int64"})
    for column in ("started", "ended"):
        frame[column] = pd.to_datetime(frame[column], utc=True)
    frame["seconds"] = (frame["ended"] - frame["started"]).dt.total_seconds()
    for parameter in search.parameters:
        column = f"hyperparameter:{parameter.name}" if parameter.name in _TRIAL_COLUMNS else parameter.name
        frame[column] = [parameter.value(trial) for trial in search.trials]
    return frame


def metrics_frame(search: Search) -> pd.DataFrame:
    rows = [
        (trial.name, trial.job, metric, time, time - trial.started.timestamp(), value)
        for trial in search.trials
        for metric, readings in search.series.get(trial.name, {}).items()
        for time, value in readings
    ]
    frame = pd.DataFrame(rows, columns=["trial", "job", "metric", "time", "seconds", "value"])
    frame["time"] = pd.to_datetime(frame["time"], unit="s", utc=True)
    return frame.astype({"seconds": "float64", "value": "float64"})
