"""ministack's tables in one file, so that a stack is restored whole or not at all.

Nothing in it is the only copy of an object or of a SageMaker record: without it, `up` deploys again.
"""

import json
import logging
import threading
import time
from importlib.metadata import version
from pathlib import Path

from ministack import app
from ministack.core import persistence
from ministack.services import cloudformation, lambda_svc

from nestling.local.home import FORMAT, write_atomically
from nestling.local.messages import Document

_SHORTEST_PAUSE = 1.0
_PAUSE_FOR_EACH_SECOND_SPENT = 30

log = logging.getLogger(__name__)


class Snapshots:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._stale = False
        self._due = 0.0
        self._lock = threading.Lock()

    def changed(self) -> None:
        self._stale = True

    def restore(self) -> None:
        """Load the file if there is one. After an exception the tables may be half filled."""
        if not self._path.exists():
            return
        document = json.loads(self._path.read_bytes(), object_hook=persistence._json_object_hook)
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
                content = json.dumps(document, default=persistence._json_default).encode()
                if _deploying():
                    raise RuntimeError("a deployment began meanwhile")
                write_atomically(self._path, content)
            except (OSError, RuntimeError) as error:  # A full disk, or a table that changed under the copy.
                log.warning("The snapshot will be tried again: %s", error)
                self._stale = True
            spent = time.thread_time() - started
            self._due = time.monotonic() + max(_SHORTEST_PAUSE, spent * _PAUSE_FOR_EACH_SECOND_SPENT)


def _tables() -> Document:
    readers = app._build_persistence_save_dict()
    # Lambda's own reader moves code into side files, which could go missing separately.
    readers["lambda"] = lambda: {"functions": lambda_svc._functions, "layers": lambda_svc._layers}
    return {service: state for service, read in readers.items() if (state := read())}


def _deploying() -> bool:
    """A stack saved halfway through a deployment could never finish it."""
    statuses = [stack["StackStatus"] for stack in list(cloudformation._stacks.values())]
    return any(status.endswith("IN_PROGRESS") and status != "REVIEW_IN_PROGRESS" for status in statuses)
