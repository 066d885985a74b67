"""Imports the libraries that jobs share, once, and then forks an interpreter for each job's script.

Arguments: the descriptor of the daemon's socket, the seconds after which an idle server leaves, and padding,
which makes room for a job's own command in the list of processes. The server holds no credentials and never
runs a job's code, so nothing passes from one job to the next.
"""

import ctypes
import gc
import importlib
import os
import pkgutil
import socket
import sys
import tempfile
import time
import types
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from threadpoolctl import ThreadpoolController

# TensorFlow is left out, since scripts configure it through variables that they set before importing it.
# So is ONNX Runtime, since a job may put the GPU's build first on its path.
LIBRARIES = (
    "boto3.s3.transfer",
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
    "numpy.random",
    "onnx",
    "PIL.Image",
    "psutil",
    "pydantic.main",
    "scipy.optimize",
    "scipy.sparse.csgraph",
    "scipy.stats",
)
# Neither Python nor those libraries read these as they start. Any other, such as a thread count, they might.
READ_LATER = (
    *("AWS_", "HF_", "MLFLOW_", "NESTLING_", "ORT_", "PIP_", "SAM_", "SM_", "TF_", "TRAINING_JOB_"),
    *("PYTHONPATH", "TMPDIR"),
)
_ARGUMENTS_IN_STAT = slice(45, 47)


def serve(control: socket.socket, idle_seconds: float) -> tuple[Connection, int]:
    """Returns only in a job's process, with its connection to the daemon and its output's descriptor."""
    control.settimeout(1)
    running, busy_at = set[int](), time.monotonic()
    while running or time.monotonic() - busy_at < idle_seconds:
        with suppress(TimeoutError):
            message, descriptors, *_ = socket.recv_fds(control, 1, 2)
            if not message:
                break
            if not (supervisor := os.fork()):
                control.close()
                return supervise(Connection(descriptors[0]), descriptors[1])
            running.add(supervisor)
            for descriptor in descriptors:
                os.close(descriptor)
        if running:
            busy_at = time.monotonic()
        running = {pid for pid in running if not os.waitpid(pid, os.WNOHANG)[0]}
    os._exit(0)


def supervise(daemon: Connection, output: int) -> tuple[Connection, int]:
    """Forks the job, and reports its exit code, which only a parent can learn."""
    os.setsid()
    if not (job := os.fork()):
        return daemon, output
    # The daemon learns that the server has left from the end of its output.
    for descriptor in (1, 2, output):
        os.close(descriptor)
    code = os.waitstatus_to_exitcode(os.waitpid(job, 0)[1])
    with suppress(OSError):
        daemon.send(("ended", code))
    os._exit(0)


def enter(daemon: Connection, output: int) -> dict[str, Any]:
    """Gives this process what a new one has: its group, its output and its folder. Returns the request."""
    with daemon:
        request: dict[str, Any] = daemon.recv()
        os.setsid()
        # Once the warden has taken the register away, signing fails and the script never starts.
        Path(request["register"], str(os.getpid())).touch()
        daemon.send(("started", os.getpid()))
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    os.close(output)
    os.chdir(request["cwd"])
    return request


def can_tell(script: Path, folders: list[str], ours: dict[str, str], theirs: dict[str, str]) -> bool:
    """Whether a new interpreter would start otherwise: by a variable, or by a module that hides another."""
    differing = {name for name, _ in ours.items() ^ theirs.items()}
    imported = {*sys.modules, "sitecustomize", "usercustomize"}
    return (
        not script.is_file()
        or any(not name.startswith(READ_LATER) for name in differing)
        or any(module.name in imported for module in pkgutil.iter_modules(folders))
    )


def show_as(command: list[str]) -> None:
    """Writes over this process's arguments, so that `ps` shows the job's command."""
    start, end = map(
        int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[_ARGUMENTS_IN_STAT]
    )
    if start:
        words = b"\0".join(map(os.fsencode, command))[: end - start - 1]
        ctypes.memmove(start, words.ljust(end - start, b"\0"), end - start)


def run(script: Path) -> NoReturn:
    module = types.ModuleType("__main__")
    module.__file__, sys.modules["__main__"] = str(script), module
    exec(compile(script.read_bytes(), script, "exec"), vars(module))
    sys.exit()


def main(descriptor: str, idle_seconds: str, _padding: str) -> None:
    gc.disable()
    for name in LIBRARIES:
        importlib.import_module(name)
    pools = ThreadpoolController().lib_controllers
    # A collection in a job would otherwise write to every page that it shares, and so copy it.
    gc.freeze()
    gc.enable()
    request = enter(*serve(socket.socket(fileno=int(descriptor)), float(idle_seconds)))
    command, theirs = request["command"], request["environment"]
    script = Path(command[1]).absolute()
    listed = filter(None, theirs.get("PYTHONPATH", "").split(os.pathsep))
    folders = [str(script.resolve().parent), *map(os.path.abspath, listed)]
    if can_tell(script, folders, request["inherited"], theirs):
        os.execve(command[0], command, theirs)
    show_as(command)
    for name in request["inherited"].keys() - theirs.keys():
        del os.environ[name]
    os.environ.update(theirs, PWD=str(request["cwd"]))
    sys.orig_argv, sys.argv, sys.path[:0], tempfile.tempdir = command, command[1:], folders, None
    sys.modules["numpy.random"].seed()
    for pool in pools:
        # A fork ends BLAS's threads. OpenBLAS 0.3.30 can deadlock if it restarts them within a routine.
        pool.set_num_threads(pool.num_threads)
    run(script)


if __name__ == "__main__":
    main(*sys.argv[1:])
