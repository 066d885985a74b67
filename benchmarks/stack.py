"""A local stack of the benchmarks' own, with its backbone prepared, and ways to measure its work."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from tests.e2e.laptop import Laptop
from tests.e2e.shapes import write_shapes


@contextmanager
def prepared_stack(scratch: Path, backbone: str | None, *settings: str) -> Iterator[Laptop]:
    """With no `backbone`, it has those that the settings choose among."""
    laptop = Laptop(scratch / "home")
    try:
        shapes = write_shapes(scratch / "shapes")
        named = ("--set", f"model.backbone={backbone}") if backbone else ()
        laptop("run", shapes, "--project", "warm-up", *named, *settings, status=None)
        yield laptop
    finally:
        laptop("down")


def timed(laptop: Laptop, *command: object, status: int | None = 0) -> tuple[float, Any]:
    """A command's seconds and its answer, once the last run's MLflow job has left the cores free."""
    laptop.idle()
    began = time.perf_counter()
    answer = laptop(*command, status=status)
    return time.perf_counter() - began, answer


def profile(answer: dict[str, Any], seconds: float) -> str:
    steps = {step["name"]: step["seconds"] for step in answer["steps"] if step["seconds"] >= 0.5}
    steps["the rest"] = seconds - sum(steps.values())
    return ", ".join(f"{name} {took:.1f}" for name, took in steps.items())


@contextmanager
def peak_memory(laptop: Laptop) -> Iterator[Counter[str]]:
    """The most that each job and function holds, sampled five times a second.

    Mapped files are left out, since a host that is short of memory reads those again from its disk. A job
    counts what it shares with the fork server, which it would hold itself on AWS.
    """
    stack, done = psutil.Process(laptop("up")["pid"]), threading.Event()
    peaks: Counter[str] = Counter()

    def sample() -> None:
        while not done.wait(0.2):
            peaks["the stack itself"] = max(peaks["the stack itself"], _held(stack))
            for process in stack.children(recursive=True):
                with suppress(psutil.Error):
                    words = (Path(word).name for word in process.cmdline())
                    jobs = [
                        word for word in words if word.startswith(("training.", "train.py", "fork_server"))
                    ]
                    if name := jobs[0] if jobs else process.environ().get("_HANDLER"):
                        peaks[name] = max(peaks[name], _held(process))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()


def _held(process: psutil.Process) -> int:
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def megabytes(peaks: Counter[str]) -> str:
    return ", ".join(f"{name} {size / 1e6:,.0f} MB" for name, size in peaks.most_common())
