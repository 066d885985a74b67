"""Reads the metrics that a trial reported as it ran.

CloudWatch keeps a training job's metrics as one average a minute, which hides a short epoch. So they are read
from the trial's log with the job's own patterns, and CloudWatch supplies whatever the log does not.
"""

import itertools
import math
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import regex
from pydantic import ValidationError

from nestling.aws.clients import Clients, unless_missing
from nestling.aws.tuning.jobs import TuningTrial
from nestling.core.storage.archives import digest
from nestling.core.storage.documents import Document, now

UTILISATION = ("CPUUtilization", "MemoryUtilization", "GPUUtilization", "GPUMemoryUtilization")
_SOURCE = "/aws/sagemaker/TrainingJobs"
_MAX_LOG_LINES = 50_000
_MARGIN = timedelta(minutes=5)
"""How late a reading may arrive."""
# CloudWatch merges readings as they age, and answers nothing for a period finer than it still has.
_PERIODS = ((timedelta(days=15), 60), (timedelta(days=63), 300), (timedelta.max, 3600))

Series = dict[str, list[tuple[float, float]]]
"""For each metric, its readings: seconds since 1970, and the value."""


class _CachedSeries(Document):
    series: Series


def read_series(clients: Clients, trial: TuningTrial, cache: Path | None) -> Series:
    """The first host's readings. Those of a trial that is well over are kept in `cache`."""
    if not (cache and trial.ended and trial.ended + _MARGIN < now()):
        return _fetch(clients, trial)
    path = cache / f"{digest(trial.arn, trial.started.timestamp())}.json"
    with suppress(OSError, ValidationError):
        return _CachedSeries.model_validate_json(path.read_bytes()).series
    if series := _fetch(clients, trial):
        with suppress(OSError):  # A cache that cannot be written costs only time.
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=cache, delete=False) as file:
                file.write(_CachedSeries(series=series).model_dump_json())
            Path(file.name).replace(path)
    return series


def _fetch(clients: Clients, trial: TuningTrial) -> Series:
    logged = _from_log(clients, trial)
    rest = {name: ("TrainingJobName", trial.name) for name in trial.metric_patterns if name not in logged}
    host = dict.fromkeys(UTILISATION, ("Host", f"{trial.name}/algo-1"))
    coarse = next(seconds for age, seconds in _PERIODS if now() - trial.started + _MARGIN < age)
    stored = _from_cloudwatch(clients, trial, rest | host, 1)
    return logged | (stored or _from_cloudwatch(clients, trial, rest | host, coarse))


def _from_log(clients: Clients, trial: TuningTrial) -> Series:
    events = clients.pages(
        "logs",
        "filter_log_events",
        "events",
        logGroupName=_SOURCE,
        logStreamNamePrefix=f"{trial.name}/algo-1-",
        startTime=int((trial.started - _MARGIN).timestamp() * 1000),
    )
    lines = []
    with unless_missing():
        lines = list(itertools.islice(events, _MAX_LOG_LINES + 1))
    if len(lines) > _MAX_LOG_LINES:
        return {}
    series: Series = {}
    for name, text in trial.metric_patterns.items():
        with suppress(regex.error, IndexError, TimeoutError):
            pattern = regex.compile(text)
            matches = ((line, pattern.search(line["message"], timeout=1)) for line in lines)
            readings = [
                (line["timestamp"] / 1000, _float_or_nan(found[1])) for line, found in matches if found
            ]
            series[name] = [(time, value) for time, value in readings if math.isfinite(value)]
    return {name: readings for name, readings in series.items() if readings}


def _float_or_nan(text: str) -> float:
    try:
        return float(text)
    except (TypeError, ValueError):
        return math.nan


def _from_cloudwatch(
    clients: Clients, trial: TuningTrial, dimensions: Mapping[str, tuple[str, str]], period: int
) -> Series:
    names = {f"m{number}": name for number, name in enumerate(dimensions)}
    queries = [
        {
            "Id": key,
            "MetricStat": {
                "Metric": {
                    "Namespace": _SOURCE,
                    "MetricName": name,
                    "Dimensions": [dict(zip(("Name", "Value"), dimensions[name], strict=True))],
                },
                "Period": period,
                "Stat": "Average",
            },
        }
        for key, name in names.items()
    ]
    results = clients.pages(
        "cloudwatch",
        "get_metric_data",
        "MetricDataResults",
        MetricDataQueries=queries,
        StartTime=trial.started - _MARGIN,
        EndTime=(trial.ended or now()) + _MARGIN + timedelta(seconds=period),
    )
    series: Series = defaultdict(list)
    for result in results:
        for time, value in zip(result["Timestamps"], result["Values"], strict=True):
            series[names[result["Id"]]].append((time.timestamp(), value))
    return {name: sorted(readings) for name, readings in series.items()}
