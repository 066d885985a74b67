"""Data capture: an endpoint's requests and answers, written to S3 in SageMaker's format."""

import base64
import json
import logging
import queue
import random
import threading
import time
import uuid
from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from nestling.local.messages import Document, invalid
from nestling.local.sagemaker.schema import accept_only
from nestling.local.sagemaker.storage import Storage, join, split

# On AWS, files arrive after a couple of minutes.
_GATHER_SECONDS = 0.2
# Past this many unwritten requests, new ones are dropped, so that capture never holds one up.
_BACKLOG = 256

log = logging.getLogger(__name__)


def check_capture(config: Document, variants: list[Document]) -> None:
    accept_only(config, "EnableCapture InitialSamplingPercentage DestinationS3Uri CaptureOptions KmsKeyId")
    split(config["DestinationS3Uri"])
    if any("ServerlessConfig" in variant for variant in variants):
        raise invalid("DataCaptureConfig is not supported for serverless endpoints.")


class Payload(NamedTuple):
    content_type: str
    body: bytes


class Exchange(NamedTuple):
    endpoint: str
    variant: Document
    input: Payload
    output: Payload
    inference_id: str | None
    time: datetime


class Capture:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._waiting = queue.Queue[Exchange](_BACKLOG)
        threading.Thread(target=self._write_for_ever, daemon=True).start()

    def offer(self, exchange: Exchange) -> None:
        config = exchange.variant.get("Capture") or {}
        if config.get("EnableCapture") and random.random() * 100 < config["InitialSamplingPercentage"]:
            try:
                self._waiting.put_nowait(exchange)
            except queue.Full:
                log.warning("A request to %s was not captured, as too many are waiting", exchange.endpoint)

    def _write_for_ever(self) -> None:
        while True:
            gathered = [self._waiting.get()]
            time.sleep(_GATHER_SECONDS)
            gathered += [self._waiting.get() for _ in range(self._waiting.qsize())]
            files = defaultdict(list)
            for each in gathered:
                variant = each.variant
                parts = each.endpoint, variant["VariantName"], f"{each.time:%Y/%m/%d/%H}"
                folder = join(variant["Capture"]["DestinationS3Uri"], *parts)
                files[variant["Serving"]["Role"], folder].append(each)
            for (role, folder), exchanges in files.items():
                name = f"{exchanges[0].time:%M-%S-%f}"[:-3] + f"-{uuid.uuid4()}.jsonl"
                try:
                    self._storage.write(role, join(folder, name), map(_line, exchanges))
                except Exception:
                    log.exception("Captured requests could not be written to %s", folder)


def _line(exchange: Exchange) -> bytes:
    modes = {option["CaptureMode"] for option in exchange.variant["Capture"]["CaptureOptions"]}
    captured = {
        f"endpoint{mode}": {
            "observedContentType": payload.content_type,
            "mode": mode.upper(),
            "data": base64.b64encode(payload.body).decode(),
            "encoding": "BASE64",
        }
        for mode, payload in (("Input", exchange.input), ("Output", exchange.output))
        if modes & {mode, "InputAndOutput"}
    }
    metadata = {
        "eventId": str(uuid.uuid4()),
        **({"inferenceId": exchange.inference_id} if exchange.inference_id else {}),
        "inferenceTime": f"{exchange.time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
    }
    line = {"captureData": captured, "eventMetadata": metadata, "eventVersion": "0"}
    return json.dumps(line).encode() + b"\n"
