import importlib
import io
import random
import sys
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from PIL import Image

from nestling.client.progress import ProgressReporter
from nestling.client.project import Project
from nestling.core.traffic.keys import captures
from nestling.local.sagemaker import capture
from nestling.local.sagemaker.capture import Exchange, Payload
from tests.api.conftest import call  # noqa: F401
from tests.pipeline.conftest import services  # noqa: F401
from tests.upgrade.freeze import COLOURS
from tests.upgrade.frozen import old  # noqa: F401

VARIANT = {"Capture": {"CaptureOptions": [{"CaptureMode": "Input"}]}}


def photo(colour, seed, light=1.0):
    """Like those that the first release's project was trained on, given one of its colours."""
    chance, buffer = random.Random(f"{colour}/{seed}"), io.BytesIO()
    pixels = bytes(int(light * (level + chance.randint(-50, 50))) for _ in range(36) for level in colour)
    Image.frombytes("RGB", (6, 6), pixels).save(buffer, "PNG")
    return buffer.getvalue()


def ordinary(seeds, light=1.0):
    return [photo(colour, seed, light) for seed in seeds for colour in COLOURS.values()]


@pytest.fixture
def send(old):  # noqa: F811
    """Writes images where an endpoint's capture would."""

    def send(images, media_type="image/png"):
        asked = (Payload(media_type, image) for image in images)
        lines = (capture._line(Exchange("e", VARIANT, a, a, None, datetime.now(UTC))) for a in asked)
        old.bucket.put(f"{captures('old')}{uuid.uuid4()}.jsonl", b"".join(lines))

    return send


@pytest.fixture
def jobs():
    """The modules of the jobs that were created."""
    return []


@pytest.fixture
def project(old, jobs, monkeypatch, tmp_path):  # noqa: F811
    """The first release's project on moto, whose processing jobs are run in this process."""

    def run(params, **_):
        jobs.append(params["AppSpecification"]["ContainerEntrypoint"][-1])
        monkeypatch.setattr(sys, "argv", ["job", *params["AppSpecification"]["ContainerArguments"]])
        importlib.import_module(jobs[-1]).main()

    old.clients["sagemaker"].meta.events.register("provide-client-params.sagemaker.CreateProcessingJob", run)
    return Project(
        SimpleNamespace(open=lambda: old, progress=ProgressReporter(), home=tmp_path / "home"), "old"
    )


@pytest.fixture
def told(old):  # noqa: F811
    """The messages that go to the topic."""
    messages = []
    old.clients["sns"].meta.events.register(
        "provide-client-params.sns.Publish", lambda params, **_: messages.append(params["Message"])
    )
    return messages
