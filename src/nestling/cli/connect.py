"""Reaching a stack: the local one, started if need be, or a deployed one."""

import json
import os
from pathlib import Path

from platformdirs import user_data_path

from nestling import bundles
from nestling.aws.clients import Clients
from nestling.aws.stack import Stack
from nestling.cli.output import Output
from nestling.core.archives import as_zip
from nestling.local import control
from nestling.pipeline.services import Services

LOCAL_STACK = "nestling"
LOCAL_PARAMETERS = {"BucketName": "nestling-local", "BakeSeconds": "1"}


def home() -> Path:
    return Path(os.environ.get("NESTLING_HOME") or user_data_path("nestling")).expanduser().absolute()


def local_mlflow_uri() -> str:
    """A database, so that tracking needs no server process."""
    return f"sqlite:///{home() / 'data' / 'mlflow' / 'mlflow.db'}"


def connect(stack: str | None, out: Output) -> Services:
    if stack is None:
        return start_local(out)[1]
    clients = Clients()
    return Services(clients, Stack.discover(clients, stack))


def local_application() -> control.Application:
    # The layer is empty, since the local stack's functions use this interpreter's packages.
    code = {".": as_zip(bundles.function_files()), "functions": as_zip({})}
    parameters = LOCAL_PARAMETERS | {"MlflowTrackingUri": local_mlflow_uri()}
    return control.Application(LOCAL_STACK, bundles.app_root() / "template.yaml", code, parameters)


def start_local(out: Output) -> tuple[control.Connection, Services]:
    # Whatever profile, endpoint or credentials the shell holds, none may steer this process to AWS.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
    if not control.running(home()):
        out.note(f"Starting the local stack in {home()}", "dim")
    connection, fresh = control.up(home(), local_application())
    os.environ.update(connection.environment())
    clients = Clients()
    services = Services(clients, Stack.discover(clients, LOCAL_STACK))
    if fresh:
        _resume_interrupted_work(services, out)
    return connection, services


def _resume_interrupted_work(services: Services, out: Output) -> None:
    response = services.clients["lambda"].invoke(
        FunctionName=f"{LOCAL_STACK}-sweep", Payload=b'{"reindex": true}'
    )
    swept = json.load(response["Payload"])
    if "FunctionError" in response:
        out.note(f"Interrupted work could not be resumed: {swept.get('errorMessage')}", "yellow")
    elif resumed := swept["started"] + swept["recovered"] + swept["releasing"]:
        out.note(f"Resuming {', '.join(resumed)}", "dim")
