"""Samples the CPU, memory and GPUs that a job and its host use."""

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
HOST_CPU = "system/cpu_utilization_percentage"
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
    started, sampler = time.monotonic(), ResourceSampler()
    counts: Counter[str] = Counter()
    with path.open("w", newline="", buffering=1) as file:
        table = csv.DictWriter(file, COLUMNS)
        table.writeheader()
        while not done.wait(INTERVAL_SECONDS - (time.monotonic() - started) % INTERVAL_SECONDS):
            sample = sampler.job()
            table.writerow({"seconds": round(time.monotonic() - started, 1), **sample})
            counts.update(sample.keys())
            for name, value in sample.items():
                old = usage.get(name, Usage(mean=0, peak=0))
                mean = old.mean + (value - old.mean) / counts[name]
                usage[name] = Usage(mean=mean, peak=max(old.peak, value))


class ResourceSampler:
    """Each sample's CPU load is the mean since the last sample of its kind."""

    def __init__(self) -> None:
        self._process, self._smi = psutil.Process(), shutil.which("nvidia-smi")
        self._time, (self._cpu, _), self._host_times = time.monotonic(), self._totals(), psutil.cpu_times()

    def job(self) -> dict[str, float]:
        """This process and its descendants, under `COLUMNS`' names. One busy core is 100 percent."""
        now, (cpu, memory) = time.monotonic(), self._totals()
        percent = 100 * max(cpu - self._cpu, 0) / (now - self._time)
        self._time, self._cpu = now, cpu
        sample = {"cpu_percent": round(percent, 1), "memory_mb": round(memory / 2**20)}
        if gpus := self._gpus():
            loads, memories = zip(*gpus, strict=True)
            sample |= {"gpu_percent": sum(loads) / len(loads), "gpu_memory_mb": sum(memories)}
        return sample

    def host(self, disk: Path) -> dict[str, float]:
        """The whole host, under the names that MLflow's system metrics tab looks for."""
        # psutil.cpu_percent keeps its starting point for each thread, and two threads sample.
        before, self._host_times, memory = self._host_times, psutil.cpu_times(), psutil.virtual_memory()
        total, idle = sum(self._host_times) - sum(before), self._host_times.idle - before.idle
        sample = {
            HOST_CPU: round(100 - 100 * idle / total, 1) if total > 0 else 0,
            "system/system_memory_usage_megabytes": round(memory.used / 1e6, 1),
            "system/system_memory_usage_percentage": memory.percent,
            "system/disk_usage_percentage": psutil.disk_usage(str(disk)).percent,
        }
        for number, (load, megabytes) in enumerate(self._gpus()):
            sample[f"system/gpu_{number}_utilization_percentage"] = load
            sample[f"system/gpu_{number}_memory_usage_megabytes"] = megabytes
        return sample

    def _totals(self) -> tuple[float, int]:
        cpu, memory = 0.0, 0
        for process in (self._process, *self._process.children(recursive=True)):
            with suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
        return cpu, memory

    def _gpus(self) -> list[tuple[float, float]]:
        """Each GPU's load and memory, or nothing if the driver does not say."""
        if self._smi:
            with suppress(OSError, ValueError, subprocess.SubprocessError):
                lines = subprocess.check_output([self._smi, *_GPU_QUERY], text=True, timeout=5).splitlines()
                return [(float(load), float(memory)) for load, memory in csv.reader(lines)]
        return []
