"""The host's load, under the names that MLflow's system metrics tab looks for."""

import shutil
import subprocess
from pathlib import Path

import psutil

from training.tracking.journal import Entry

CPU = "system/cpu_utilization_percentage"
_GPU_QUERY = ["--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits"]


class Sampler:
    def __init__(self, disk: Path, taken: int) -> None:
        self._disk, self._taken = disk, taken
        self._times = psutil.cpu_times()

    def sample(self) -> Entry:
        memory = psutil.virtual_memory()
        metrics = {
            CPU: self._cpu(),
            "system/system_memory_usage_megabytes": round(memory.used / 1e6, 1),
            "system/system_memory_usage_percentage": memory.percent,
            "system/disk_usage_percentage": psutil.disk_usage(str(self._disk)).percent,
        }
        self._taken += 1
        return Entry(step=self._taken - 1, metrics=metrics | _gpus())

    def _cpu(self) -> float:
        # psutil.cpu_percent keeps its starting point for each thread, and two threads sample.
        before, self._times = self._times, psutil.cpu_times()
        total = sum(self._times) - sum(before)
        return round(100 - 100 * (self._times.idle - before.idle) / total, 1) if total > 0 else 0


def _gpus() -> dict[str, float]:
    if not (program := shutil.which("nvidia-smi")):
        return {}
    done = subprocess.run([program, *_GPU_QUERY], capture_output=True, text=True, timeout=10, check=False)
    return {
        f"system/gpu_{number}_{name}": float(value)
        for number, line in enumerate(done.stdout.splitlines())
        for name, value in zip(
            ("utilization_percentage", "memory_usage_megabytes"), line.split(", "), strict=False
        )
        if value.isdigit()
    }
