"""Samples of the CPU, memory and GPUs that a job uses."""

import csv
import shutil
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from nestling.core.runs.diagnostics import Usage

INTERVAL_SECONDS = 0.5
COLUMNS = ("seconds", "cpu_percent", "memory_mb", "gpu_percent", "gpu_memory_mb")
_GPU_QUERY = ("--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits")


@contextmanager
def sampling(path: Path, usage: dict[str, Usage]) -> Iterator[None]:
    """Writes a row of `path` twice a second, and keeps each column's mean and peak in `usage`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    done = threading.Event()
    thread = threading.Thread(target=_sample, args=(path, usage, done), name="resources", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _sample(path: Path, usage: dict[str, Usage], done: threading.Event) -> None:
    started, family, smi = time.monotonic(), _Family(), shutil.which("nvidia-smi")
    counts: Counter[str] = Counter()
    with path.open("w", newline="", buffering=1) as file:
        table = csv.DictWriter(file, COLUMNS)
        table.writeheader()
        while not done.wait(INTERVAL_SECONDS - (time.monotonic() - started) % INTERVAL_SECONDS):
            sample = family.sample() | (_gpus(smi) if smi else {})
            table.writerow({"seconds": round(time.monotonic() - started, 1), **sample})
            counts.update(sample.keys())
            for name, value in sample.items():
                old = usage.get(name, Usage(mean=0, peak=0))
                mean = old.mean + (value - old.mean) / counts[name]
                usage[name] = Usage(mean=mean, peak=max(old.peak, value))


class _Family:
    """This process and its descendants. One busy core is 100 percent."""

    def __init__(self) -> None:
        self._leader = psutil.Process()
        self._time, (self._cpu, _) = time.monotonic(), self._totals()

    def sample(self) -> dict[str, float]:
        now, (cpu, memory) = time.monotonic(), self._totals()
        percent = 100 * max(cpu - self._cpu, 0) / (now - self._time)
        self._time, self._cpu = now, cpu
        return {"cpu_percent": round(percent, 1), "memory_mb": round(memory / 2**20)}

    def _totals(self) -> tuple[float, int]:
        cpu, memory = 0.0, 0
        for process in (self._leader, *self._leader.children(recursive=True)):
            with suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
        return cpu, memory


def _gpus(smi: str) -> dict[str, float]:
    """The mean load and the total memory of the host's GPUs, or nothing if the driver does not say."""
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        lines = subprocess.check_output([smi, *_GPU_QUERY], text=True, timeout=5).splitlines()
        loads, memories = zip(*(map(float, line.split(",")) for line in lines), strict=True)
        return {"gpu_percent": sum(loads) / len(loads), "gpu_memory_mb": sum(memories)}
    return {}
