"""The few seams by which nestling's code is pointed at a world in memory."""

import io
import json
import logging
import random
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from datetime import datetime
from functools import cache
from types import SimpleNamespace

import boto3
import pytest
from pydantic import TypeAdapter

from functions import runtime
from nestling import bundles
from nestling.core.storage import documents
from tests.simulation import programs
from tests.simulation.aws.session import Session

_VARIABLES = json.loads((bundles.app_root() / "tests/pipeline/env.json").read_text())["Parameters"]
_adapter = cache(TypeAdapter)


@contextmanager
def pointed_at(world):
    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return world.scheduler.now()

    ours, really = threading.get_ident(), time.sleep

    def sleep(seconds):
        """A thread that an earlier test's library left running has no part in the simulation."""
        (world.scheduler.sleep if threading.get_ident() == ours else really)(seconds)

    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.NamedTemporaryFile("w") as hosts,
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        print('{"hosts": ["algo-1"], "current_host": "algo-1"}', file=hosts, flush=True)
        for name, value in {**_VARIABLES, "NESTLING_HOSTS": hosts.name}.items():
            patch.setenv(name, value)
        patch.setattr(boto3, "Session", lambda: Session(world.call))
        patch.setattr(documents, "datetime", Clock)
        patch.setattr(time, "sleep", sleep)
        patch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=random.getrandbits(128)))
        patch.setattr(ThreadPoolExecutor, "submit", _at_once)
        patch.setattr(sys, "argv", [])
        patch.setattr(logging.getLogger("nestling"), "handlers", [_LoggedErrors(world)])
        patch.setattr(logging.getLogger("nestling"), "propagate", False)
        patch.setattr(logging.root.manager, "disable", logging.WARNING)
        _take_shortcuts(patch)
        _forget_clients()
        try:
            yield world
        finally:
            world.scheduler.close()
            _forget_clients()


def _take_shortcuts(patch):
    """Each of these would take longer than all the rest of a run."""
    export = SimpleNamespace(prepare_backbone=programs.prepare_backbone)
    patch.setitem(sys.modules, "training.backbones.export", export)
    # The jobs run from the checkout, so their code need not be packed.
    patch.setattr(bundles, "job_files", dict)
    patch.setattr(bundles, "serving_files", lambda: {"requirements.txt": b""})
    # No photo here is a near duplicate of another.
    patch.setattr("nestling.analysis.splits.duplicates._ROUNDS", 0)
    patch.setattr("nestling.core.storage.formats.TypeAdapter", _adapter)
    patch.setattr("nestling.aws.bucket.TypeAdapter", _adapter)


class _LoggedErrors(logging.Handler):
    """An error that is logged and passed over is held to the same standard as one that is raised."""

    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        if record.exc_info:
            self._world.on_error(record.exc_info[1])


def _at_once(pool, work, /, *arguments, **options):
    future = Future()
    try:
        future.set_result(work(*arguments, **options))
    except Exception as error:
        future.set_exception(error)
    return future


def _forget_clients():
    runtime.clients.cache_clear()
    runtime.services.cache_clear()
    logging.root.manager._clear_cache()
