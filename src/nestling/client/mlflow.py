"""Serving, or finding, MLflow's own pages."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from nestling import bundles
from nestling.client import laptop
from nestling.client.link import Link
from nestling.client.pages import Pages
from nestling.core.errors import InputError, NestlingError
from nestling.pipeline.services import Services

LOOPBACK = "127.0.0.1"
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    # These workers score traces of language models, and cost more to start than the server.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


class MlflowPages(Pages):
    tracking_uri: str


def mlflow(link: Link, project: str | None, port: int) -> MlflowPages:
    uri, url = (
        _locate(link.open(), project) if link.stack or project else (laptop.mlflow_uri(link.home), None)
    )
    if url:
        return MlflowPages(url=url, tracking_uri=uri)
    link.progress.note("Starting MLflow", "dim")
    port, running = _free(port), ExitStack()
    server = running.enter_context(_serving(uri, port, _variables(link)))

    def wait() -> None:
        raise NestlingError(f"MLflow stopped with status {server.wait()}.")

    return MlflowPages(url=f"http://{LOOPBACK}:{port}", tracking_uri=uri).served_by(wait, running.close)


def _locate(services: Services, project: str | None) -> tuple[str, str | None]:
    """The tracking URI, and the address of its pages if someone else serves them."""
    tracking = services.projects.settings(services.projects.require(project)).tracking if project else None
    uri = (tracking and tracking.uri) or services.stack.mlflow_uri
    if not uri:
        raise InputError(
            "No MLflow server is named. Set the stack's MlflowTrackingUri parameter, or set a project's "
            "tracking.uri and add --project."
        )
    if uri.startswith("arn:"):
        return uri, _sign_in(services, uri)
    if tracking and uri == "databricks":
        return uri, f"{tracking.databricks_host.rstrip('/')}/ml/experiments"
    return uri, uri if uri.startswith(("http://", "https://")) else None


def _sign_in(services: Services, arn: str) -> str:
    sagemaker = services.clients["sagemaker"]
    if ":mlflow-app/" in arn:
        return str(sagemaker.create_presigned_mlflow_app_url(Arn=arn)["AuthorizedUrl"])
    name = arn.rpartition("/")[2]
    return str(
        sagemaker.create_presigned_mlflow_tracking_server_url(TrackingServerName=name)["AuthorizedUrl"]
    )


def _free(port: int) -> int:
    try:
        with socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise InputError(f"Port {port} cannot be used: {error.strerror}. Leave out --port.") from error


def _variables(link: Link) -> dict[str, str]:
    """The shell's MLFLOW_ variables could move the server off loopback, or switch off its checks."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")} | _QUIET
    if link.stack is None and laptop.is_up(link.home):  # Artifacts may lie in its bucket.
        return {name: value for name, value in variables.items() if not name.startswith("AWS_")} | laptop.env(
            link
        )
    return variables


@contextmanager
def _serving(uri: str, port: int, variables: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri, "--no-serve-artifacts"]
    command += ["--host", LOOPBACK, "--port", str(port), "--workers", "1"]
    if uri.startswith("sqlite:///"):
        database = Path(uri.removeprefix("sqlite:///"))
        command += ["--default-artifact-root", str(database.with_name("artifacts"))]
        if not database.exists():
            _create_database(uri)
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, env=variables, stdout=log, stderr=log, start_new_session=True)
        try:
            while not _answers(port):
                if server.poll() is not None:
                    log.seek(0)
                    raise NestlingError(f"MLflow could not serve {uri}: {_last_line(log.read())}")
                time.sleep(0.1)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _create_database(uri: str) -> None:
    """As a job would, since one may be doing so at this moment."""
    command = [sys.executable, "-m", "training.tracking.server", uri]
    done = subprocess.run(command, cwd=bundles.app_root(), capture_output=True, check=False)
    if done.returncode:
        raise NestlingError(f"{uri} cannot be created: {_last_line(done.stderr)}")


def _answers(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(LOOPBACK, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]
