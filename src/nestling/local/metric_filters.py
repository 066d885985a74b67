"""The metric values that a line of a log yields, by a metric filter or in the embedded metric format.

Patterns are plain terms, or JSON comparisons joined by && or ||, without brackets. Others match nothing.
"""

import json
import operator
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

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
