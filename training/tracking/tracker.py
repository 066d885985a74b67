"""Tracks a training job in a journal, which a thread sends to MLflow once the job has proved long.

Importing this module does not import MLflow.
"""

import math
import os
import sys
import tarfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import AliasPath, BaseModel, Field

from nestling.core.runs.tracking import STACK_URI_VARIABLE
from nestling.core.settings import Settings
from training.diagnostics.resources import HOST_CPU, ResourceSampler
from training.tracking import journal
from training.tracking.journal import JournalEntry

if TYPE_CHECKING:
    from training.tracking.runs import TrackedRun

SEND_EVERY_SECONDS = 5
# Whatever is unsent after this, the Track job sends.
FLUSH_TIMEOUT_SECONDS = 10


class Tracker:
    """What training calls. This base class tracks nothing, as on every host but the chief."""

    def params(self, values: Mapping[str, object]) -> None:
        """Values that the job chose or was given, beyond the run's settings."""

    def metrics(self, values: Mapping[str, Any], step: int) -> None:
        """Scores after an epoch."""

    def checkpoint(self, source: Path, epoch: int, best: bool) -> None:
        """Offer a checkpoint's file or folder after each epoch, counting from 1. Settings pick among them."""


class _TrackedPlan(BaseModel):
    """The part of `plan.json` that tracking reads."""

    run: str
    bucket: str = Field(validation_alias=AliasPath("manifest", "bucket"))
    settings: Settings


@contextmanager
def track(plan_folder: Path, *, chief: bool, checkpoints: Path | None = None) -> Iterator[Tracker]:
    """`checkpoints` is the folder that SageMaker gives back to a resumed job, if there is one."""
    tracker = _start(plan_folder, checkpoints) if chief else None
    if tracker is None:
        yield Tracker()
        return
    status = "FAILED"
    try:
        yield tracker
        status = "FINISHED"
    finally:
        tracker.close(status)


def _start(plan_folder: Path, checkpoints: Path | None) -> "_JournalTracker | None":
    with _warning_only():
        plan = _TrackedPlan.model_validate_json((plan_folder / "plan.json").read_bytes())
        if uri := plan.settings.tracking.server(os.environ.get(STACK_URI_VARIABLE, "")):
            return _JournalTracker(plan, uri, Path(os.environ["SM_OUTPUT_DATA_DIR"]), checkpoints)
    return None


