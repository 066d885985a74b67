"""A script that starts as a fork must see what it would in a new interpreter."""

import json
import os
import signal
import sys
import textwrap

import psutil
import pytest

from nestling.local.children import Children
from nestling.local.environment import TUNING, scrubbed
from nestling.local.interpreters import Interpreters
from tests.local.stack import eventually, gone

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="scripts are forked only on Linux")

SURROUNDINGS = """
    import json, os, signal, sys, tempfile
    warm = "scipy" in sys.modules
    import numpy, psutil, threadpoolctl
    print(json.dumps({
        "warm": warm, "random": numpy.random.rand(), "leads": os.getsid(0) == os.getpgrp() == os.getpid(),
        "name": __name__, "file": __file__, "argv": sys.argv, "path": sys.path, "cwd": os.getcwd(),
        "variables": {name: value for name, value in os.environ.items() if name not in ("PWD", "SHLVL", "_")},
        "temporary": tempfile.gettempdir(), "descriptors": sorted(os.listdir("/proc/self/fd")),
        "signals": [str(signal.getsignal(number)) for number in range(1, 32)], "input": sys.stdin.read(),
        "shown": list(filter(None, psutil.Process().cmdline())),
        "threads": threadpoolctl.threadpool_info()[0]["num_threads"],
    }))
"""


@pytest.fixture(scope="module")
def children(tmp_path_factory):
    children = Children(tmp_path_factory.mktemp("children"))
    yield children
    children._warden.communicate()


@pytest.fixture(scope="module")
def interpreters(children):
    return Interpreters(children)


def start(interpreters, folder, script, variables=(), **options):
    (folder / "job.py").write_text(textwrap.dedent(script))
    own = {"TMPDIR": str(folder), "SM_HOSTS": "one", "PYTHONPATH": str(folder / "more"), **dict(variables)}
    command = [sys.executable, "job.py", "--two", "two words"]
    return interpreters.spawn(command, TUNING | scrubbed() | own, folder, **options)


def finish(child):
    with child.process.stdout as output:
        said = output.read().decode()
    code = child.process.wait()
    child.kill()
    return code, said


def surroundings(*arguments, **options):
    code, said = finish(start(*arguments[:2], SURROUNDINGS, *arguments[2:], **options))
    assert code == 0, said
    return json.loads(said)


def test_a_fork_sees_what_a_new_interpreter_does_and_nothing_of_an_earlier_job(interpreters, tmp_path):
    finish(start(interpreters, tmp_path, "import os, sys; sys.path.clear()", {"AWS_SESSION_TOKEN": "secret"}))
    first, second = (surroundings(interpreters, tmp_path) for _ in range(2))
    new = surroundings(interpreters, tmp_path, pass_fds=[])
    assert (first.pop("warm"), new.pop("warm")) == (True, False)
    assert len({each.pop("random") for each in (first, second, new)}) == 3
    assert first == new


def test_a_thread_setting_or_a_module_that_hides_another_gets_a_new_interpreter(interpreters, tmp_path):
    seen = surroundings(interpreters, tmp_path, {"OPENBLAS_NUM_THREADS": "1"})
    assert (seen["warm"], seen["threads"], seen["leads"]) == (False, 1, True)
    (tmp_path / "onnx.py").write_text("print('my own')")
    assert finish(start(interpreters, tmp_path, "import onnx")) == (0, "my own\n")


@pytest.mark.parametrize(
    ("script", "code", "said"),
    [
        ("import atexit; atexit.register(print, 'last'); raise SystemExit(3)", 3, "last\n"),
        ("raise KeyError('lost')", 1, "KeyError: 'lost'\n"),
        ("import os; os.kill(os.getpid(), 9)", -signal.SIGKILL, ""),
        (
            "import numpy, scipy.linalg, threadpoolctl; threadpoolctl.threadpool_limits(4)\n"
            "print(scipy.linalg.inv(numpy.eye(300) @ numpy.eye(300)).sum())",
            0,
            "300.0\n",
        ),
    ],
)
def test_a_fork_ends_as_any_process_does(interpreters, tmp_path, script, code, said):
    ended = finish(start(interpreters, tmp_path, script))
    assert ended[0] == code
    assert ended[1].endswith(said)


WAITING = "import subprocess; print((child := subprocess.Popen(['sleep', '600'])).pid); child.wait()"


def test_a_signal_reaches_the_whole_of_one_job_and_no_other(interpreters, tmp_path):
    stopped, other = (start(interpreters, tmp_path, WAITING) for _ in range(2))
    pids = [int(child.process.stdout.readline()) for child in (stopped, other)]
    stopped.terminate()
    assert finish(stopped)[0] == -signal.SIGTERM
    eventually(lambda: gone(pids[0]))
    assert other.process.poll() is None
    other.kill()
    assert finish(other)[0] == -signal.SIGKILL


def server_of(child):
    return psutil.Process(child.process.pid).parent().parent().pid


def test_a_job_outlives_the_server_and_not_the_daemon_and_an_idle_server_leaves(tmp_path):
    children = Children(tmp_path / "children")
    interpreters = Interpreters(children, idle_seconds=0.1)
    job = start(interpreters, tmp_path, WAITING)
    pid, server = int(job.process.stdout.readline()), server_of(job)
    os.kill(server, signal.SIGKILL)
    eventually(lambda: not psutil.pid_exists(server))

    later = start(interpreters, tmp_path, WAITING)
    server = server_of(later)
    assert "fork_server" in " ".join(psutil.Process(server).cmdline())
    later.kill()
    finish(later)
    eventually(lambda: not psutil.pid_exists(server))

    assert job.process.poll() is None
    children._warden.communicate()  # As when the daemon dies.
    assert finish(job)[0] == -signal.SIGKILL
    eventually(lambda: gone(pid))
