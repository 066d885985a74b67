"""Reading the files that SageMaker's data capture writes."""

import base64
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

# The InferenceId of a release's own questions about known images, which are no caller's traffic.
RELEASE_CHECK = "nestling-release-check"


class CapturedRequest(NamedTuple):
    id: str
    time: datetime
    media_type: str
    body: bytes
    images: int
    """As many as were answered in JSON, and otherwise taken to be one."""


def read_captures(lines: Iterable[bytes]) -> Iterator[CapturedRequest]:
    """A line that is damaged is passed over, since the others are as good a sample without it."""
    for line in lines:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            if (captured := _parse(json.loads(line))).id != RELEASE_CHECK:
                yield captured


def _parse(record: dict[str, Any]) -> CapturedRequest:
    data, about = record["captureData"], record["eventMetadata"]
    asked, answered, reply = data["endpointInput"], data.get("endpointOutput", {}), {}
    if "json" in answered.get("observedContentType", ""):
        reply = json.loads(_body(answered))
    return CapturedRequest(
        id=about.get("inferenceId") or reply.get("id") or about["eventId"],
        time=datetime.fromisoformat(about["inferenceTime"]),
        media_type=asked["observedContentType"].partition(";")[0].strip().lower(),
        body=_body(asked),
        images=len(reply.get("predictions", ())) or 1,
    )


def _body(part: dict[str, str]) -> bytes:
    return base64.b64decode(part["data"]) if part["encoding"] == "BASE64" else part["data"].encode()
