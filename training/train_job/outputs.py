"""What every training job leaves for people, however it ends: its log, curves, summary and use of time."""

import io
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TextIO

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nestling.core.errors import NestlingError
from nestling.core.runs.diagnostics import DIAGNOSTICS_FILE, DiagnosticsReport, TimeSpent
from nestling.serving.engines import ORIGINAL_FILE
from training.diagnostics.history import TrainingHistory, final_line
from training.diagnostics.monitor import TrainingMonitor
from training.diagnostics.resources import sampling
from training.export.graph import summarise
from training.host import TrainingHost

_INPUT_BOUND = 0.25
_UNITS = {
    "cpu_percent": ("CPU", "% of a core"),
    "memory_mb": ("Memory", " MiB"),
    "gpu_percent": ("GPU", "%"),
    "gpu_memory_mb": ("GPU memory", " MiB"),
}


def _describe_usage(diagnostics: DiagnosticsReport) -> str:
    lines = [f"The job took {diagnostics.seconds:,.0f} s."]
    if diagnostics.time:
        lines += _describe_time(diagnostics.time)
    for name, usage in diagnostics.resources.items():
        label, unit = _UNITS[name]
        lines.append(f"{label}: {usage.mean:,.0f}{unit} on average, {usage.peak:,.0f} at most.")
    if operations := list(diagnostics.operations.items())[:5]:
        lines.append(
            f"Costliest operations: {', '.join(f'{name} {took:.2f} s' for name, took in operations)}."
        )
    return "\n".join(lines)


def _describe_time(spent: TimeSpent) -> list[str]:
    verdict = (
        "Input is the limit: use File mode, or an instance with more CPU cores."
        if spent.input_share > _INPUT_BOUND
        else "Compute is the limit: use a GPU or more hosts, or unfreeze fewer blocks."
    )
    return [
        f"Steps computed for {spent.compute:,.1f} s and waited {spent.input:,.1f} s for input "
        f"({spent.input_share:.0%}). Validation took {spent.validation:,.1f} s, and checkpoints "
        f"{spent.checkpoints:,.1f} s.",
        verdict,
    ]


def draw_curves(history: TrainingHistory, folder: Path) -> None:
    """A plot for each measure that was reported."""
    for measure in ("loss", "accuracy"):
        figure = Figure(figsize=(6.4, 4), dpi=100)
        axes = figure.add_axes((0.12, 0.13, 0.85, 0.83), xlabel="epoch", ylabel=measure)
        for split in ("train", "validation"):
            name = f"{split}:{measure}"
            points = {epoch.epoch: epoch.metrics[name] for epoch in history.epochs if name in epoch.metrics}
            if points:
                axes.plot(list(points), list(points.values()), marker=".", label=split)
        if not axes.lines:
            continue
        if history.head:
            axes.axhline(getattr(history.head, measure), color="grey", linestyle="--", label="the head")
        if history.kept_epoch:
            axes.axvline(history.kept_epoch, color="grey", linestyle=":", label="kept")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
        figure.savefig(folder / f"{measure}.png")


# CloudWatch has the whole log. This copy must stay small enough for a function to read.
MAX_LOG_CHARACTERS = 4 * 2**20


class _Tee(io.TextIOBase):
    def __init__(self, console: TextIO, log: TextIO) -> None:
        self._console, self._log = console, log

    def write(self, text: str) -> int:
        # Logging handlers that were made during the job still write here after it.
        if not self._log.closed and self._log.tell() < MAX_LOG_CHARACTERS:
            self._log.write(text)
        return self._console.write(text)

    def flush(self) -> None:
        if not self._console.closed:
            self._console.flush()


@contextmanager
def recording(host: TrainingHost) -> Iterator[TrainingMonitor]:
    host.output.mkdir(parents=True, exist_ok=True)
    monitor = TrainingMonitor()
    with (
        (host.output / "training.log").open("w", encoding="utf-8", errors="replace") as log,
        redirect_stdout(_Tee(sys.stdout, log)),
        redirect_stderr(_Tee(sys.stderr, log)),
    ):
        try:
            with _measuring(host, monitor):
                yield monitor
            if host.chief:
                (host.output / "summary.txt").write_text(summarise(host.model / ORIGINAL_FILE), "utf-8")
                # Last, since SageMaker takes a metric's last value as the job's.
                print(final_line(monitor.history), flush=True)
        except Exception as error:
            known = isinstance(error, NestlingError)
            reason = str(error) if known else f"{type(error).__name__}: {error}"
            log.write(f"{reason}\n" if known else traceback.format_exc())
            for path in (host.failure, host.output / "FAILURE"):
                path.write_text(reason, encoding="utf-8")
            raise
    (host.output / "SUCCESS").touch()


@contextmanager
def _measuring(host: TrainingHost, monitor: TrainingMonitor) -> Iterator[None]:
    started, diagnostics = time.monotonic(), monitor.diagnostics
    try:
        with sampling(host.tensorboard / "resources.csv", diagnostics.resources):
            yield
    finally:
        diagnostics.seconds = round(time.monotonic() - started, 1)
        diagnostics.report = _describe_usage(diagnostics)
        print(diagnostics.report, flush=True)
        (host.output / DIAGNOSTICS_FILE).write_text(diagnostics.model_dump_json(indent=2), "utf-8")
        if host.chief:
            (host.output / "history.json").write_text(monitor.history.model_dump_json(indent=2))
            draw_curves(monitor.history, host.output)
