"""Reading the files that SageMaker's data capture writes."""

import base64
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

# The InferenceId of a release's smoke test, whose requests are no caller's traffic.
RELEASE_CHECK = "nestling-release-check"


class CapturedRequest(NamedTuple):
    id: str
    time: datetime
    media_type: str
    body: bytes
    images: int
    """The number of predictions in a JSON response. Any other request is taken to hold one image."""


def read_captures(lines: Iterable[bytes]) -> Iterator[CapturedRequest]:
    """The callers' requests. A damaged line is skipped, since the others are still a fair sample."""
    for line in lines:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            if (captured := parse_capture(json.loads(line))).id != RELEASE_CHECK:
                yield captured


def parse_capture(record: dict[str, Any]) -> CapturedRequest:
    data, metadata = record["captureData"], record["eventMetadata"]
    request, response, reply = data["endpointInput"], data.get("endpointOutput", {}), {}
    if "json" in response.get("observedContentType", ""):
        reply = json.loads(_body(response))
    return CapturedRequest(
        id=metadata.get("inferenceId") or reply.get("id") or metadata["eventId"],
        time=datetime.fromisoformat(metadata["inferenceTime"]),
        media_type=request["observedContentType"].partition(";")[0].strip().lower(),
        body=_body(request),
        images=len(reply.get("predictions", ())) or 1,
    )


def _body(part: dict[str, str]) -> bytes:
    return base64.b64decode(part["data"]) if part["encoding"] == "BASE64" else part["data"].encode()
