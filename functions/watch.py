"""On a schedule: check the traffic of the projects that capture any, and remove captures that are old."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from functions.runtime import logger, services
from nestling.core.errors import NestlingError
from nestling.pipeline.watch import captures, checks


@logger.inject_lambda_context
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    started, failed = list[str](), []
    for project in services().bucket.folders("traffic/"):
        try:
            captures.expire(services(), project)
            started += filter(None, [checks.poll(services(), project)])
        except Exception:  # One project's trouble must not leave the others unwatched.
            logger.exception("Could not watch a project", project=project)
            failed.append(project)
    if failed:
        raise NestlingError(f"Could not watch {', '.join(failed)}. The function's log has the cause.")
    logger.info("Watched", started=started)
    return {"started": started}
