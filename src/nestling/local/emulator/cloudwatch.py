"""Shows the journal's logs and metrics in ministack's CloudWatch, and evaluates its alarms."""

import math
import operator
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ministack.core.responses import error_response_json, json_response
from ministack.services import cloudwatch, cloudwatch_logs, sqs

from nestling.local.emulator import server
from nestling.local.messages import Document
from nestling.local.monitoring import Datapoint

_LOG_PAGE = 10_000
_COMPARISONS = {
    "GreaterThanThreshold": operator.gt,
    "GreaterThanOrEqualToThreshold": operator.ge,
    "LessThanThreshold": operator.lt,
    "LessThanOrEqualToThreshold": operator.le,
}


class _Journalled(list[Document]):
    """Entries that the journal replays at start-up, and that snapshots therefore leave out."""

    def __deepcopy__(self, memo: Any) -> list[Document]:
        return []


class CloudWatch:
    def __init__(self) -> None:
        # ministack's evaluation ignores dimensions, so one endpoint's errors would alarm for all.
        cloudwatch._evaluate_alarm = _evaluate
        # Eviction copies every series, on every request. Once for each start is enough.
        cloudwatch._evict_old_metrics()
        cloudwatch._evict_old_metrics = lambda: None
        # ministack's ignores logStreamNamePrefix, and drops what does not fit one page.
        cloudwatch_logs._filter_log_events = _filter_events
        cloudwatch_logs._get_log_events = partial(_get_events, cloudwatch_logs._get_log_events)

    def on_deletion(self, forget: Callable[[str, str | None], None]) -> None:
        """Call `forget` with the group and the stream of each deletion of logs."""

        def delete(original: Callable[[Document], Any], request: Document) -> Any:
            forget(request.get("logGroupName", ""), request.get("logStreamName"))
            return original(request)

        cloudwatch_logs._delete_log_stream = partial(delete, cloudwatch_logs._delete_log_stream)
        cloudwatch_logs._delete_log_group = partial(delete, cloudwatch_logs._delete_log_group)

    def metric_filters(self, group: str) -> list[Document]:
        filters = list(cloudwatch_logs._metric_filters._data.values())
        return [each for each in filters if each["logGroupName"] == group]

    def show_log(self, group: str, stream: str, at: float, lines: Sequence[str]) -> None:
        server.soon(partial(_append_lines, group, stream, int(at * 1000), lines))

    def show_points(self, points: Sequence[tuple[Datapoint, int]]) -> None:
        server.soon(partial(_append_points, points))

    def measure_queues(self) -> None:
        """Publish the depth of each queue that holds messages, which dead-letter alarms watch."""
        server.on_loop(_measure_queues)

    def evaluate(self) -> None:
        server.on_loop(cloudwatch._evaluate_all_alarms)

    def states(self, names: Iterable[str]) -> dict[str, str]:
        """The present state of each named alarm that exists."""
        self.evaluate()
        alarms = {
            name: cloudwatch._alarms.get(name) or cloudwatch._composite_alarms.get(name) for name in names
        }
        return {name: alarm["StateValue"] for name, alarm in alarms.items() if alarm}


def _append_lines(group: str, name: str, at: int, lines: Sequence[str]) -> None:
    if group not in cloudwatch_logs._log_groups:
        cloudwatch_logs._create_log_group({"logGroupName": group})
    streams = cloudwatch_logs._log_groups[group]["streams"]
    if name not in streams:
        cloudwatch_logs._create_log_stream({"logGroupName": group, "logStreamName": name})
    stream = streams[name]
    if not isinstance(stream["events"], _Journalled):
        stream["events"] = _Journalled()
    position = len(stream["events"])
    at = max(at, stream["events"][-1]["timestamp"]) if position else at
    events = [
        {"timestamp": at, "ingestionTime": at, "message": line, "eventId": f"{at}{number:012d}{name}"}
        for number, line in enumerate(lines, position)
    ]
    cloudwatch_logs._append_log_events(stream, events)


def _get_events(get: Callable[[Document], Any], request: Document) -> Any:
    """On AWS any page may be empty, the first of a tail above all, so here that one always is."""
    is_tail = "limit" in request and not (request.get("startFromHead") or "nextToken" in request)
    return get(request | {"limit": 0} if is_tail else request)


