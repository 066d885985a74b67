"""On a schedule: pick up uploads and approvals whose event never came, and executions that died."""

from dataclasses import asdict
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from functions.runtime import logger, services
from nestling.pipeline.operations.sweep import sweep


@logger.inject_lambda_context
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    swept = asdict(sweep(services(), reindex=event.get("reindex", False)))
    logger.info("Swept", **swept)
    return swept
