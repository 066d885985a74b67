import json

import pytest

from nestling.local.monitoring import MetricReading, embedded_readings, readings
from tests.local.stack import eventually, unique

LINE = json.dumps({"event": "prediction", "score": 0.5, "model": {"version": 3}})


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ('{ $.event = "prediction" }', True),
        ("{ $.event = prediction && $.model.version >= 3 }", True),
        ("{ $.missing = 1 || $.score < 1 }", True),
        ("{ $.score = * }", True),
        ('{ $.event != "prediction" }', False),
        ("{ $.event = prediction && $.score > 0.5 }", False),
        ("prediction score", True),
        ("prediction wren", False),
    ],
)
def test_a_metric_filter_counts_the_lines_that_match(pattern, matches):
    counting = {"metricNamespace": "N", "metricName": "M", "metricValue": "1"}
    metric_filter = {"filterPattern": pattern, "metricTransformations": [counting]}
    assert list(readings(metric_filter, LINE)) == [MetricReading("N", {}, {"M": 1}, "None")] * matches
    assert list(readings(metric_filter, "plain text")) == []


def test_embedded_metrics_are_read():
    directive = {
        "Namespace": "N",
        "Dimensions": [["project"]],
        "Metrics": [{"Name": "Runs", "Unit": "Count"}],
    }
    line = json.dumps({"_aws": {"CloudWatchMetrics": [directive]}, "project": "birds", "Runs": [1.0]})
    assert list(embedded_readings(line)) == [MetricReading("N", {"project": "birds"}, {"Runs": 1}, "Count")]


def test_an_alarm_watches_only_its_own_dimensions(stack):
    cloudwatch, name = stack["cloudwatch"], unique()

    def state_after(project):
        datum = {"MetricName": name, "Value": 5, "Dimensions": [{"Name": "project", "Value": project}]}
        cloudwatch.put_metric_data(Namespace="Tiny", MetricData=[datum])
        return cloudwatch.describe_alarms(AlarmNames=[name])["MetricAlarms"][0]["StateValue"]

    cloudwatch.put_metric_alarm(
        AlarmName=name,
        Namespace="Tiny",
        MetricName=name,
        Dimensions=[{"Name": "project", "Value": "birds"}],
        Statistic="Sum",
        Period=60,
        EvaluationPeriods=1,
        Threshold=10,
        ComparisonOperator="GreaterThanOrEqualToThreshold",
    )
    assert list(map(state_after, ["beans", "birds", "birds"])) == ["INSUFFICIENT_DATA", "OK", "ALARM"]


def test_a_long_log_comes_in_pages(stack):
    name = stack.process("for n in range(25): print(n)")["ProcessingJobName"]
    paginator = stack["logs"].get_paginator("filter_log_events")
    pages = paginator.paginate(
        logGroupName="/aws/sagemaker/ProcessingJobs",
        logStreamNamePrefix=name,
        PaginationConfig={"PageSize": 10},
    )
    assert list(pages.search("events[].message")) == [str(number) for number in range(25)]


@pytest.mark.long
def test_a_scheduled_rule_fires_and_its_queue_is_measured(stack):
    stack["sqs"].create_queue(QueueName="ticks")
    stack["events"].put_rule(Name="tick", ScheduleExpression="rate(1 minute)")
    stack["events"].put_targets(
        Rule="tick", Targets=[{"Id": "1", "Arn": "arn:aws:sqs:us-east-1:000000000000:ticks"}]
    )
    depth = ("AWS/SQS", "ApproximateNumberOfMessagesVisible")
    assert eventually(lambda: stack.statistics(*depth, QueueName="ticks")[1], 240) >= 1
    assert stack.messages("ticks")[0]["detail-type"] == "Scheduled Event"


def test_a_deleted_log_stream_is_gone_from_the_disk(stack):
    word, group = unique("forget"), "/aws/sagemaker/ProcessingJobs"
    name = stack.process(f"print({word!r}.upper())")["ProcessingJobName"]

    def is_on_disk():
        return any(word.upper().encode() in path.read_bytes() for path in stack.home.glob("data/*.db*"))

    assert is_on_disk()
    (stream,) = stack["logs"].describe_log_streams(logGroupName=group, logStreamNamePrefix=name)["logStreams"]
    stack["logs"].delete_log_stream(logGroupName=group, logStreamName=stream["logStreamName"])
    assert not is_on_disk()
