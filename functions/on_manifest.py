"""S3 "Object Created" under manifests/: start the upload's run."""

import os
from urllib.parse import unquote_plus

from aws_lambda_powertools.utilities.data_classes import S3EventBridgeNotificationEvent, event_source
from aws_lambda_powertools.utilities.typing import LambdaContext

from functions.runtime import clients, logger, services
from nestling.core.errors import InputError
from nestling.pipeline.train.trigger import trigger


@logger.inject_lambda_context
@event_source(data_class=S3EventBridgeNotificationEvent)
def handler(event: S3EventBridgeNotificationEvent, context: LambdaContext) -> dict[str, str | None]:
    run, created = None, event.detail.object
    if event.detail_type == "Object Created":
        try:
            run = _start(created.key, created.get("version-id"))
        except InputError as error:
            advice = f"{error} Upload manifests as manifests/<project>/<name>."
            services().notifier.notify("-", "ignored", f"{created.key} started no run.", [advice])
    logger.info("Handled an object", key=created.key, run=run)
    return {"run": run}


def _start(announced: str, version_id: str | None) -> str | None:
    machine, bucket = os.environ["NESTLING_TRAIN_MACHINE"], os.environ["NESTLING_BUCKET"]
    # AWS does not document whether the key is URL-encoded here. The version id tells which reading exists.
    readings = dict.fromkeys([announced, unquote_plus(announced)])
    return next(
        filter(None, (trigger(clients(), machine, bucket, key, version_id) for key in readings)), None
    )
