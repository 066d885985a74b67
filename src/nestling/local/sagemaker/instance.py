"""One server for a model, which is started again if it dies."""

import http.client
import logging
import secrets
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from nestling.local.children import program
from nestling.local.home import LOOPBACK
from nestling.local.messages import Document, ServiceError
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.container import Container, ProcessGroup, cores

_LONGEST_PAUSE = 60

log = logging.getLogger(__name__)


class InvocationResult(NamedTuple):
    status: int  # 0 when the container gave none.
    headers: Mapping[str, str]
    body: bytes


class Unhealthy(ServiceError):
    def __init__(self, last_words: str) -> None:
        super().__init__("ServiceUnavailable", f"did not pass the ping health check: {last_words}", 503)


@dataclass
class _Server:
    process: ProcessGroup
    port: int
    token: str
    idle: list[http.client.HTTPConnection] = field(default_factory=list)

    def ask(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, seconds: float
    ) -> InvocationResult:
        try:
            connection = self.idle.pop()
        except IndexError:
            connection = http.client.HTTPConnection(LOOPBACK, self.port)
        try:
            if not connection.sock:
                connection.connect()
            connection.sock.settimeout(seconds)
            connection.request(method, path, body, {**headers, "X-Instance-Token": self.token})
            response = connection.getresponse()
            answer = InvocationResult(
                response.status, {n.lower(): v for n, v in response.getheaders()}, response.read()
            )
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            return InvocationResult(0, {}, f"The container gave no response: {error}".encode())
        self.idle.append(connection)
        return answer

    def close(self) -> None:
        self.process.close()
        self.hang_up()

    def hang_up(self) -> None:
        with suppress(IndexError):
            while True:
                self.idle.pop().close()


class Instance:
    def __init__(
        self, cloud: Cloud, serving: Document, log_group: str, log_prefix: str, patience: int = 480
    ) -> None:
        name = f"i-{uuid.uuid4().hex[:17]}"
        self._cloud, self._serving, self._patience = cloud, serving, patience
        self.container = Container(
            cloud, cloud.work / name, serving["Role"], log_group, f"{log_prefix}/{name}"
        )
        self._variables = {
            "SM_MODEL_DIR": "/opt/ml/model",
            "SM_NUM_CPUS": str(cores()),
            **serving["Environment"],
        }
        self._code = self._variables.get("SAGEMAKER_SUBMIT_DIRECTORY", "/opt/ml/model/code")
        self._server: _Server | None = None
        self._lock = threading.Lock()
        self._closed = False

    def start(self, as_role: bool = True) -> None:
        """Fetch the model and code, and return once they answer a ping."""
        role = self._serving["Role"] if as_role else None
        (model := self.container.root / "model").mkdir()
        if uri := self._serving.get("ModelDataUrl"):
            self._cloud.storage.unpack(role, uri, model)
        if self._code.startswith("s3://"):
            self._cloud.storage.unpack(role, self._code, self.container.root / "code")
            self._code = "/opt/ml/code"
        self._check_installable()
        self._healthy_server()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def invoke(self, headers: Mapping[str, str], body: bytes, seconds: float) -> InvocationResult:
        try:
            server, started = self._healthy_server(), time.monotonic()
            answer = server.ask("POST", "/invocations", headers, body, seconds)
            if answer.status or time.monotonic() - started >= seconds:
                return answer
            # A worker or a server that is dying takes requests down with it. Its successor gets one try.
            server.process.wait(seconds=1)
            server.hang_up()
            return self._healthy_server().ask("POST", "/invocations", headers, body, seconds)
        except Unhealthy as error:
            return InvocationResult(0, {}, f"The container {error.message}".encode())

    def close(self) -> None:
        self._closed = True
        with self._lock:
            if self._server:
                self._server.close()
        shutil.rmtree(self.container.root, ignore_errors=True)

    def _check_installable(self) -> None:
        """The image installs the code's requirements as it starts. The laptop only sees that it could."""
        variables, path = self._variables, self.container.path
        if variables.get("PIP_NO_INDEX") and (path(self._code) / "requirements.txt").is_file():
            places = f"{variables.get('PIP_FIND_LINKS', '')} {variables.get('PYTHONPATH', '')}".split()
            if not any(path(place).is_dir() for place in places):
                raise Unhealthy(f"pip has no index, and there is nothing in {', '.join(places)}.")

    def _healthy_server(self) -> _Server:
        with self._lock:
            if self._closed:
                raise Unhealthy("the instance was shut down")
            if self._server and self._server.process.exit_code is None:
                return self._server
            if self._server:
                self._server.close()
            server = self._server = self._launch()
            # The socket listens already, so the ping returns the moment the model has loaded or failed to.
            if server.ask("GET", "/ping", {}, b"", self._patience).status != 200:
                server.close()
                raise Unhealthy(server.process.last_words())
            return server

    def _launch(self) -> _Server:
        token = secrets.token_hex(16)
        code = str(self.container.path(self._code))
        with socket.create_server((LOOPBACK, 0)) as listener:
            # The first connection is made before gunicorn sets this, and each reply on it would wait 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            command = [*program("serve_model"), str(listener.fileno()), "/opt/ml/model", code]
            variables = {**self._variables, "INSTANCE_TOKEN": token}
            process = self.container.start(command, variables, pass_fds=[listener.fileno()])
            return _Server(process, listener.getsockname()[1], token)

    def _keep_alive(self) -> None:
        pause = 1
        while not self._closed:
            try:
                self._healthy_server().process.wait()
                pause = 1
            except (Unhealthy, OSError) as error:
                if not self._closed:
                    log.warning("%s could not be restarted: %s", self.container.log_stream, error)
                    time.sleep(pause := min(pause * 2, _LONGEST_PAUSE))
