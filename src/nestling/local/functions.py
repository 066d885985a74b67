"""Lambda's execution environments: a few warm processes for each function, acting as its role."""

import hashlib
import io
import json
import os
import tempfile
import threading
import time
import uuid
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from nestling.local.access import Access
from nestling.local.children import Children, program
from nestling.local.messages import Document
from nestling.local.monitoring import MonitoringJournal

# Further invocations wait their turn. The limit is per function, so one function may call another.
_MOST_WORKERS = 4
_START_SECONDS = 120
_SPARE_IDLE_SECONDS = 60
_LAST_IDLE_SECONDS = 1800


@dataclass(frozen=True)
class Function:
    name: str
    arn: str
    role: str
    handler: str
    timeout: int
    memory: int
    log_group: str
    variables: Mapping[str, str]
    code: bytes
    layers: tuple[bytes, ...]


class _Worker:
    def __init__(self, function: Function, folders: list[Path], access: Access, children: Children) -> None:
        self.function = function
        self.stream = time.strftime("%Y/%m/%d/[$LATEST]", time.gmtime()) + uuid.uuid4().hex
        self.idle_since = time.monotonic()
        self._started = False
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._pipe, theirs = Pipe()
        code, *layers = folders
        environment = {
            **function.variables,
            **access.environment(function.role),
            "_HANDLER": function.handler,
            "LAMBDA_TASK_ROOT": str(code),
            "AWS_LAMBDA_FUNCTION_NAME": function.name,
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(function.memory),
            "AWS_LAMBDA_LOG_GROUP_NAME": function.log_group,
            "AWS_LAMBDA_LOG_STREAM_NAME": self.stream,
            "AWS_LAMBDA_INITIALIZATION_TYPE": "on-demand",
        }
        with theirs:
            paths = [str(code), *(str(layer / "python") for layer in layers)]
            command = [*program("run_function"), str(theirs.fileno()), *paths]
            self._child = children.spawn(
                command, environment, cwd=code, stdout=self._output, pass_fds=[theirs.fileno()]
            )

    @property
    def alive(self) -> bool:
        return self._child.process.poll() is None

    def invoke(self, event: Any, request_id: str) -> Document:
        try:
            if not self._started and "error" in (greeting := self._receive(_START_SECONDS)):
                self._child.kill()
                return greeting
            self._started = True
            context = {
                "aws_request_id": request_id,
                "invoked_function_arn": self.function.arn,
                "deadline": time.time() + self.function.timeout,
            }
            self._pipe.send_bytes(json.dumps({"event": event, "context": context}).encode())
            return self._receive(self.function.timeout)
        except (EOFError, OSError):
            return self._abandon("Runtime.ExitError", "Runtime exited without providing a reason")

    def take_output(self) -> list[str]:
        self._output.seek(0)
        output = self._output.read()
        self._output.seek(0)  # The worker shares this position, and writes from it.
        self._output.truncate()
        return output.decode(errors="replace").splitlines()

    def close(self) -> None:
        self._child.kill()
        self._pipe.close()
        self._output.close()

    def _receive(self, seconds: int) -> Document:
        if not self._pipe.poll(seconds):
            return self._abandon("Sandbox.Timedout", f"Task timed out after {seconds}.00 seconds")
        return dict(json.loads(self._pipe.recv_bytes()))

    def _abandon(self, name: str, message: str) -> Document:
        self._child.kill()
        return {"error": {"errorType": name, "errorMessage": message}}


class Functions:
    def __init__(
        self, folder: Path, access: Access, children: Children, monitoring: MonitoringJournal
    ) -> None:
        self._folder, self._access, self._children, self._monitoring = folder, access, children, monitoring
        self._lock = threading.Lock()
        self._idle: dict[str, list[_Worker]] = defaultdict(list)
        self._turns: dict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(_MOST_WORKERS))

    def invoke(self, function: Function, event: Any, request_id: str) -> Document:
        """Run the handler. The answer holds its `result`, or its `error` in Lambda's form."""
        with self._lock:
            turn = self._turns[function.name]
        with turn:
            worker = self._worker(function)
            started = time.monotonic()
            answer = worker.invoke(event, request_id)
            worker.idle_since = time.monotonic()
            report = (
                f"REPORT RequestId: {request_id}\tDuration: {(worker.idle_since - started) * 1000:.0f} ms"
            )
            lines = [f"START RequestId: {request_id}", *worker.take_output(), report]
            with self._lock:
                self._idle[function.name].append(worker)
        self._monitoring.log(function.log_group, worker.stream, lines)
        dimensions = {"FunctionName": function.name}
        self._monitoring.measure(
            "AWS/Lambda", dimensions, {"Invocations": 1, "Errors": int("error" in answer)}
        )
        return answer

    def retire_idle(self) -> None:
        with self._lock:
            for workers in self._idle.values():
                while workers:
                    patience = _SPARE_IDLE_SECONDS if len(workers) > 1 else _LAST_IDLE_SECONDS
                    if time.monotonic() - workers[0].idle_since < patience:
                        break
                    workers.pop(0).close()

    def _worker(self, function: Function) -> _Worker:
        with self._lock:
            while self._idle[function.name]:
                worker = self._idle[function.name].pop()
                if worker.alive and worker.function == function:
                    return worker
                worker.close()
            folders = [self._unpacked(archive) for archive in (function.code, *function.layers)]
        return _Worker(function, folders, self._access, self._children)

    def _unpacked(self, archive: bytes) -> Path:
        """Folders are named by content and kept, so that bytecode is compiled once."""
        folder = self._folder / hashlib.sha256(archive).hexdigest()[:24]
        if not folder.exists():
            self._folder.mkdir(exist_ok=True)
            partial = Path(tempfile.mkdtemp(dir=self._folder))
            zipfile.ZipFile(io.BytesIO(archive)).extractall(partial)
            partial.rename(folder)
        os.utime(folder)
        return folder
