"""Starting and stopping the local stack."""

import json
from pathlib import Path

import boto3

from nestling import bundles
from nestling.aws.clients import Clients
from nestling.aws.stack import Stack
from nestling.client.link import Link
from nestling.client.progress import Progress
from nestling.core.errors import InputError, StackError
from nestling.core.results import Result
from nestling.core.storage.archives import as_zip
from nestling.local import control
from nestling.local.connection import Application, LocalConnection
from nestling.local.sessions import isolated_session
from nestling.pipeline.services import Services

STACK = "nestling"
PARAMETERS = {"BucketName": "nestling-local", "BakeSeconds": "1"}


class Up(Result):
    pid: int
    url: str
    bucket: str
    home: Path


class Down(Result):
    stopped: bool
    """False if it was not running."""


def up(link: Link) -> Up:
    connection, bucket = _opened(link)
    return Up(pid=connection.pid, url=connection.endpoint_url, bucket=bucket, home=link.home)


def down(link: Link) -> Down:
    return Down(stopped=control.down(_home(link)))


def env(link: Link) -> dict[str, str]:
    connection, bucket = _opened(link)
    return connection.environment() | {"NESTLING_BUCKET": bucket}


def is_up(home: Path) -> bool:
    return control.running(home) is not None


def mlflow_uri(home: Path) -> str:
    """A database, so that tracking needs no server process."""
    return f"sqlite:///{home / 'data' / 'mlflow' / 'mlflow.db'}"


def start(home: Path, progress: Progress) -> Services:
    if not is_up(home):
        progress.note(f"Starting the local stack in {home}", "dim")
    connection, fresh = control.up(home, application(home))
    clients = Clients(boto3.Session(botocore_session=isolated_session(connection)), connection.endpoint_url)
    services = Services(clients, Stack.discover(clients, STACK))
    if fresh:
        _resume_interrupted_work(services, progress)
    return services


def application(home: Path) -> Application:
    # The layer is empty, since the local stack's functions use this interpreter's packages.
    code = {".": as_zip(bundles.function_files()), "functions": as_zip({})}
    parameters = PARAMETERS | {"MlflowTrackingUri": mlflow_uri(home)}
    return Application(STACK, bundles.app_root() / "template.yaml", code, parameters)


def _home(link: Link) -> Path:
    if link.stack is not None:
        raise InputError(f"up, down and env are for the local stack, and {link.stack} is a deployed one.")
    return link.home


def _opened(link: Link) -> tuple[LocalConnection, str]:
    home, services = _home(link), link.open()
    if not (connection := control.running(home)):
        raise StackError(f"The local stack in {home} stopped as soon as it had started.")
    return connection, services.bucket.name


def _resume_interrupted_work(services: Services, progress: Progress) -> None:
    response = services.clients["lambda"].invoke(FunctionName=f"{STACK}-sweep", Payload=b'{"reindex": true}')
    swept = json.load(response["Payload"])
    if "FunctionError" in response:
        progress.note(f"Interrupted work could not be resumed: {swept.get('errorMessage')}", "yellow")
    elif resumed := swept["started"] + swept["recovered"] + swept["releasing"]:
        progress.note(f"Resuming {', '.join(resumed)}", "dim")
