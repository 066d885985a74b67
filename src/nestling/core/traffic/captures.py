"""Reading the files that SageMaker's data capture writes."""

import base64
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

# The InferenceId of a release's smoke test, whose requests are no caller's traffic.
RELEASE_CHECK = "nestling-release-check"
_NPY_ROWS = re.compile(rb"'shape': \((\d+),")


class CapturedRequest(NamedTuple):
    id: str
    time: datetime
    media_type: str
    body: bytes
    images: int
    """The number of predictions in its response, or 1 if that has none or was not captured."""


def read_captures(lines: Iterable[bytes]) -> Iterator[CapturedRequest]:
    """The callers' requests. A damaged line is skipped, since the others are still a fair sample."""
    for line in lines:
        with suppress(ValueError, LookupError, TypeError, AttributeError, csv.Error):
            if (captured := parse_capture(json.loads(line))).id != RELEASE_CHECK:
                yield captured


def parse_capture(record: dict[str, Any]) -> CapturedRequest:
    data, metadata = record["captureData"], record["eventMetadata"]
    request, response, reply = data["endpointInput"], data.get("endpointOutput", {}), {}
    reply_type, images = response.get("observedContentType", ""), 0
    if "json" in reply_type:
        reply = json.loads(_body(response))
        images = len(reply.get("predictions", ()))
    elif "csv" in reply_type:
        images = sum(1 for _ in csv.reader(io.StringIO(_body(response).decode())))
    elif "npy" in reply_type and (shape := _NPY_ROWS.search(_body(response))):
        images = int(shape[1])
    return CapturedRequest(
        id=metadata.get("inferenceId") or reply.get("id") or metadata["eventId"],
        time=datetime.fromisoformat(metadata["inferenceTime"]),
        media_type=request["observedContentType"].partition(";")[0].strip().lower(),
        body=_body(request),
        images=images or 1,
    )


def _body(part: dict[str, str]) -> bytes:
    return base64.b64decode(part["data"]) if part["encoding"] == "BASE64" else part["data"].encode()
