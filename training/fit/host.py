"""What SageMaker's variables say of the host that a training job is running on."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self


def channel(name: str) -> Path:
    return Path(os.environ[f"SM_CHANNEL_{name.upper()}"])


def has_channel(name: str) -> bool:
    return f"SM_CHANNEL_{name.upper()}" in os.environ


@dataclass(frozen=True)
class Host:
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
