"""The stack's one door. It runs code for whoever gets through, so browsers and strangers do not."""

import asyncio
import logging
import re
import uuid
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from contextlib import closing
from typing import Any
from urllib.parse import parse_qs

from nestling.local.access import Access
from nestling.local.emulator import iam, server
from nestling.local.emulator.signatures import Signature
from nestling.local.emulator.snapshot import Snapshots
from nestling.local.messages import Request, Response, ServiceError, as_service_error
from nestling.local.s3.api import ObjectApi
from nestling.local.s3.wire import xml_reply

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Handler = Callable[[Request], Response]

_OUR_HOSTS = re.compile(
    r"(127\.0\.0\.1|localhost|host\.docker\.internal|[a-z0-9]+\.execute-api\.localhost)(:\d+)?"
)
_SIGNED_FOR = re.compile(r"/([a-z0-9-]+)/aws4_request")
_READS = re.compile(r"(Describe|Get|List|Filter|Query|Scan|BatchGet|Simulate|Validate)")
_INVOKES = re.compile(r"/functions/[^/]+/invocations$")
_MOST_BYTES = 1 << 30

log = logging.getLogger(__name__)


class Gateway:
    """An ASGI application. What is not about objects or in `services` goes on to ministack."""

    def __init__(
        self, access: Access, objects: ObjectApi, services: Mapping[str, Handler], snapshots: Snapshots
    ) -> None:
        self._access, self._objects, self._services, self._snapshots = access, objects, services, snapshots

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        request = _request(scope)
        try:
            reply = await self._answer(request, scope, receive)
        except Exception as error:
            if not isinstance(error, ServiceError):
                log.exception("%s %s failed", request.method, request.path)
            reply = self._refusal(request, as_service_error(error))
        await _send(reply, request, send)

    async def _answer(self, request: Request, scope: Message, receive: Receive) -> Response:
        if "origin" in request.headers or not _OUR_HOSTS.fullmatch(request.headers.get("host", "")):
            raise ServiceError(
                "AccessDenied", "The local stack answers neither web pages nor other hosts.", 403
            )
        signature = Signature(request, self._access)
        request.body = await _read_body(request, receive)
        signature.verify(request)
        if signature.service == "s3" and self._objects.serves(request):
            server.decode_chunks(request)
            return await asyncio.to_thread(self._objects.handle, request)
        if handler := self._services.get(signature.service):
            return await asyncio.to_thread(handler, request)
        service, parameters = server.route(request)
        if request.role:
            for action, resource in iam.needed(service, request, parameters):
                self._access.require(request.role, action, resource, iam.conditions(service, request))
        reply = await server.forward(scope, request.body)
        operation = parameters.get("Action", [request.headers.get("x-amz-target", "").rpartition(".")[2]])[0]
        # What an invoked function changes, it changes through requests of its own.
        reads = request.method in ("GET", "HEAD") or _READS.match(operation) or _INVOKES.search(request.path)
        if not reads and reply.status < 400:
            self._snapshots.changed()
        if operation == "DeleteItem":  # Once the call has returned, the item is gone from the disk too.
            await asyncio.to_thread(self._snapshots.save)
        return reply

    def _refusal(self, request: Request, error: ServiceError) -> Response:
        credential = request.headers.get("authorization") or request.parameter("X-Amz-Credential")
        service = found[1] if (found := _SIGNED_FOR.search(credential)) else "s3"
        if service == "s3":
            return xml_reply("Error", [("Code", error.code), ("Message", error.message)], error.status)
        if service in server.SERVICES:
            return iam.refusal(service, request, error)
        reply = Response.json({"__type": error.code, "Message": error.message, **error.details}, error.status)
        reply.headers["x-amzn-errortype"] = error.code
        return reply


def _request(scope: Message) -> Request:
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    query = parse_qs(scope["query_string"].decode("latin-1"), keep_blank_values=True)
    return Request(scope["method"], scope["path"], scope["raw_path"].decode("latin-1"), query, headers)


async def _read_body(request: Request, receive: Receive) -> bytes:
    too_large = ServiceError("EntityTooLarge", "A request can carry at most 1 GiB. Use a multipart upload.")
    if int(request.headers.get("content-length", 0)) > _MOST_BYTES:
        raise too_large
    parts, size = [], 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise ServiceError("IncompleteBody", "The connection closed before the request was complete.")
        parts.append(message.get("body", b""))
        if (size := size + len(parts[-1])) > _MOST_BYTES:
            raise too_large
        if not message.get("more_body"):
            return b"".join(parts)


async def _send(reply: Response, request: Request, send: Send) -> None:
    headers = {"x-amzn-requestid": str(uuid.uuid4()), **reply.headers}
    if isinstance(reply.body, bytes) and reply.status not in (204, 304):
        headers.setdefault("content-length", str(len(reply.body)))
    if reply.status >= 400 and "expect" in request.headers:
        # The client may be holding back a body that the server would otherwise go on waiting for.
        headers["connection"] = "close"
    encoded = [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": reply.status, "headers": encoded})
    if isinstance(reply.body, bytes):
        await send({"type": "http.response.body", "body": reply.body})
        return
    with closing(reply.body) as chunks:
        for chunk in chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})
