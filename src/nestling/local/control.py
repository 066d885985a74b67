"""Start, find and stop the local stack of a home."""

import errno
import fcntl
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from nestling.core.errors import InputError, NestlingError
from nestling.local import environment
from nestling.local.environment import Application, LocalConnection
from nestling.local.home import LOOPBACK, REGION, Home, Identity, fingerprint

# Below the range from which systems pick the ports of outgoing connections.
_PORTS = range(20_000, 30_000)
_START_SECONDS = 600
_STOP_SECONDS = 30
_DYING_SECONDS = 1
_LONGEST_LOG = 10 << 20


class Started(NamedTuple):
    connection: LocalConnection
    fresh: bool


class Call(NamedTuple):
    role: str
    action: str
    resource: str
    allowed: bool


def running(home: Path) -> LocalConnection | None:
    place = Home(home)
    if not place.occupied():
        return None
    try:
        ready = json.loads(place.ready.read_bytes())
    except FileNotFoundError:
        return None
    if ready.get("home", fingerprint(place.root)) != fingerprint(place.root):
        raise InputError(
            f"{place.root} is a hard-linked copy of a home that is running, and shares its files. "
            "Stop that one, and make a plain copy."
        )
    identity = place.identity()
    return LocalConnection(
        ready["pid"], identity.endpoint_url, identity.access_key, identity.secret_key, REGION
    )


def up(home: Path, application: Application) -> Started:
    """Start the stack unless it runs, and deploy the application unless it is already what runs."""
    place = Home(home)
    try:
        place.create()
        with _exclusively(place):
            _wait(lambda: not place.occupied() or place.ready.exists(), _START_SECONDS)
            if place.occupied():
                try:
                    return Started(_deployed(place, application), fresh=False)
                except NestlingError:
                    # A daemon that has just been killed holds its lock for a moment longer.
                    _wait(lambda: not place.occupied(), _DYING_SECONDS)
                    if place.occupied():
                        raise
            _launch(place)
            return Started(_deployed(place, application), fresh=True)
    except OSError as error:
        raise NestlingError(f"The local stack cannot start in {place.root}: {error}.") from error


def down(home: Path) -> bool:
    """Stop the stack and all its processes. False if it was not running."""
    from nestling.local.children import reap_all

    place = Home(home)
    if not place.run.is_dir():
        return False
    with _exclusively(place):
        _wait(lambda: not place.occupied() or place.ready.exists(), _START_SECONDS)
        connection = running(home)
        for number in (signal.SIGTERM, signal.SIGKILL):
            if connection and place.occupied():
                with suppress(ProcessLookupError):
                    os.kill(connection.pid, number)
                _wait(lambda: not place.occupied(), _STOP_SECONDS)
        if place.occupied():
            raise NestlingError(f"The local stack in {place.root} does not stop. See {place.log}.")
        reap_all(place.children)
        shutil.rmtree(place.work, ignore_errors=True)
    return connection is not None


def calls(home: Path) -> list[Call]:
    """The distinct calls that functions, state machines, jobs and endpoints made since the stack started."""
    journal = Home(home).calls
    lines = map(json.loads, journal.read_text().splitlines() if journal.exists() else [])
    return [Call(*(line[name] for name in Call._fields)) for line in lines]


@contextmanager
def _exclusively(home: Home) -> Iterator[None]:
    with home.control_lock.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _wait(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


def _deployed(home: Home, application: Application) -> LocalConnection:
    from nestling.local.deployment import deploy  # boto3 is slow to import.

    if not (connection := running(home.root)):
        raise NestlingError(f"The local stack did not start: {_last_words(home)}\nSee {home.log}.")
    deploy(connection, application)
    return connection


def _launch(home: Home) -> None:
    home.ready.unlink(missing_ok=True)
    if home.log.exists() and home.log.stat().st_size > _LONGEST_LOG:
        home.log.replace(home.log.with_suffix(".log.1"))
    with _listen(home) as listener, home.log.open("ab") as log:
        variables = {
            **environment.scrubbed(),
            **{name: os.environ[name] for name in {"PYTHONPATH"} & os.environ.keys()},
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ACCESS_KEY_ID": home.identity().access_key,  # ministack names this caller root.
            "GATEWAY_PORT": str(listener.getsockname()[1]),
            "MINISTACK_HOST": "localhost",
            "DOCKER_HOST": f"unix://{home.run / 'no-docker.sock'}",
        }
        daemon = subprocess.Popen(
            [sys.executable, "-P", "-m", "nestling.local.daemon", str(home.root), str(listener.fileno())],
            cwd=home.root,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    # A caller that lives on must collect the daemon's exit, or it would linger as a zombie.
    threading.Thread(target=daemon.wait, daemon=True).start()
    _wait(lambda: home.ready.exists() or daemon.returncode is not None, _START_SECONDS)


def _listen(home: Home) -> socket.socket:
    if not home.identity_file.exists():
        for port in random.sample(_PORTS, 100):
            with suppress(OSError):
                listener = socket.create_server((LOOPBACK, port))
                break
        else:
            raise NestlingError(f"No port from {_PORTS[0]} to {_PORTS[-1]} on {LOOPBACK} could be opened.")
        home.keep(Identity.generate(port))
        return listener
    port = home.identity().port
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise NestlingError(
            f"Port {port}, which this local stack uses, is taken by another program. "
            f'Stop that program, or change "port" in {home.identity_file}.'
        ) from error


def _last_words(home: Home) -> str:
    lines = home.log.read_text(errors="replace").splitlines()
    return lines[-1] if lines else "it left no message. It was killed, or the disk is full."
