import json
import os
from unittest import mock

import pytest
from moto import mock_aws

from nestling.aws.bucket import Bucket
from nestling.aws.clients import Clients
from nestling.core.runs.tracking import MlflowRunRef, TrackingKeys
from nestling.core.settings import resolve
from training.tracking.runs import MlflowRuns
from training.tracking.server import create_database, mlflow

RUN = "birds-0123456789"


@pytest.fixture(scope="session")
def database(tmp_path_factory):
    uri = f"sqlite:///{tmp_path_factory.mktemp('a store')}/mlflow.db"
    create_database(uri)
    return uri


class World:
    """A run's bucket on moto, a real MLflow database, and the folders of a training job."""

    def __init__(self, folder, uri):
        self.folder, self.uri, self.clients = folder, uri, Clients()
        self.clients["s3"].create_bucket(Bucket="bucket")
        self.bucket, self.client = Bucket(self.clients, "bucket"), mlflow.MlflowClient(uri)
        self.output = folder / "output"
        self.output.mkdir()
        os.environ.update(
            SM_OUTPUT_DATA_DIR=str(self.output), NESTLING_MLFLOW_URI=uri, TRAINING_JOB_NAME="job-1"
        )

    def plan(self, trials=1, **tracking):
        settings = resolve({"tracking": tracking, "tuning": {"trials": trials}}).model_dump(mode="json")
        document = {"run": RUN, "project": "birds", "manifest": {"bucket": "bucket"}, "settings": settings}
        (self.folder / "plan.json").write_text(json.dumps(document))
        return self.folder

    def runs(self, **tracking):
        settings = resolve({"tracking": tracking})
        return MlflowRuns(self.clients, self.bucket, settings.tracking.server(self.uri), RUN, settings)

    @property
    def link(self):
        return self.bucket.find(TrackingKeys(RUN).link, MlflowRunRef)

    @property
    def logged(self):
        return self.client.get_run(self.link.run_id)

    def history(self, name):
        points = self.client.get_metric_history(self.link.run_id, name)
        return sorted((point.step, point.value) for point in points)

    def artifacts(self, folder):
        return sorted(file.path for file in self.client.list_artifacts(self.link.run_id, folder))


@pytest.fixture
def world(tmp_path, database):
    with mock.patch.dict(os.environ), mock_aws():
        yield World(tmp_path, database)
