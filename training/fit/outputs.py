"""What every training job leaves for people, however it ends."""

import io
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO

from nestling.core.diagnostics import DIAGNOSTICS_FILE
from nestling.core.errors import NestlingError
from training.diagnostics.report import describe
from training.diagnostics.resources import sampling
from training.fit.host import Host
from training.fit.metrics import final_line
from training.fit.plots import draw_curves
from training.fit.record import Record
from training.fit.summary import summarise
from training.serving.engines import ORIGINAL_FILE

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