class _JournalTracker(Tracker):
    def __init__(self, plan: _TrackedPlan, uri: str, output: Path, checkpoints: Path | None) -> None:
        self._plan, self._uri, self._settings = plan, uri, plan.settings.tracking
        self._folder = output / journal.FOLDER
        self._journals = [self._folder / journal.JOURNAL_FILE]
        self._unsent: list[JournalEntry] = []
        if checkpoints:
            # An interrupted job's output is lost, so a copy travels with its checkpoints.
            copy = checkpoints / journal.FOLDER / journal.JOURNAL_FILE
            self._unsent = list(journal.read(copy))
            copy.unlink(missing_ok=True)
            self._journals.append(copy)
            for path in self._journals:
                journal.append(path, self._unsent)
        self._dropped: set[str] = set()
        self._sample_host = partial(ResourceSampler().host, output)
        self._sample_steps = count(sum(HOST_CPU in entry.metrics for entry in self._unsent))
        self._lock, self._closing, self._status = threading.Lock(), threading.Event(), "RUNNING"
        self._thread = threading.Thread(target=self._sample_and_send, name="tracking", daemon=True)
        self._thread.start()

    def params(self, values: Mapping[str, object]) -> None:
        self._append(JournalEntry(params={name: str(value) for name, value in values.items()}))

    def metrics(self, values: Mapping[str, Any], step: int) -> None:
        numbers = {}
        for name, value in values.items():
            if (number := _as_number(value)) is not None:
                numbers[name] = number
            elif name not in self._dropped:
                self._dropped.add(name)
                _warn(f"{name} is {value!r:.60}, not a number, so it is left out.")
        self._append(JournalEntry(step=step, metrics=numbers))

    def checkpoint(self, source: Path, epoch: int, best: bool) -> None:
        wanted = self._settings.checkpoints
        if wanted == "best" and best:
            self._pack_checkpoint(source, "best")
        elif wanted == "all" and epoch % self._settings.checkpoint_every == 0:
            self._pack_checkpoint(source, f"epoch-{epoch}")

    def close(self, status: str) -> None:
        self._status = status
        self._sample()
        self._closing.set()
        self._thread.join(FLUSH_TIMEOUT_SECONDS)

    def _pack_checkpoint(self, source: Path, name: str) -> None:
        """One file, so that it appears whole and a better `best` replaces all of the last."""
        with _warning_only():
            (self._folder / journal.CHECKPOINTS).mkdir(parents=True, exist_ok=True)
            with tarfile.open(packing := self._folder / "packing", "w") as archive:
                archive.add(source, source.name)
            with self._lock:
                packing.replace(self._folder / journal.CHECKPOINTS / f"{name}.tar")

    def _append(self, entry: JournalEntry) -> None:
        with _warning_only(), self._lock:
            self._unsent.append(entry)
            for path in self._journals:
                journal.append(path, [entry])

    def _sample(self) -> None:
        with _warning_only():
            self._append(JournalEntry(step=next(self._sample_steps), metrics=self._sample_host()))

    def _sample_and_send(self) -> None:
        # A user's script shares the job's role, which therefore reaches neither MLflow nor its token.
        is_script = self._plan.settings.training.entry_point
        live = math.inf if is_script else time.monotonic() + self._settings.live_after_seconds
        while time.monotonic() < live:
            if self._closing.wait(min(SEND_EVERY_SECONDS, live - time.monotonic())):
                return
            self._sample()
        with _warning_only("Training goes on, and the run is logged when it ends. "):
            self._send_until_closed(self._open())
        while not self._closing.wait(SEND_EVERY_SECONDS):
            self._sample()

    def _open(self) -> "TrackedRun":
        from nestling.aws.bucket import Bucket
        from nestling.aws.clients import Clients
        from training.tracking.runs import MlflowRuns

        plan, clients = self._plan, Clients()
        bucket = Bucket(clients, plan.bucket)
        runs = MlflowRuns(clients, bucket, self._uri, plan.run, plan.settings)
        run = runs.trial(os.environ["TRAINING_JOB_NAME"]) if plan.settings.tuning.trials > 1 else runs.main
        run.reopen()
        return run

    def _send_until_closed(self, run: "TrackedRun") -> None:
        self._send(run)
        while not self._closing.wait(SEND_EVERY_SECONDS):
            self._sample()
            self._send(run)
        self._send(run)
        # The main run stays open for its evaluation.
        if self._plan.settings.tuning.trials > 1 or self._status == "FAILED":
            run.close(self._status)

    def _send(self, run: "TrackedRun") -> None:
        with self._lock:
            entries, self._unsent = self._unsent, []
        run.log_entries(entries)
        for path in sorted((self._folder / journal.CHECKPOINTS).glob("*.tar")):
            sent = path.stat().st_ino
            run.log_file(path, journal.CHECKPOINTS)
            with self._lock:
                if path.stat().st_ino == sent:  # Otherwise a better one took its name meanwhile.
                    path.unlink()


def _as_number(value: Any) -> float | None:
    """Python's, NumPy's and TensorFlow's scalars all convert. Text that looks like a number is still text."""
    try:
        return None if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError):
        return None


@contextmanager
def _warning_only(consequence: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Nothing about tracking is worth a training job.
        _warn(f"{consequence}{type(error).__name__}: {error!s:.300}")


def _warn(message: str) -> None:
    print(f"Warning: MLflow: {message}", file=sys.stderr, flush=True)
