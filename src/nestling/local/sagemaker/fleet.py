"""The model servers behind an endpoint: starting and restarting them, and routing each request to one."""

import http.client
import logging
import random
import secrets
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from nestling.local.children import program
from nestling.local.home import LOOPBACK
from nestling.local.messages import Document, ServiceError, invalid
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


# Requests that one instance may be working on or have waiting. Any more are refused at once.
_BACKLOG = 32


class Fleet:
    """The instances of one endpoint configuration. A plan is its name, and its variants with their models."""

    def __init__(self, cloud: Cloud, endpoint: str, plan: Document) -> None:
        self.config_name: str = plan["EndpointConfigName"]
        self.variants: dict[str, Document] = {each["VariantName"]: each for each in plan["Variants"]}
        self.instances = {
            name: [
                Instance(
                    *(cloud, variant["Serving"], f"/aws/sagemaker/Endpoints/{endpoint}", name),
                    patience=variant.get("ContainerStartupHealthCheckTimeoutInSeconds", 480),
                )
                for _ in range(variant.get("InitialInstanceCount", 1))
            ]
            for name, variant in self.variants.items()
        }
        self.busy = {instance: 0 for instances in self.instances.values() for instance in instances}

    def start(self, as_role: bool = True) -> None:
        def start_one(variant: str, instance: Instance) -> None:
            try:
                instance.start(as_role)
            except Unhealthy as error:
                raise invalid(
                    f"The primary container for production variant {variant} {error.message}"
                ) from error

        try:
            with ThreadPoolExecutor() as pool:
                starts = [
                    pool.submit(start_one, name, each)
                    for name, some in self.instances.items()
                    for each in some
                ]
            for start in starts:
                start.result()
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        for instance in self.busy:
            instance.close()


class Route(NamedTuple):
    config_name: str
    variant: Document
    instance: Instance


class TrafficRouter:
    """Shares requests between the serving (blue) fleet and, during an update, the new (green) one."""

    def __init__(self, fleet: Fleet) -> None:
        self._blue = fleet
        self._green: Fleet | None = None
        self._share = self._owed = 0.0
        self._changed = threading.Condition()

    def shift(self, green: Fleet, share: float) -> None:
        with self._changed:
            self._green, self._share = green, share

    def settle(self, keep_green: bool) -> Fleet | None:
        """Send everything to one fleet, and return the other."""
        with self._changed:
            spare, self._green, self._share = self._green, None, 0.0
            if keep_green and spare:
                self._blue, spare = spare, self._blue
            return spare

    def drain(self, fleet: Fleet | None = None) -> None:
        """Shut down a fleet that gets no new requests, once it has answered those that it has."""
        leaving = fleet or self._blue
        with self._changed:
            self._changed.wait_for(lambda: not any(leaving.busy.values()))
        leaving.close()

    @contextmanager
    def route(self, target_variant: str | None) -> Iterator[Route]:
        with self._changed:
            fleet = self._next_fleet()
            weights = [variant.get("InitialVariantWeight", 1) for variant in fleet.variants.values()]
            name = target_variant or random.choices(list(fleet.variants), weights)[0]
            if name not in fleet.variants:
                raise ServiceError("ValidationError", f"Variant {name} not found for Request")
            instance = min(fleet.instances[name], key=lambda each: (fleet.busy[each], random.random()))
            most = fleet.variants[name].get("ServerlessConfig", {}).get("MaxConcurrency", _BACKLOG)
            if fleet.busy[instance] >= most:
                raise ServiceError(
                    "ThrottlingException", f"The endpoint is busy with {most} requests. Retry.", 429
                )
            fleet.busy[instance] += 1
        try:
            yield Route(fleet.config_name, fleet.variants[name], instance)
        finally:
            with self._changed:
                fleet.busy[instance] -= 1
                self._changed.notify_all()

    def _next_fleet(self) -> Fleet:
        """Counting instead of drawing lots gives a canary its share of even a few requests."""
        self._owed += self._share
        if self._green and self._owed >= 1:
            self._owed -= 1
            return self._green
        return self._blue
