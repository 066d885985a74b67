"""Logs and metrics of jobs, endpoints and functions: written to a journal, then shown in CloudWatch.

Patterns are plain terms, or JSON comparisons joined by && or ||, without brackets. Others match nothing.
"""

import json
import logging
import operator
import re
import shlex
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from nestling.local.database import Database
from nestling.local.messages import Document

_COMPARISON = re.compile(r"\s*(\$[\w.-]+)\s*(!=|<=|>=|=|<|>)\s*(.+?)\s*")
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class MetricReading(NamedTuple):
    namespace: str
    dimensions: dict[str, str]
    values: dict[str, float]
    unit: str


def readings(metric_filter: Document, line: str) -> Iterator[MetricReading]:
    pattern = metric_filter.get("filterPattern", "").strip()
    # A line that is not JSON, or lacks a selected field, yields nothing.
    with suppress(KeyError, TypeError, ValueError):
        event = json.loads(line) if pattern.startswith("{") else None
        if _holds(pattern[1:-1], event) if event else all(term in line for term in shlex.split(pattern)):
            for each in metric_filter["metricTransformations"]:
                yield MetricReading(
                    each["metricNamespace"],
                    {name: str(_value(path, event)) for name, path in each.get("dimensions", {}).items()},
                    {each["metricName"]: float(_value(each["metricValue"], event))},
                    each.get("unit", "None"),
                )


def embedded_readings(line: str) -> Iterator[MetricReading]:
    if '"CloudWatchMetrics"' not in line:
        return
    with suppress(KeyError, TypeError, ValueError):
        event = json.loads(line)
        for directive in event["_aws"]["CloudWatchMetrics"]:
            for names, metric in product(directive["Dimensions"] or [[]], directive["Metrics"]):
                dimensions, values = {name: str(event[name]) for name in names}, event[metric["Name"]]
                for value in values if isinstance(values, list) else [values]:
                    measured = {metric["Name"]: float(value)}
                    yield MetricReading(
                        directive["Namespace"], dimensions, measured, metric.get("Unit", "None")
                    )


def _holds(condition: str, event: Any) -> bool:
    return any(all(_compares(term, event) for term in part.split("&&")) for part in condition.split("||"))


def _compares(term: str, event: Any) -> bool:
    if not (found := _COMPARISON.fullmatch(term)):
        return False
    path, sign, wanted = found.groups()
    try:
        value = _value(path, event)
        return wanted == "*" or _OPERATORS[sign](
            value, wanted.strip('"') if isinstance(value, str) else float(wanted)
        )
    except (KeyError, TypeError, ValueError):
        return False


def _value(text: str, event: Any) -> Any:
    if not text.startswith("$."):
        return text
    for name in text.split(".")[1:]:
        event = event[name]
    # CloudWatch does not read true and false as numbers.
    return str(event).lower() if isinstance(event, bool) else event


_DAY = 86_400
_KEPT_DAYS = {"logs": 30, "metrics": 14}
_SCHEMA = """
CREATE TABLE logs (time REAL, log_group TEXT, stream TEXT, lines TEXT);
CREATE TABLE metrics (time REAL, points TEXT)
"""

log = logging.getLogger(__name__)


class Datapoint(NamedTuple):
    namespace: str
    name: str
    dimensions: tuple[tuple[str, str], ...]
    unit: str
    time: float
    value: float


class MonitoringSink(Protocol):
    def metric_filters(self, group: str) -> list[Document]: ...
    def show_log(self, group: str, stream: str, at: float, lines: Sequence[str]) -> None: ...
    def show_points(self, points: Sequence[tuple[Datapoint, int]]) -> None: ...


class MonitoringJournal:
    def __init__(self, path: Path, display: MonitoringSink) -> None:
        self._journal = Database(path, _SCHEMA)
        self._display = display
        self._waiting: Counter[Datapoint] = Counter()
        self._lock = threading.Lock()

    def replay(self) -> None:
        for table, days in _KEPT_DAYS.items():
            self._write(f"DELETE FROM {table} WHERE time < ?", time.time() - days * _DAY)
        for at, group, stream, lines in self._journal.query("SELECT * FROM logs ORDER BY rowid"):
            self._display.show_log(group, stream, at, json.loads(lines))
        for (points,) in self._journal.query("SELECT points FROM metrics ORDER BY rowid"):
            self._display.show_points([(Datapoint(*point), count) for point, count in json.loads(points)])

    def log(self, group: str, stream: str, lines: Sequence[str]) -> None:
        at = time.time()
        self._write("INSERT INTO logs VALUES (?, ?, ?, ?)", at, group, stream, json.dumps(lines))
        self._display.show_log(group, stream, at, lines)
        filters = self._display.metric_filters(group)
        for line in lines:
            for reading in chain(embedded_readings(line), *(readings(each, line) for each in filters)):
                self.measure(*reading)

    def forget(self, group: str, stream: str | None) -> None:
        """Remove a deleted stream's lines, or a whole group's, which a restart would otherwise bring back."""
        self._write("DELETE FROM logs WHERE log_group = ? AND stream = COALESCE(?, stream)", group, stream)
        self._journal.purge()

    def finish_purge(self) -> None:
        self._journal.finish_purge()

    def measure(
        self, namespace: str, dimensions: Mapping[str, str], values: Mapping[str, float], unit: str = "None"
    ) -> None:
        """Note values for the next flush. Equal values in one second are stored once, with their count."""
        where, second = tuple(dimensions.items()), int(time.time())
        with self._lock:
            self._waiting.update(
                Datapoint(namespace, name, where, unit, second, v) for name, v in values.items()
            )

    def flush(self) -> None:
        with self._lock:
            points, self._waiting = list(self._waiting.items()), Counter()
            if points:
                self._display.show_points(points)
        if points:
            self._write("INSERT INTO metrics VALUES (?, ?)", time.time(), json.dumps(points))

    def _write(self, statement: str, *values: object) -> None:
        try:
            self._journal.query(statement, *values)
        except sqlite3.OperationalError as error:
            log.warning("Logs and metrics are not being kept on disk: %s", error)
