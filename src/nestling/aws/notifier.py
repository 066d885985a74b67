"""Telling people what happened, and counting it for the dashboard."""

import logging
from collections.abc import Iterable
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


class Notifier:
    def __init__(self, clients: Clients, stack: Stack) -> None:
        self._clients, self._stack = clients, stack

    def tell(self, project: str, news: Notification, headline: str, details: Iterable[str] = ()) -> None:
        attributes = {"project": project, "news": news}
        try:
            self._clients["sns"].publish(
                TopicArn=self._stack.topic,
                Subject=f"{self._stack.name} {project}: {news}",
                Message="\n\n".join([headline, *details]),
                MessageAttributes={
                    k: {"DataType": "String", "StringValue": v} for k, v in attributes.items()
                },
            )
            self._clients["cloudwatch"].put_metric_data(
                Namespace=f"nestling/{self._stack.name}", MetricData=[{"MetricName": news, "Value": 1}]
            )
        except (BotoCoreError, ClientError):
            # The outcome is already recorded. Failing now would report a good run or release as a bad one.
            logging.getLogger(__name__).exception("Could not announce: %s", headline)

    def measure(self, project: str, name: str, value: float) -> None:
        """A metric of one project."""
        dimensions: Any = [{"Name": "project", "Value": project}]
        try:
            self._clients["cloudwatch"].put_metric_data(
                Namespace=f"nestling/{self._stack.name}",
                MetricData=[{"MetricName": name, "Dimensions": dimensions, "Value": value}],
            )
        except (BotoCoreError, ClientError):
            logging.getLogger(__name__).exception("Could not publish the metric %s", name)
