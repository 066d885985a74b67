"""ministack's tables in one file, so that a stack is restored whole or not at all.

Functions' code is most of their bytes and seldom changes, so it lies beside that file, named by its digest.

Nothing in it is the only copy of an object or of a SageMaker record: without it, `up` deploys again.
"""

import hashlib
import json
import logging
import threading
import time
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ministack import app
from ministack.core import persistence
from ministack.services import cloudformation, lambda_svc

from nestling.local.home import FORMAT, write_atomically
from nestling.local.messages import Document

_BLOB = "__blob__"
_SMALLEST_BLOB = 1 << 16
_SHORTEST_PAUSE = 1.0
_PAUSE_FOR_EACH_SECOND_SPENT = 30

log = logging.getLogger(__name__)


class Snapshots:
    def __init__(self, path: Path) -> None:
        self._path, self._blobs = path, path.with_suffix(".blobs")
        self._written = b""
        self._stale = False
        self._due = 0.0
        self._lock = threading.Lock()

    def changed(self) -> None:
        self._stale = True

    def restore(self) -> None:
        """Load the file if there is one. After an exception the tables may be half filled."""
        if not self._path.exists():
            return
        document = json.loads(self._path.read_bytes(), object_hook=self._decode)
        if (document["format"], document["ministack"]) != (FORMAT, version("ministack")):
            raise ValueError("another version wrote it")
        for service, state in document["services"].items():
            app._get_module(app._state_map[service]).load_persisted_state(state)

    def save_if_due(self) -> None:
        if self._stale and time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        with self._lock:
            if _deploying():
                return
            started, self._stale = time.thread_time(), False
            try:
                document = {"format": FORMAT, "ministack": version("ministack"), "services": _tables()}
                blobs: dict[str, bytes] = {}
                content = json.dumps(document, default=lambda value: _encode(value, blobs)).encode()
                if _deploying():
                    raise RuntimeError("a deployment began meanwhile")
                self._write(content, blobs)
            except (OSError, RuntimeError) as error:  # A full disk, or a table that changed under the copy.
                log.warning("The snapshot will be tried again: %s", error)
                self._stale = True
            spent = time.thread_time() - started
            self._due = time.monotonic() + max(_SHORTEST_PAUSE, spent * _PAUSE_FOR_EACH_SECOND_SPENT)

    def _write(self, content: bytes, blobs: dict[str, bytes]) -> None:
        self._blobs.mkdir(exist_ok=True)
        stored = {path.name for path in self._blobs.iterdir()}
        for name in blobs.keys() - stored:
            write_atomically(self._blobs / name, blobs[name])
        if content != self._written or not self._path.exists():
            write_atomically(self._path, content)
            self._written = content
        for name in stored - blobs.keys():
            (self._blobs / name).unlink()

    def _decode(self, fields: Document) -> Any:
        if fields.keys() == {_BLOB}:
            return (self._blobs / fields[_BLOB]).read_bytes()
        return persistence._json_object_hook(fields)


def _encode(value: Any, blobs: dict[str, bytes]) -> Any:
    if isinstance(value, bytes) and len(value) >= _SMALLEST_BLOB:
        blobs[name := _digest(value)] = value
        return {_BLOB: name}
    return persistence._json_default(value)


@lru_cache(16)
def _digest(blob: bytes) -> str:
    return hashlib.sha256(blob).hexdigest()


def _tables() -> Document:
    readers = app._build_persistence_save_dict()
    # Lambda's own reader moves code into side files, which could go missing separately.
    readers["lambda"] = lambda: {"functions": lambda_svc._functions, "layers": lambda_svc._layers}
    return {service: state for service, read in readers.items() if (state := read())}


def _deploying() -> bool:
    """A stack saved halfway through a deployment could never finish it."""
    statuses = [stack["StackStatus"] for stack in list(cloudformation._stacks.values())]
    return any(status.endswith("IN_PROGRESS") and status != "REVIEW_IN_PROGRESS" for status in statuses)
