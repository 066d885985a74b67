"""Logs and metrics of jobs, endpoints and functions: written to a journal, then shown in CloudWatch."""

import json
import logging
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol

from nestling.local.database import Database
from nestling.local.messages import Document
from nestling.local.metric_filters import embedded_readings, readings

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
