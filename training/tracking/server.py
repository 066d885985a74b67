"""Reaching an MLflow server or database."""

import os
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

# MLflow reads these as it is imported, so every module here takes MLflow from this one.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
os.environ["MLFLOW_LOG_UV_FILES"] = "false"  # A lock file in the working folder is not the model's.
# By default it keeps trying a dead server for four minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")

import mlflow

from nestling.aws.clients import Clients
from nestling.core.settings.schema import TrackingSettings

__all__ = ["artifact_root", "connect", "mlflow"]

_SQLITE = "sqlite:///"


def connect(clients: Clients, uri: str, settings: TrackingSettings) -> mlflow.MlflowClient:
    if settings.token_secret:
        token = (
            clients["secretsmanager"].get_secret_value(SecretId=settings.token_secret)["SecretString"].strip()
        )
        if not (token.isascii() and token.isprintable()):
            # An HTTP library would refuse it too, in words that repeat it.
            raise ValueError(f"The secret {settings.token_secret} must hold just the token, on one line.")
        if uri == "databricks":
            os.environ.update(DATABRICKS_HOST=settings.databricks_host, DATABRICKS_TOKEN=token)
        else:
            os.environ["MLFLOW_TRACKING_TOKEN"] = token
    if uri.startswith(_SQLITE):
        create_database(uri)
    if uri.startswith("arn:"):
        # SageMaker's plugin signs and routes each request by the global URI, not by the client's.
        mlflow.set_tracking_uri(uri)
    return mlflow.MlflowClient(uri)


def artifact_root(uri: str, bucket: str) -> str | None:
    """Where artifacts go if no server chooses. MLflow's default, the working folder, dies with the job."""
    if uri.startswith(_SQLITE):
        return _beside(_database(uri))
    return f"s3://{bucket}/mlflow" if uri.startswith(("postgresql", "mysql", "mssql")) else None


def create_database(uri: str) -> None:
    """Built aside and then linked in, since a migration that is killed, or races another, breaks it."""
    path = _database(uri)
    if path.exists():
        return
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        fresh = Path(scratch, path.name)
        SqlAlchemyStore(f"{_SQLITE}{fresh}", _beside(path)).engine.dispose()
        with closing(sqlite3.connect(fresh)) as database:
            database.execute("PRAGMA journal_mode = WAL")  # So that the UI's reads never hold up a job.
        with suppress(FileExistsError):
            path.hardlink_to(fresh)


def _database(uri: str) -> Path:
    from sqlalchemy import make_url

    return Path(make_url(uri).database or "").absolute()


def _beside(database: Path) -> str:
    return database.with_name("artifacts").as_uri()


if __name__ == "__main__":
    create_database(sys.argv[1])