def _filter_events(request: Document) -> Any:
    name = cloudwatch_logs._resolve_log_group_name(request)
    if not (group := cloudwatch_logs._log_groups.get(name)):
        return error_response_json(
            "ResourceNotFoundException", "The specified log group does not exist.", 400
        )
    matches = cloudwatch_logs._compile_filter_pattern(request.get("filterPattern", ""))
    prefix, wanted = request.get("logStreamNamePrefix", ""), request.get("logStreamNames")
    events = [
        {**event, "logStreamName": stream}
        for stream, content in group["streams"].items()
        if stream.startswith(prefix) and (not wanted or stream in wanted)
        for event in content["events"]
        if request.get("startTime", 0) <= event["timestamp"] <= request.get("endTime", math.inf)
        and matches(event["message"])
    ]
    events.sort(key=operator.itemgetter("timestamp"))
    start = int(request.get("nextToken", 0))
    end = start + request.get("limit", _LOG_PAGE)
    return json_response(
        {"events": events[start:end], **({"nextToken": str(end)} if end < len(events) else {})}
    )


def _append_points(points: Sequence[tuple[Datapoint, int]]) -> None:
    for point, count in points:
        dimensions = dict(point.dimensions)
        key = (point.namespace, point.name, cloudwatch._dims_key(dimensions))
        if not isinstance(series := cloudwatch._metrics.get(key, []), _Journalled):
            series = cloudwatch._metrics[key] = _Journalled(series)
        series.append(
            {
                "Timestamp": point.time,
                "Unit": point.unit,
                "Dimensions": dimensions,
                "Value": float(point.value),
                "Count": float(count),
            }
        )


def _measure_queues() -> None:
    for queue in sqs._queues.values():
        if visible := sum(message["visible_at"] <= time.time() for message in queue["messages"]):
            dimensions = {"QueueName": queue["name"]}
            cloudwatch.record_metric(
                "AWS/SQS", "ApproximateNumberOfMessagesVisible", visible, "Count", dimensions
            )


def _breaches(alarm: Document) -> list[bool | None]:
    """For each period up to now, whether it breaches the threshold; None where it has no data."""
    dimensions = {entry["Name"]: entry["Value"] for entry in alarm.get("Dimensions") or []}
    key = (alarm["Namespace"], alarm["MetricName"], cloudwatch._dims_key(dimensions))
    periods: list[list[Document]] = [[] for _ in range(int(alarm.get("EvaluationPeriods") or 1))]
    now, length = time.time(), int(alarm.get("Period") or 60)
    for point in cloudwatch._metrics.get(key, []):
        if (age := int(max(now - point["Timestamp"], 0) // length)) < len(periods):
            periods[age].append(point)
    statistic = alarm.get("ExtendedStatistic") or alarm["Statistic"]
    values = [cloudwatch._stat_value(cloudwatch._calc_stats(p), statistic, p) if p else None for p in periods]
    compare = _COMPARISONS[alarm["ComparisonOperator"]]
    return [None if value is None else compare(value, float(alarm["Threshold"])) for value in values]


def _evaluate(alarm: Document) -> None:
    if not alarm.get("MetricName"):
        return
    missing = {"breaching": True, "notBreaching": False}.get(alarm.get("TreatMissingData", ""))
    breaches = [missing if breach is None else breach for breach in _breaches(alarm)]
    known = [breach for breach in breaches if breach is not None]
    before = alarm["StateValue"]
    if known:
        needed = min(int(alarm.get("DatapointsToAlarm") or len(breaches)), len(known))
        state = "ALARM" if sum(known) >= needed else "OK"
    else:
        state = before if alarm.get("TreatMissingData") == "ignore" else "INSUFFICIENT_DATA"
    if state != before:
        reason = (
            f"{sum(known)} of the last {len(breaches)} periods breached the threshold {alarm['Threshold']}."
        )
        alarm.update(StateValue=state, StateReason=reason, StateUpdatedTimestamp=int(time.time()))
        cloudwatch._record_history(alarm["AlarmName"], before, state, reason)
        cloudwatch._dispatch_alarm_actions(alarm, before, state, reason)
        cloudwatch._evaluate_parent_alarms(alarm)
