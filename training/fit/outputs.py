"""What every training job leaves for people, however it ends."""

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
from nestling.core.runs.diagnostics import DIAGNOSTICS_FILE
from nestling.serving.engines import ORIGINAL_FILE
from training.diagnostics.report import describe
from training.diagnostics.resources import sampling
from training.export.graph import summarise
from training.fit.host import Host
from training.fit.metrics import History, final_line
from training.fit.record import Record


def draw_curves(history: History, folder: Path) -> None:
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
def recording(host: Host) -> Iterator[Record]:
    host.output.mkdir(parents=True, exist_ok=True)
    record = Record()
    with (
        (host.output / "training.log").open("w", encoding="utf-8", errors="replace") as log,
        redirect_stdout(_Tee(sys.stdout, log)),
        redirect_stderr(_Tee(sys.stderr, log)),
    ):
        try:
            with _measuring(host, record):
                yield record
            if host.chief:
                (host.output / "summary.txt").write_text(summarise(host.model / ORIGINAL_FILE), "utf-8")
                # Last, since SageMaker takes a metric's last value as the job's.
                print(final_line(record.history), flush=True)
        except Exception as error:
            known = isinstance(error, NestlingError)
            reason = str(error) if known else f"{type(error).__name__}: {error}"
            log.write(f"{reason}\n" if known else traceback.format_exc())
            for path in (host.failure, host.output / "FAILURE"):
                path.write_text(reason, encoding="utf-8")
            raise
    (host.output / "SUCCESS").touch()


@contextmanager
def _measuring(host: Host, record: Record) -> Iterator[None]:
    started, diagnostics = time.monotonic(), record.diagnostics
    try:
        with sampling(host.tensorboard / "resources.csv", diagnostics.resources):
            yield
    finally:
        diagnostics.seconds = round(time.monotonic() - started, 1)
        diagnostics.report = describe(diagnostics)
        print(diagnostics.report, flush=True)
        (host.output / DIAGNOSTICS_FILE).write_text(diagnostics.model_dump_json(indent=2), "utf-8")
        if host.chief:
            (host.output / "history.json").write_text(record.history.model_dump_json(indent=2))
            draw_curves(record.history, host.output)
