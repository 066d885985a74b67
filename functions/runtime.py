"""What the handlers share: the logger, and clients and adapters that outlive one invocation."""

import os
from functools import cache
from typing import TYPE_CHECKING

from aws_lambda_powertools import Logger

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

    return Services(clients(), Stack.from_environment(os.environ))
