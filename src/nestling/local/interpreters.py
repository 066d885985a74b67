"""Warm interpreters: a job's Python script starts as a fork of a server that has done the imports.

Such a job is a child like any other, with its own process group, variables, folder and output.
"""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

from nestling.local.children import Child, Children, program
from nestling.local.environment import TUNING, scrubbed

IDLE_SECONDS = 600
_COMMAND_BYTES = 2048

log = logging.getLogger(__name__)


class _ForkedProcess:
    """What `Popen` offers, for a process whose parent reports its end."""

    def __init__(self, pid: int, stdout: IO[bytes], supervisor: Connection) -> None:
        self.pid = pid
        self.stdout: IO[bytes] | None = stdout
        self._code: int = -signal.SIGKILL  # It stands if the supervisor is killed.
        self._ended = threading.Event()
        threading.Thread(target=self._listen, args=(supervisor,), daemon=True).start()

    def poll(self) -> int | None:
        return self._code if self._ended.is_set() else None

    def wait(self, timeout: float | None = None) -> int:
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
        return self._code

    def _listen(self, supervisor: Connection) -> None:
        with supervisor, suppress(EOFError, OSError):
            _, self._code = supervisor.recv()
        self._ended.set()


class Interpreters:
    """The server starts with the first script, and leaves, with its memory, once none has run for a while."""

    def __init__(self, children: Children, idle_seconds: float = IDLE_SECONDS) -> None:
        self._children, self._idle_seconds = children, idle_seconds
        self._environment = TUNING | scrubbed()
        self._server: socket.socket | None = None
        self._lock = threading.Lock()

    def spawn(
        self, command: Sequence[str], environment: Mapping[str, str], cwd: Path, **options: Any
    ) -> Child:
        """Starts any command, with its output in a pipe."""
        is_script = command[0] == sys.executable and command[1:] and command[1].endswith(".py")
        # macOS's own libraries, which NumPy uses, are not safe to use after a fork.
        if is_script and not options and sys.platform == "linux":
            # If the server fails or has just left, the script has not started, and a new interpreter runs it.
            with suppress(EOFError, OSError):
                return self._fork({"command": list(command), "environment": dict(environment), "cwd": cwd})
        return self._children.spawn(command, environment, stdout=subprocess.PIPE, cwd=cwd, **options)

    def _fork(self, request: dict[str, Any]) -> Child:
        (ours, theirs), (read, write) = Pipe(), os.pipe()
        stdout = os.fdopen(read, "rb")
        try:
            with theirs, os.fdopen(write, "wb"), self._lock:
                self._server = self._server or self._start_server()
                socket.send_fds(self._server, [b"!"], [theirs.fileno(), write])
            ours.send(request | {"register": self._children.register, "inherited": self._environment})
            event, pid = ours.recv()
            if event != "started":
                raise EOFError
        except BaseException:
            ours.close()
            stdout.close()
            raise
        return Child(_ForkedProcess(pid, stdout, ours), self._children.register / str(pid))

    def _start_server(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = [str(theirs.fileno()), str(self._idle_seconds), " " * _COMMAND_BYTES]
            # A pipe, as for a job, since Python notes what kind of file its output is as it starts.
            server = self._children.spawn(
                [*program("fork_server"), *arguments],
                self._environment,
                stdout=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                cwd="/",
            )
        threading.Thread(target=self._see_off, args=(server, ours), daemon=True).start()
        return ours

    def _see_off(self, server: Child, control: socket.socket) -> None:
        assert server.process.stdout
        with server.process.stdout as lines:
            for line in lines:
                log.warning("The fork server says: %s", line.decode(errors="replace").rstrip())
        with self._lock, control:
            self._server = None
        server.kill()
