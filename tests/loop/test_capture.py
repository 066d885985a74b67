"""An answer's id, and the laptop's capture read back by the pipeline's reader."""

import io
import json
import queue
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
from flask import Flask

from nestling.core.errors import InputError
from nestling.core.settings import resolve
from nestling.core.traffic.captures import RELEASE_CHECK, read_captures
from nestling.local.sagemaker import capture
from nestling.local.sagemaker.capture import Capture, Exchange, Payload
from nestling.serving.inference import WRITERS, transform_fn
from tests.serving.conftest import model_dir, served  # noqa: F401
from tests.serving.models import CLASSES, GREEN, encoded, plain

TIME = datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC)
CONFIG = {
    "EnableCapture": True,
    "InitialSamplingPercentage": 100,
    "DestinationS3Uri": "s3://b/kept",
    "CaptureOptions": [{"CaptureMode": "Input"}, {"CaptureMode": "Output"}],
}


def exchange(id=None, **config):
    variant = {"VariantName": "AllTraffic", "Serving": {"Role": "r"}, "Capture": CONFIG | config}
    answer = Payload("application/json", json.dumps({"id": "made", "predictions": [{}, {}]}).encode())
    return Exchange("birds", variant, Payload("Image/PNG; x=1", b"\xff\n"), answer, id, TIME)


def test_an_answer_and_its_log_line_have_one_id_which_a_caller_may_choose(served, capsys):  # noqa: F811
    def ask(**headers):
        with Flask("server").test_request_context(headers=headers):
            id = transform_fn(served, encoded(plain(GREEN)), "image/png", None).json["id"]
        logged = json.loads(capsys.readouterr().err)
        assert logged == {"event": "answer", "id": id, "image": 0, "version": 7, "label": CLASSES[1]}
        return id

    assert ask() != ask()
    assert ask(**{"X-Amzn-SageMaker-Inference-Id": "order-17"}) == "order-17"


def test_captures_are_read_back_and_a_failed_write_costs_only_itself():
    files = queue.Queue()

    def write(role, uri, lines):
        files.put((uri, list(lines)))
        raise OSError("The disk is full.")

    writer = Capture(SimpleNamespace(write=write))
    writer.offer(exchange("unwanted", InitialSamplingPercentage=0))
    found = []
    for id in (None, "order-17", RELEASE_CHECK):
        writer.offer(exchange(id))
        uri, lines = files.get(timeout=60)
        assert uri.startswith("s3://b/kept/birds/AllTraffic/2026/03/04/05/")
        found += read_captures([b"{damaged", b"[]", *lines])
    assert found == [(id, TIME, "image/png", b"\xff\n", 2) for id in ("made", "order-17")]


@pytest.mark.parametrize("accept", WRITERS)
def test_every_image_of_a_batch_counts_whatever_the_reply(served, accept):  # noqa: F811
    np.save(batch := io.BytesIO(), np.stack([plain(GREEN)] * 3))
    reply = transform_fn(served, batch.getvalue(), "application/x-npy", accept)
    asked, answer = Payload("application/x-npy", batch.getvalue()), Payload(reply.content_type, reply.data)
    line = capture._line(Exchange("birds", {"Capture": CONFIG}, asked, answer, None, TIME))
    assert [each.images for each in read_captures([line])] == [3]


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({"monitor": {"capture": 0.005}}, "whole percentage"),
        ({"monitor": {"capture": 0.07}, "endpoint": {"serverless_memory_mb": 2048}}, "serverless endpoint"),
    ],
)
def test_what_sagemaker_cannot_capture_is_refused(layer, words):
    with pytest.raises(InputError, match=words):
        resolve(layer)
