"""What the handlers share: the logger, and adapters that outlive one invocation."""

from functools import cache

from aws_lambda_powertools import Logger

from nestling.pipeline.services import Services

logger = Logger(service="nestling")


@cache
def services() -> Services:
    return Services.from_environment()
