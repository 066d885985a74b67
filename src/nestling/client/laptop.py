"""Starting the local stack, with this application deployed on it."""

import json
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import EndpointConnectionError

from nestling import bundles
from nestling.aws.clients import Clients
from nestling.aws.stack import Stack
from nestling.client.progress import ProgressReporter
from nestling.core.errors import StackError
from nestling.core.storage.archives import as_zip
from nestling.local import control
from nestling.local.environment import Application, LocalConnection
from nestling.local.sessions import isolated_session
from nestling.pipeline.services import Services

STACK = "nestling"
PARAMETERS = {"BucketName": "nestling-local", "BakeSeconds": "1", "IsDefaultStack": "true"}


def is_up(home: Path) -> bool:
    return control.running(home) is not None


def require_up(home: Path) -> LocalConnection:
    if not (running := control.running(home)):
        raise StackError(f"The local stack in {home} stopped as soon as it had started.")
    return running


def environment(home: Path, services: Services) -> dict[str, str]:
    """The variables that point AWS's own tools at the local stack."""
    return require_up(home).environment() | {"NESTLING_BUCKET": services.bucket.name}


def mlflow_uri(home: Path) -> str:
    """A database, so that tracking needs no server process."""
    return f"sqlite:///{home / 'data' / 'mlflow' / 'mlflow.db'}"


def start(home: Path, progress: ProgressReporter) -> Services:
    if not is_up(home):
        progress.note(f"Starting the local stack in {home}", "dim")
    connection, fresh = control.up(home, application(home))

    def give_up_if_down(**attempt: Any) -> None:
        """boto3 would go on trying for over a minute, though no stopped stack comes back by itself."""
        if (error := attempt["caught_exception"]) and not is_up(home):
            raise EndpointConnectionError(endpoint_url=connection.endpoint_url) from error

    session = isolated_session(connection)
    session.register("needs-retry", give_up_if_down)
    clients = Clients(boto3.Session(botocore_session=session), connection.endpoint_url)
    services = Services(clients, Stack.discover(clients, STACK))
    if fresh:
        _resume_interrupted_work(services, progress)
    return services


def application(home: Path) -> Application:
    # The layer is empty, since the local stack's functions use this interpreter's packages.
    code = {".": as_zip(bundles.function_files()), "functions": as_zip({})}
    parameters = PARAMETERS | {"MlflowTrackingUri": mlflow_uri(home)}
    return Application(STACK, bundles.app_root() / "template.yaml", code, parameters)


def _resume_interrupted_work(services: Services, progress: ProgressReporter) -> None:
    response = services.clients["lambda"].invoke(FunctionName=f"{STACK}-sweep", Payload=b'{"reindex": true}')
    swept = json.load(response["Payload"])
    if "FunctionError" in response:
        progress.note(f"Interrupted work could not be resumed: {swept.get('errorMessage')}", "yellow")
    elif resumed := swept["started"] + swept["recovered"] + swept["releasing"]:
        progress.note(f"Resuming {', '.join(resumed)}", "dim")
