"""Runs a user's script as script mode would, watches what it prints, and checks the model that it leaves."""

import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue

from nestling.core.errors import NestlingError
from nestling.core.storage.layout import SCRIPT_FOLDER
from nestling.serving.card import ModelError
from nestling.serving.classifier import Classifier
from nestling.serving.engines import ORIGINAL_FILE
from training.data.channels import Channels
from training.diagnostics.history import parse_epoch
from training.diagnostics.monitor import TrainingMonitor
from training.export.held_out import write_calibrated_card
from training.host import StopSignal, TrainingHost, deferring_sigterm
from training.tasks.task import SplitScores

_POLL_SECONDS = 0.5
_LAST_LINES = 6


def run_script(
    host: TrainingHost, channels: Channels, monitor: TrainingMonitor, arguments: Sequence[str]
) -> None:
    entry_point = channels.plan.settings.training.entry_point
    monitor.history.mode = "script"
    for folder in (host.model, host.checkpoints, host.tensorboard):
        folder.mkdir(parents=True, exist_ok=True)
    with deferring_sigterm() as stop:
        script = _start(entry_point, arguments)
        try:
            last_lines = _watch(script, monitor, stop)
        finally:
            script.kill()
            script.wait()
    if script.returncode:
        raise NestlingError(_reason(host, entry_point, script.returncode, last_lines))
    if host.chief:
        try:
            monitor.history.validation = _accept(host.model, channels, monitor)
        except ModelError as error:
            raise NestlingError(f"{entry_point} left a model that cannot be used. {error}") from error


def _start(entry_point: str, arguments: Sequence[str]) -> "subprocess.Popen[str]":
    folder = Path(SCRIPT_FOLDER).resolve()
    variables = {
        "SM_USER_ENTRY_POINT": entry_point,
        "SM_MODULE_NAME": entry_point.removesuffix(".py"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
    }
    return subprocess.Popen(
        [sys.executable if entry_point.endswith(".py") else "/bin/sh", f"./{entry_point}", *arguments],
        cwd=folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )


def _watch(script: "subprocess.Popen[str]", monitor: TrainingMonitor, stop: StopSignal) -> list[str]:
    """Returns the last lines. It ends with the script, even if a child of that still holds the pipe."""
    lines: SimpleQueue[str] = SimpleQueue()

    def read() -> None:
        assert script.stdout
        with script.stdout as pipe:
            for line in pipe:
                lines.put(line)

    threading.Thread(target=read, name="script", daemon=True).start()
    last: deque[str] = deque(maxlen=_LAST_LINES)
    forwarded = False
    while True:
        if stop.received and not forwarded:
            script.terminate()
            forwarded = True
        ended = script.poll() is not None
        with suppress(Empty):
            line = lines.get(timeout=_POLL_SECONDS).rstrip()
            print(line, flush=True)
            last.append(line)
            if epoch := parse_epoch(line):
                monitor.check(epoch)
            continue
        if ended:
            return list(last)


def _reason(host: TrainingHost, entry_point: str, status: int, last_lines: list[str]) -> str:
    if host.failure.is_file():
        return host.failure.read_text(encoding="utf-8", errors="replace")
    if status < 0:
        hint = " That often means too little memory." if status == -signal.SIGKILL else ""
        return f"{entry_point} was ended by signal {-status} ({signal.strsignal(-status)}).{hint}"
    # SageMaker keeps only the first 1,024 characters of a reason, and a traceback's point is its end.
    return f"{entry_point} ended with status {status}:\n" + "\n".join(last_lines)[-700:]


def _accept(folder: Path, channels: Channels, monitor: TrainingMonitor) -> SplitScores:
    """Scores the model as the endpoint would, and completes its card's lineage and calibration."""
    if not (folder / ORIGINAL_FILE).is_file():
        raise ModelError(f"There is no {ORIGINAL_FILE} in SM_MODEL_DIR.")
    classifier, classes, task = Classifier.load(folder), channels.dataset.classes, channels.data.task
    card, images = classifier.card, channels.images("validation")
    if sorted(card.classes) != classes:
        raise ModelError("The classes in its model.json are not those of dataset.json.")
    if card.task != task.name:
        raise ModelError(f'The dataset is {task.name}, so its model.json must have "task": "{task.name}".')
    try:
        answers = classifier.predict(images.pixels(row, card.preprocessing) for row in range(len(images)))
    except (ModelError, NestlingError):
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        size = card.preprocessing.size
        raise ModelError(f"It must take float32 of shape (batch, 3, {size}, {size}): {error}") from error
    probabilities = answers.balanced_probabilities
    logits = task.logits(probabilities[:, [card.classes.index(name) for name in classes]])
    calibration = card.calibration
    if not calibration.thresholds and (fitted := task.thresholds(logits, images.labels)):
        calibration = replace(
            calibration, thresholds=tuple(fitted[classes.index(name)] for name in card.classes)
        )
    card = replace(card, calibration=calibration, lineage=card.lineage | channels.lineage())
    write_calibrated_card(folder, card, channels.data, classes, channels.data.validation, probabilities)
    monitor.history.temperature = calibration.temperature
    return task.score(logits, images.labels)
