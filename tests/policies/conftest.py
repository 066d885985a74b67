from types import SimpleNamespace

import pytest

from nestling.client.progress import ProgressReporter
from nestling.client.project import Project
from tests.api.conftest import call  # noqa: F401
from tests.pipeline.conftest import services  # noqa: F401
from tests.policies import colours


@pytest.fixture(autouse=True)
def few_known_images(monkeypatch):
    """Each takes moto a while to fetch, and no release is made here."""
    monkeypatch.setattr("training.evaluation.candidate.KNOWN_IMAGES", 3)


@pytest.fixture
def project(services, monkeypatch):  # noqa: F811
    """moto sends no event, so the client's wait for one takes the run to its end."""
    monkeypatch.setattr("nestling.client.evaluations.await_run", colours.started_by)
    return Project(SimpleNamespace(open=lambda: services, progress=ProgressReporter()), "tiles")
