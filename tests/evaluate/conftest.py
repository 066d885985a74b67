import sys
from types import SimpleNamespace

import pytest

from nestling.client.progress import ProgressReporter
from nestling.client.project import Project
from tests.api.conftest import call  # noqa: F401
from tests.pipeline.conftest import services  # noqa: F401
from tests.upgrade.frozen import old  # noqa: F401
from training.jobs import evaluate_set


@pytest.fixture
def jobs():
    """The requests of the jobs that were created."""
    return []


@pytest.fixture
def project(old, jobs, monkeypatch):  # noqa: F811
    """The first release's project on moto, whose processing jobs are run in this process."""

    def run(params, **_):
        jobs.append(params)
        monkeypatch.setattr(sys, "argv", ["job", *params["AppSpecification"]["ContainerArguments"]])
        evaluate_set.main()

    old.clients["sagemaker"].meta.events.register("provide-client-params.sagemaker.CreateProcessingJob", run)
    return Project(SimpleNamespace(open=lambda: old, progress=ProgressReporter()), "old")
