"""All that a fine-tuning job needs to go on from where it was, in one file."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from nestling.core.runs.diagnostics import Finding, TimeSpent
from nestling.core.storage.documents import Document
from training.fit.metrics import Epoch, Scores

Arrays = list[NDArray[Any]]
_GROUPS = ("weights", "optimizer", "best")


class Tally(BaseModel):
    """The epoch under way."""

    steps: int = 0
    loss: float = 0
    right: float = 0
    weighted_right: float = 0
    norms: list[float] = Field(default_factory=list)
    largest_norm: float = 0


class Progress(Document):
    best: Scores
    """At first the head's."""
    best_epoch: int = 0
    losses: list[float] = Field(default_factory=list)
    """Each finished epoch's validation loss, after calibration."""
    tally: Tally = Field(default_factory=Tally)
    loss_scale: float = 1
    epochs: list[Epoch] = Field(default_factory=list)
    findings: list[Finding] = Field(default_factory=list)
    time: TimeSpent = Field(default_factory=TimeSpent)


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    weights: Arrays
    optimizer: Arrays
    best: Arrays

    def write(self, path: Path) -> None:
        """A kill at any moment leaves the old checkpoint or the new one."""
        path.parent.mkdir(parents=True, exist_ok=True)
        arrays: dict[str, Any] = {
            f"{group}/{number}": array
            for group in _GROUPS
            for number, array in enumerate(getattr(self, group))
        }
        with (partial := path.with_suffix(".partial")).open("wb") as file:
            np.savez(file, progress=self.progress.model_dump_json(), **arrays)
        partial.replace(path)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint | None":
        if not path.is_file():
            return None
        try:
            with path.open("rb") as file, np.load(file) as stored:
                groups = [
                    [stored[name] for name in stored if name.startswith(f"{group}/")] for group in _GROUPS
                ]
                return cls(Progress.model_validate_json(str(stored["progress"])), *groups)
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
            print(f"Warning: {path.name} cannot be read, so training starts again: {error}", flush=True)
            return None
