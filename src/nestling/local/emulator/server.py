"""ministack as a handler inside our event loop.

Its own start-up never runs: that would open other listeners, run init scripts and reach for Docker.
"""

import asyncio
import json
from collections.abc import Callable, MutableMapping
from typing import Any, TypeVar

from ministack import app
from ministack.core import router
from ministack.services import eventbridge

from nestling.local.home import ACCOUNT, REGION
from nestling.local.messages import Document, Request, Response, ServiceError

T = TypeVar("T")

# The rest of ministack starts containers, opens ports or calls out.
SERVICES = {
    *("apigateway", "cloudformation", "dynamodb", "events", "iam", "kms", "lambda", "logs", "monitoring"),
    *("s3", "secretsmanager", "sns", "sqs", "ssm", "states", "sts", "tagging"),
}


def start() -> None:
    app._MAIN_LOOP = asyncio.get_running_loop()
    eventbridge.start_scheduler()


def on_loop(action: Callable[[], T]) -> T:
    """Run something between requests, which are the only other users of ministack's unlocked tables."""

    async def run() -> T:
        return action()

    return asyncio.run_coroutine_threadsafe(run(), app._MAIN_LOOP).result()


def soon(action: Callable[[], None]) -> None:
    """Like `on_loop` without waiting. Any request that comes later sees the effect."""
    app._MAIN_LOOP.call_soon_threadsafe(action)


def route(request: Request) -> tuple[str, dict[str, list[str]]]:
    """The service that ministack would hand this request to, and the parameters in its query or form."""
    parameters = app._routing_params(
        request.method, request.path, request.headers, request.body, request.query
    )
    if app._parse_execute_api_url(request.headers["host"], request.path):
        return "execute-api", parameters
    service = str(router.detect_service(request.method, request.path, request.headers, parameters))
    if service not in SERVICES or request.path.startswith(("/_ministack", "/_localstack")):
        raise ServiceError("UnsupportedOperation", f"The laptop does not offer {service} at {request.path}.")
    return service, parameters


def decode_chunks(request: Request) -> None:
    try:
        request.body = app._decode_aws_chunked_body(request.body, request.headers)
    except app._IncompleteRequestBody as error:
        raise ServiceError("IncompleteBody", str(error)) from error


async def forward(scope: MutableMapping[str, Any], body: bytes) -> Response:
    reply, parts = Response(), []
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> Document:
        return unread.pop() if unread else {"type": "http.disconnect"}

    async def send(message: Document) -> None:
        if message["type"] == "http.response.start":
            headers = {name.decode().lower(): value.decode("latin-1") for name, value in message["headers"]}
            reply.status = message["status"]
            reply.headers = {
                n: v for n, v in headers.items() if not n.startswith(("access-control-", "date"))
            }
        parts.append(message.get("body", b""))

    await app.app(scope, receive, send)
    reply.body = b"".join(parts)
    return reply


def publish(source: str, detail_type: str, resource: str, detail: Document) -> None:
    """Put one of AWS's own events on the default bus."""
    event = {
        "EventId": eventbridge.new_uuid(),
        "Source": source,
        "DetailType": detail_type,
        "Detail": json.dumps(detail),
        "EventBusName": "default",
        "Time": int(eventbridge._now_ts()),
        "Resources": [resource],
        "Account": ACCOUNT,
        "Region": REGION,
    }
    soon(lambda: eventbridge._dispatch_event(event))
