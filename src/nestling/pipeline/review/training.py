"""A run's learning curves and diagnostics. A user's script may have written them, so they are checked."""

import math
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, StringConstraints, ValidationError

from nestling.core.runs.diagnostics import DIAGNOSTICS_FILE, DiagnosticsReport
from nestling.core.runs.run import Run
from nestling.core.storage.documents import Document
from nestling.core.tasks import TaskName
from nestling.core.tasks.task import TASKS
from nestling.pipeline.review.views import View
from nestling.pipeline.services import Services
from nestling.pipeline.train.training import training_outputs
from nestling.pipeline.train.tuning import best_trial

MAX_EPOCHS = 500
Stored = TypeVar("Stored", bound=Document)


class _EpochScores(BaseModel, extra="allow"):
    loss: FiniteFloat
    accuracy: FiniteFloat | None = None

    def shown(self, task: TaskName) -> View:
        """The loss, the accuracy, and those of the task's own metrics that are numbers."""
        own = self.model_dump(include={name.partition(":")[2] for name in TASKS[task].metrics})
        numbers = {name: n for name, n in own.items() if isinstance(n, int | float) and math.isfinite(n)}
        return {"loss": self.loss, "accuracy": self.accuracy, **numbers}


class _Epoch(BaseModel):
    epoch: int
    train: _EpochScores
    validation: _EpochScores | None = None

    def shown(self, task: TaskName) -> View:
        validation = self.validation and self.validation.shown(task)
        return {"epoch": self.epoch, "train": self.train.shown(task), "validation": validation}


class _LearningCurves(Document):
    """The part of `history.json` that is shown. Its own model needs NumPy, which functions lack."""

    mode: Annotated[str, StringConstraints(max_length=20)] = "head"
    kept_epoch: int | None = None
    epochs: list[_Epoch] = Field(default_factory=list)


def training_view(services: Services, run: Run) -> View:
    files = training_outputs(services.bucket, run)
    notes: list[str] = []

    def read(name: str, kind: type[Stored]) -> Stored | None:
        try:
            return kind.model_validate_json(files[name]) if name in files else None
        except ValidationError:
            notes.append(f"The job's {name} is not in nestling's form, so it is not shown.")
            return None

    curves, diagnostics = read("history.json", _LearningCurves), read(DIAGNOSTICS_FILE, DiagnosticsReport)
    epochs = curves.epochs if curves else []
    stride = math.ceil(len(epochs) / MAX_EPOCHS) or 1
    trial = best_trial(services, run)
    return {
        "mode": curves and curves.mode,
        "kept_epoch": curves and curves.kept_epoch,
        # Thinned from the end, so that the last epoch always stays.
        "epochs": [epoch.shown(run.task) for epoch in epochs[::-stride][::-1]],
        "diagnostics": diagnostics and diagnostics.model_dump(mode="json", exclude={"format"}),
        "best_trial": trial and trial.model_dump(mode="json", exclude={"format"}),
        "notes": notes,
    }
