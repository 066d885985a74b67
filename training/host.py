"""The host that a training job runs on: its channels, its variables and its SIGTERM."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nestling.core.errors import NestlingError
from nestling.core.runs.hyperparameters import unquote


def channel(name: str) -> Path:
    return Path(os.environ[f"SM_CHANNEL_{name.upper()}"])


def has_channel(name: str) -> bool:
    return f"SM_CHANNEL_{name.upper()}" in os.environ


@dataclass(frozen=True)
class TrainingHost:
    name: str
    chief: bool
    """The one host that writes the model, the checkpoints and the job's outputs."""
    model: Path
    output: Path
    failure: Path
    """SageMaker reports this file as the job's FailureReason."""
    checkpoints: Path
    tensorboard: Path

    @classmethod
    def from_environment(cls) -> Self:
        name, root = os.environ.get("SM_CURRENT_HOST", "algo-1"), Path(os.environ["SM_OUTPUT_DIR"])
        chief = name == json.loads(os.environ.get("SM_HOSTS", f'["{name}"]'))[0]
        # SageMaker merges all hosts' files, so no two hosts may use the same name.
        own = "" if chief else f"hosts/{name}"
        return cls(
            name=name,
            chief=chief,
            model=Path(os.environ["SM_MODEL_DIR"]),
            output=Path(os.environ["SM_OUTPUT_DATA_DIR"], own),
            failure=root / "failure",
            checkpoints=Path(os.environ.get("NESTLING_CHECKPOINTS", root / "checkpoints")),
            tensorboard=Path(os.environ.get("NESTLING_TENSORBOARD", root / "tensorboard"), own),
        )


class StoppedError(NestlingError):
    """The job was told to stop, and has saved what it could."""


@dataclass
class StopSignal:
    received: bool = False


@contextmanager
def deferring_sigterm() -> Iterator[StopSignal]:
    """Within the block, SIGTERM only sets a flag, so that the work can end where it chooses."""
    stop = StopSignal()

    def mark(*_: object) -> None:
        stop.received = True

    before = signal.signal(signal.SIGTERM, mark)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGTERM, before)
    if stop.received:
        raise StoppedError("The job was told to stop.")


def unquote_hyperparameters() -> None:
    for name, value in os.environ.items():
        if name.startswith("SM_HP_"):
            os.environ[name] = unquote(value)
        elif name in ("SM_HPS", "SM_USER_ARGS", "SM_TRAINING_ENV"):
            os.environ[name] = json.dumps(_unquoted(json.loads(value)))


def _unquoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _unquoted(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_unquoted, value))
    return unquote(value) if isinstance(value, str) else value
