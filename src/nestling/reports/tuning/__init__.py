"""Charts of SageMaker tuning jobs, nestling's or anyone's, for notebooks and for `nestling report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import altair as alt
import boto3
import pandas as pd
from altair.utils.schemapi import debug_mode
from platformdirs import user_cache_path

from nestling.aws.clients import Clients
from nestling.reports.tuning.page import draw, to_html
from nestling.reports.tuning.results import TuningResults, load_results

__all__ = ["Frames", "to_html", "tuning_chart", "tuning_frames"]
_TRIAL_COLUMNS = ("trial", "job", "status", "objective", "rank", "started", "ended", "seconds", "reason")


class Frames(NamedTuple):
    trials: pd.DataFrame
    """A row for each trial, with a column for each hyperparameter."""
    metrics: pd.DataFrame
    """A row for each reading."""


def tuning_chart(
    jobs: Any,
    session: boto3.Session | Clients | None = None,
    *,
    trials_only: bool = False,
    job_metrics: str | Sequence[str] | None = None,
    cache: Path | bool = True,
) -> alt.VConcatChart:
    """Linked charts of tuning jobs and their warm-start parents.

    `jobs` is a name, an ARN or a SageMaker SDK object, or a list of them. `job_metrics` names metrics to draw
    beside the objective, and `trials_only` reads no metrics at all. Finished trials' metrics are kept in
    `cache`: a folder, True for the user's cache folder, or False.
    """
    results = _load(jobs, session, trials_only, cache)
    # Altair would otherwise check every part against its schema as it is made, and again when it is shown.
    with debug_mode(False):
        return draw(results, [job_metrics] if isinstance(job_metrics, str) else job_metrics or ())


def tuning_frames(
    jobs: Any,
    session: boto3.Session | Clients | None = None,
    *,
    trials_only: bool = False,
    cache: Path | bool = True,
) -> Frames:
    """The trials and the metrics behind `tuning_chart`, which describes the arguments."""
    results = _load(jobs, session, trials_only, cache)
    return Frames(_trials_frame(results), _metrics_frame(results))


def _load(
    jobs: Any, session: boto3.Session | Clients | None, trials_only: bool, cache: Path | bool
) -> TuningResults:
    clients = session if isinstance(session, Clients) else Clients(session)
    folder = user_cache_path("nestling") / "trials" if cache is True else Path(cache) if cache else None
    return load_results(clients, jobs, trials_only=trials_only, cache=folder)


def _trials_frame(results: TuningResults) -> pd.DataFrame:
    rows = [
        (t.name, t.job, t.status, t.objective, results.ranks.get(t.name), t.started, t.ended, None, t.reason)
        for t in results.trials
    ]
    frame = pd.DataFrame(rows, columns=_TRIAL_COLUMNS).astype({"objective": "float64", "rank": "Int64"})
    for column in ("started", "ended"):
        frame[column] = pd.to_datetime(frame[column], utc=True)
    frame["seconds"] = (frame["ended"] - frame["started"]).dt.total_seconds()
    for parameter in results.parameters:
        column = f"hyperparameter:{parameter.name}" if parameter.name in _TRIAL_COLUMNS else parameter.name
        frame[column] = [parameter.value(trial) for trial in results.trials]
    return frame


def _metrics_frame(results: TuningResults) -> pd.DataFrame:
    rows = [
        (trial.name, trial.job, metric, time, time - trial.started.timestamp(), value)
        for trial in results.trials
        for metric, readings in results.series.get(trial.name, {}).items()
        for time, value in readings
    ]
    frame = pd.DataFrame(rows, columns=["trial", "job", "metric", "time", "seconds", "value"])
    frame["time"] = pd.to_datetime(frame["time"], unit="s", utc=True)
    return frame.astype({"seconds": "float64", "value": "float64"})
