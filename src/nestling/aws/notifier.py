"""Publishes notifications to the stack's topic, and metrics for its dashboard."""

import logging
import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

from botocore.exceptions import BotoCoreError, ClientError

from nestling.aws.clients import Clients
from nestling.aws.stack import Stack

Notification = Literal[
    "awaiting approval",
    "approved",
    "declined",
    "failed",
    "live",
    "rolled back",
    "release failed",
    "still serving",
    "ignored",
    "restoring",
    "needs attention",
    "drifted",
]
_COMMAND = re.compile(r"`(nestling [^`\n]+)`")


PutMetric = Callable[[str, str, float, dict[str, str]], None]
"""Takes a namespace, a name, a value and dimensions."""


class Notifier:
    """A failure is only logged. The outcome is already recorded, and must not be reported as a bad one."""

    def __init__(self, clients: Clients, stack: Stack, put_metric: PutMetric | None = None) -> None:
        self._clients, self._stack = clients, stack
        self._put_metric = put_metric or self._put_metric_data

    def notify(
        self,
        project: str,
        news: Notification,
        headline: str,
        details: Iterable[str] = (),
        *,
        run: str | None = None,
        version: int | None = None,
    ) -> None:
        """Each command in backticks is made to name this stack, if it needs to."""
        fields = {"stack": self._stack.name, "project": project, "news": news, "run": run, "version": version}
        attributes = {name: str(value) for name, value in fields.items() if value}
        message = _COMMAND.sub(rf"`\1{self._stack.option}`", "\n\n".join([headline, *details]))
        try:
            self._clients["sns"].publish(
                TopicArn=self._stack.topic,
                Subject=f"{self._stack.name} {project}: {news}",
                Message=message,
                MessageAttributes={
                    k: {"DataType": "String", "StringValue": v} for k, v in attributes.items()
                },
            )
        except (BotoCoreError, ClientError):
            logging.getLogger(__name__).exception("Could not publish the notification: %s", headline)
        self.metric(news, 1)

    def metric(self, name: str, value: float, **dimensions: str) -> None:
        try:
            self._put_metric(f"nestling/{self._stack.name}", name, value, dimensions)
        except (BotoCoreError, ClientError):
            logging.getLogger(__name__).exception("Could not publish the metric %s", name)

    def _put_metric_data(self, namespace: str, name: str, value: float, dimensions: dict[str, str]) -> None:
        """For a command, which has no log that CloudWatch could read a metric from."""
        listed: Any = [{"Name": key, "Value": text} for key, text in dimensions.items()]
        self._clients["cloudwatch"].put_metric_data(
            Namespace=namespace, MetricData=[{"MetricName": name, "Dimensions": listed, "Value": value}]
        )
