"""S3 "Object Created" under manifests/: start the upload's run."""

from typing import Any
from urllib.parse import unquote_plus

from aws_lambda_powertools.utilities.typing import LambdaContext

from functions.runtime import logger, services
from nestling.pipeline.train import intake


@logger.inject_lambda_context
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, str | None]:
    if event.get("detail-type") != "Object Created":
        return {"run": None}
    created = event["detail"]["object"]
    # AWS does not document whether the key is URL-encoded here. The version id tells which reading exists.
    for key in dict.fromkeys([created["key"], unquote_plus(created["key"])]):
        if run := intake.on_object(services(), key, created.get("version-id")):
            logger.info("The upload has its run", run=run.id, key=key)
            return {"run": run.id}
    logger.info("The object is no manifest", key=created["key"])
    return {"run": None}
