"""Pages that are served in the background: the review console, and MLflow's own."""

import atexit
import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from html import escape
from http.client import HTTPConnection
from pathlib import Path
from threading import Thread
from typing import Self
from urllib.parse import urlsplit

from nestling import bundles
from nestling.client import laptop
from nestling.client.session import Session, StackClient, translate_errors
from nestling.core.errors import InputError, NestlingError
from nestling.core.results import Result
from nestling.pipeline.services import Services

LOOPBACK = "127.0.0.1"
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    # These workers score traces of language models, and cost more to start than the server.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


class Pages(Result):
    """Closing it, or leaving its `with` block, stops the server, if it is one that this process started."""

    url: str
    _wait: Callable[[], object] | None = None
    _close: Callable[[], object] | None = None

    def served_by(self, wait: Callable[[], object], close: Callable[[], object]) -> Self:
        self._wait, self._close = wait, close
        atexit.register(self.close)
        return self

    @property
    def serving(self) -> bool:
        return self._close is not None

    def wait(self) -> None:
        """Serve until the process is interrupted."""
        if self._wait and self.serving:
            self._wait()

    def close(self) -> None:
        close, self._close = self._close, None
        if close:
            close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        return f'<a href="{escape(self.url)}" target="_blank" rel="noreferrer">{escape(self.url)}</a>'


class MlflowPages(Pages):
    tracking_uri: str


class ConsoleMethods(StackClient):
    """Serving the review console."""

    @translate_errors
    def console(self, *, port: int = 0) -> Pages:
        """Serve the review page on loopback. Its address holds a secret: whoever has it can act as you."""
        # Flask and the charts are slow to import.
        from nestling.console.api import Api
        from nestling.console.drafts import Drafts
        from nestling.console.server import listen

        services = self._session.open()
        # A stack that `sam deploy` put on the laptop has a name too, so its address is what tells.
        host = urlsplit(services.clients["cloudformation"].meta.endpoint_url).hostname
        api = Api(api_url(services, local=host == "127.0.0.1"), services.clients.session)
        place = f"{self._session.stack}, {services.stack.region}" if self._session.stack else "local stack"
        drafts = Drafts.at(self._session.home, services.bucket.name)
        server = listen(api, services.clients, drafts, place, port)
        # A page asks for its parts all at once, which is no cause for a warning.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        thread = Thread(target=server.run, name="nestling console", daemon=True)
        thread.start()

        def close() -> None:
            server.stop()
            thread.join()

        return Pages(url=server.url).served_by(thread.join, close)


class MlflowMethods(StackClient):
    """Serving, or finding, MLflow's pages."""

    @translate_errors
    def mlflow(self, *, port: int = 0) -> MlflowPages:
        """The pages of the stack's or project's MLflow server. A local database is served on loopback,
        at an address that holds a secret.
        """
        uri, url = (
            _locate(self._session.open(), self._scope)
            if self._session.stack or self._scope
            else (laptop.mlflow_uri(self._session.home), None)
        )
        if url:
            return MlflowPages(url=url, tracking_uri=uri)
        self._session.progress.note("Starting MLflow", "dim")
        port, secret, running = _free(port), secrets.token_urlsafe(18), ExitStack()
        server = running.enter_context(_serving(uri, port, secret, _variables(self._session)))

        def wait() -> None:
            raise NestlingError(f"MLflow stopped with status {server.wait()}.")

        url = f"http://{LOOPBACK}:{port}/{secret}/"
        return MlflowPages(url=url, tracking_uri=uri).served_by(wait, running.close)


def api_url(services: Services, *, local: bool) -> str:
    cloudformation = services.clients["cloudformation"]
    (described,) = cloudformation.describe_stacks(StackName=services.stack.name)["Stacks"]
    url: str = next(out["OutputValue"] for out in described["Outputs"] if out["OutputKey"] == "ApiUrl")
    if not local:
        return url
    # The laptop has one port for every service, and no name server for the API's own host.
    named = urlsplit(url)
    return f"{cloudformation.meta.endpoint_url}/_aws/execute-api/{named.netloc.partition('.')[0]}{named.path}"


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


def _variables(session: Session) -> dict[str, str]:
    """The shell's MLFLOW_ variables could switch off the server's checks."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")} | _QUIET
    if session.stack is None and laptop.is_up(session.home):  # Artifacts may lie in its bucket.
        return {
            name: value for name, value in variables.items() if not name.startswith("AWS_")
        } | laptop.environment(session.home, session.open())
    return variables


@contextmanager
def _serving(
    uri: str, port: int, secret: str, variables: dict[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    from nestling.console import mlflow_server

    artifacts, variables = uri, variables | {mlflow_server.SECRET_VARIABLE: secret}
    if uri.startswith("sqlite:///"):
        database = Path(uri.removeprefix("sqlite:///"))
        artifacts = str(database.with_name("artifacts"))
        if not database.exists():
            _create_database(uri)
    command = [sys.executable, "-m", mlflow_server.__name__, str(port), uri, artifacts]
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, env=variables, stdout=log, stderr=log, start_new_session=True)
        try:
            while not _answers(port, secret):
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


def _answers(port: int, secret: str) -> bool:
    with suppress(OSError), closing(HTTPConnection(LOOPBACK, port, timeout=5)) as connection:
        connection.request("GET", f"/{secret}/health")
        return connection.getresponse().status == 200
    return False


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]
