"""Child processes that cannot outlive the daemon.

Each child leads a process group and signs a register before it runs anything. A warden process waits for
the daemon's end of a pipe to close, which happens however the daemon dies, and then kills every group there.
"""

import os
import shutil
import signal
import subprocess
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol

import psutil

from nestling.local.home import fingerprint

# Once the warden has taken the register away, signing fails and the command never starts.
_SIGN_THEN_RUN = ': > "$0/$$" && exec "$@"'
_CLOCK_SLACK = 5.0
_PROGRAMS = Path(__file__).parent / "programs"


def program(name: str) -> list[str]:
    """The command for one of the stand-alone scripts in programs/."""
    return [sys.executable, "-P", str(_PROGRAMS / f"{name}.py")]


class Process(Protocol):
    """The part of `Popen` that is used."""

    pid: int
    stdout: IO[bytes] | None

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...


class Child:
    def __init__(self, process: Process, signature: Path) -> None:
        self.process = process
        self._signature = signature
        self._gone = False

    def terminate(self) -> None:
        if not self._gone:
            _signal_group(self.process.pid, signal.SIGTERM)

    def kill(self) -> None:
        """End the whole group, also when its leader has already left."""
        if not self._gone:
            _signal_group(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self._gone = True
            self._signature.unlink(missing_ok=True)


class Children:
    def __init__(self, registers: Path) -> None:
        registers.mkdir(parents=True, exist_ok=True)
        self.register = registers / f"{fingerprint(registers)}-{uuid.uuid4().hex}"
        self.register.mkdir()
        self._warden = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(self.register)],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    def spawn(self, command: Sequence[str], environment: Mapping[str, str], **options: Any) -> Child:
        process = subprocess.Popen(
            ["/bin/sh", "-c", _SIGN_THEN_RUN, str(self.register), *command],
            env=environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
        return Child(process, self.register / str(process.pid))


def reap_all(registers: Path) -> None:
    """Kill what earlier daemons left. Call it only while no daemon runs in this home."""
    for register in registers.glob("*"):
        # A copy of a running home has the original's register too.
        copied = not register.name.startswith(f"{fingerprint(registers)}-")
        _reap(register, (lambda pid, signed: False) if copied else _still_ours)


def _reap(register: Path, ours: Callable[[int, float], bool]) -> None:
    closed = register.with_suffix(".closed")
    with suppress(FileNotFoundError):
        register.rename(closed)
    with suppress(FileNotFoundError):
        for signature in list(closed.iterdir()):
            if ours(int(signature.name), signature.stat().st_mtime):
                _signal_group(int(signature.name), signal.SIGKILL)
    shutil.rmtree(closed, ignore_errors=True)


def _still_ours(pid: int, signed: float) -> bool:
    try:
        return abs(psutil.Process(pid).create_time() - signed) < _CLOCK_SLACK
    except psutil.NoSuchProcess:
        # The number of a group that still has members is not given out again before a reboot.
        return signed > psutil.boot_time()
    except psutil.AccessDenied:
        return False


def _signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    # The daemon held these numbers until a moment ago, so none has passed to another process.
    _reap(Path(sys.argv[1]), lambda pid, signed: True)
