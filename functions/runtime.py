"""What the handlers share: logs, metrics, and the clients and adapters that outlive one invocation."""

import os
from functools import cache
from typing import TYPE_CHECKING

from aws_lambda_powertools import Logger, single_metric
from aws_lambda_powertools.metrics import MetricUnit

from nestling.aws.clients import Clients

if TYPE_CHECKING:
    from nestling.pipeline.services import Services

logger = Logger(service="nestling")


@cache
def clients() -> Clients:
    return Clients()


@cache
def services() -> "Services":
    # The trigger seldom needs these, and they would double its cold start.
    from nestling.aws.stack import Stack
    from nestling.pipeline.services import Services

    return Services(clients(), Stack.from_environment(os.environ), _log_metric)


def _log_metric(namespace: str, name: str, value: float, dimensions: dict[str, str]) -> None:
    """Write a metric to the log in the embedded metric format, which needs no call and no permission."""
    with single_metric(name, MetricUnit.Count, value, namespace=namespace) as metric:
        for key, text in dimensions.items():
            metric.add_dimension(key, text)
