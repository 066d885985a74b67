"""What stands in for a container: a folder for /opt/ml, and a process group whose output is logged."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from nestling.local.children import Child
from nestling.local.environment import TUNING
from nestling.local.messages import invalid
from nestling.local.sagemaker.cloud import Cloud

_OPT_ML = re.compile(r"(?<![\w./])/opt/ml(?![\w.-])")
_READ_BYTES = 1 << 16
_LOG_DRAIN_SECONDS = 2


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def check_path(path: str, under: str = "/opt/ml/") -> None:
    if not path.startswith(under) or ".." in PurePosixPath(path).parts:
        raise invalid(f"The path {path} must be under {under}.")


class Container:
    def __init__(self, cloud: Cloud, root: Path, role: str, log_group: str, log_stream: str) -> None:
        self._cloud, self.root, self._role = cloud, root, role
        self.log_group, self.log_stream = log_group, log_stream
        root.mkdir(parents=True, exist_ok=True)

    def rewrite(self, text: str) -> str:
        return _OPT_ML.sub(lambda _: str(self.root), text)

    def path(self, inside: str) -> Path:
        check_path(inside)
        return Path(self.rewrite(inside))

    def write_json(self, name: str, document: Any) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(json.dumps(document))

    def note(self, name: str, most: int = 1024) -> str:
        """The start of a file in which the program may have left a message."""
        if not (self.root / name).is_file():
            return ""
        with (self.root / name).open(errors="replace") as file:
            return file.read(most)

    def start(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        on_line: Callable[[str], None] = lambda line: None,
        **options: Any,
    ) -> "ProcessGroup":
        first, *rest = map(self.rewrite, command)
        executable = sys.executable if first in ("python", "python3") else first
        # Beside the root and not within it, since a socket's path may have only about 100 characters.
        scratch = tempfile.mkdtemp(dir=self._cloud.work)
        environment = {
            **TUNING,
            **self._cloud.access.environment(self._role),
            "TMPDIR": scratch,
            **{name: self.rewrite(value) for name, value in variables.items()},
        }
        child = self._cloud.interpreters.spawn(
            [executable, *rest], environment, **{"cwd": self.root, **options}
        )

        def record(lines: list[str]) -> None:
            self._cloud.monitoring.log(self.log_group, self.log_stream, lines)
            for line in lines:
                on_line(line)

        return ProcessGroup(child, record, scratch)


class ProcessGroup:
    def __init__(self, child: Child, record: Callable[[list[str]], None], scratch: str) -> None:
        self._child, self._record, self._scratch = child, record, scratch
        self.pid = child.process.pid
        self._last_lines: deque[str] = deque(maxlen=5)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def exit_code(self) -> int | None:
        """None while it runs; minus the signal's number if one killed it."""
        return self._child.process.poll()

    def wait(self, seconds: float | None = None) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._child.process.wait(seconds)

    def terminate(self) -> None:
        self._child.terminate()

    def close(self) -> None:
        """Kill whatever is left of the group, remove its temporary files, and see its output logged."""
        self._child.kill()
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._reader.join(_LOG_DRAIN_SECONDS)

    def last_words(self) -> str:
        return "\n".join(self._last_lines)[-800:]

    def _read(self) -> None:
        assert self._child.process.stdout
        with self._child.process.stdout as pipe:
            pending = b""
            while block := os.read(pipe.fileno(), _READ_BYTES):
                whole, _, pending = (pending + block.replace(b"\r", b"\n")).rpartition(b"\n")
                if len(pending) > _READ_BYTES:
                    whole, pending = whole + b"\n" + pending, b""
                self._emit(whole)
            self._emit(pending)

    def _emit(self, output: bytes) -> None:
        if lines := [line for line in output.decode(errors="replace").split("\n") if line.strip()]:
            self._last_lines.extend(lines)
            self._record(lines)
