"""The process that is the local stack. Arguments: the home, and the descriptor of its listening socket."""

import asyncio
import fcntl
import json
import logging
import os
import resource
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn

from nestling.local.access import Access
from nestling.local.account import Account
from nestling.local.children import Children, reap_all
from nestling.local.disk import DiskReserve
from nestling.local.emulator import buckets, iam, lambdas, server, states, validators
from nestling.local.emulator.cloudwatch import CloudWatch
from nestling.local.emulator.snapshot import Snapshots
from nestling.local.functions import Functions
from nestling.local.gateway import Gateway
from nestling.local.home import FORMAT, Home, fingerprint, write_atomically
from nestling.local.interpreters import Interpreters
from nestling.local.monitoring import MonitoringJournal
from nestling.local.s3.api import ObjectApi
from nestling.local.s3.store import ObjectStore
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.records import Records
from nestling.local.sagemaker.service import SageMaker
from nestling.local.sagemaker.storage import Storage
from nestling.local.sagemaker.tasks import StateMachineTasks

_THREADS = 256
_OPEN_FILES = 8192
_UNUSED_CODE_SECONDS = 7 * 86_400

log = logging.getLogger("nestling.local.daemon")


class Daemon:
    """Every part, wired together."""

    def __init__(self, home: Home, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self._disk = DiskReserve(home.reserve)
        self._disk.adjust()
        self._cloudwatch = CloudWatch()
        self._monitoring = MonitoringJournal(home.data / "monitoring.db", self._cloudwatch)
        self._cloudwatch.on_deletion(self._monitoring.forget)
        access = Access(home.identity(), iam.allows, home.calls)
        account = Account(home.account, access)
        children = Children(home.children)
        self._store = store = ObjectStore(home.data, buckets.Buckets(), self._disk.require_room)
        objects = ObjectApi(store, access)
        self._functions = Functions(home.code, access, children, self._monitoring)
        self.sagemaker = SageMaker(
            Cloud(
                records=Records(home.data / "sagemaker.db"),
                storage=Storage(store, objects, access),
                access=access,
                account=account,
                interpreters=Interpreters(children),
                monitoring=self._monitoring,
                work=home.work,
                require_room=self._disk.require_room,
                publish=server.publish,
                role_exists=iam.role_exists,
                alarm_states=self._cloudwatch.states,
            )
        )
        buckets.install(store)
        buckets.restore(store)
        iam.install()
        lambdas.install(self._functions)
        tasks = StateMachineTasks(self.sagemaker, access)
        states.install(tasks, access, snapshots.changed)
        validators.install(tasks)
        self._monitoring.replay()
        services = {
            "sagemaker": self.sagemaker.handle,
            "application-autoscaling": self.sagemaker.scaling.handle,
            "servicequotas": account.service_quotas,
            "ecr": account.ecr,
        }
        self.gateway = Gateway(access, objects, services, snapshots)

    def start_chores(self) -> None:
        _repeat(1, self._monitoring.flush, self._cloudwatch.evaluate, self._functions.retire_idle)
        _repeat(0.25, self._disk.adjust)
        _repeat(60, self._cloudwatch.measure_queues, self._store.finish_purge, self._monitoring.finish_purge)
        _repeat(0.25, self._snapshots.save_if_due)

    def save(self) -> None:
        self._monitoring.flush()
        self._snapshots.save()
        self._store.finish_purge()
        self._monitoring.finish_purge()


def _repeat(seconds: float, *chores: Callable[[], None]) -> None:
    def run() -> None:
        while True:
            time.sleep(seconds)
            for chore in chores:
                try:
                    chore()
                except Exception:
                    log.exception("%s failed", chore.__qualname__)

    threading.Thread(target=run, daemon=True).start()


def _restored(home: Home) -> Snapshots:
    snapshots = Snapshots(home.snapshot)
    try:
        snapshots.restore()
    except Exception as error:
        log.warning("Starting again without the snapshot, which cannot be used: %r", error)
        home.snapshot.replace(home.snapshot.with_suffix(".unusable"))
        os.execv(sys.executable, sys.orig_argv)
    return snapshots


def _clear_leftovers(home: Home) -> None:
    home.ready.unlink(missing_ok=True)
    reap_all(home.children)
    shutil.rmtree(home.work, ignore_errors=True)
    for folder in home.code.glob("*"):
        if time.time() - folder.stat().st_mtime > _UNUSED_CODE_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)


async def _serve(home: Home, listener: socket.socket) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    snapshots = _restored(home)
    server.start()
    stack = Daemon(home, snapshots)
    config = uvicorn.Config(
        stack.gateway,
        interface="asgi3",
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=3600,
    )
    serving = asyncio.create_task(uvicorn.Server(config).serve([listener]))
    await asyncio.to_thread(stack.sagemaker.recover)
    # Installed after uvicorn's, whose orderly shutdown would wait for every running function.
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    stack.start_chores()
    ready = {"format": FORMAT, "pid": os.getpid(), "home": fingerprint(home.root)}
    write_atomically(home.ready, json.dumps(ready).encode())
    log.info("Serving on port %d", listener.getsockname()[1])
    await asyncio.wait([serving, asyncio.create_task(stopping.wait())], return_when=asyncio.FIRST_COMPLETED)
    home.ready.unlink()
    stack.save()


async def _serve_then_leave(home: Home, listener: socket.socket) -> None:
    """Leaving at once makes a stop like a crash, which the warden and the next start already handle."""
    try:
        await _serve(home, listener)
    except Exception:
        log.exception("The stack cannot go on")
        os._exit(1)
    os._exit(0)


def main(root: str, descriptor: str) -> None:
    logging.basicConfig(
        level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s %(message)s", force=True
    )
    logging.getLogger("nestling").setLevel(logging.INFO)
    logging.getLogger("samtranslator").setLevel(logging.ERROR)
    os.umask(0o077)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))
    home = Home(Path(root))
    with home.daemon_lock.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _clear_leftovers(home)
        asyncio.run(_serve_then_leave(home, socket.socket(fileno=int(descriptor))))


if __name__ == "__main__":
    main(*sys.argv[1:])
