"""A run's learning curves and diagnostics. A user's script may have written them, so they are checked."""

import math
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, StringConstraints, ValidationError

from nestling.core.runs.diagnostics import DIAGNOSTICS_FILE, Diagnostics
from nestling.core.runs.run import Run
from nestling.core.storage.documents import Document
from nestling.pipeline.review.views import View
from nestling.pipeline.services import Services
from nestling.pipeline.train.training import training_outputs
from nestling.pipeline.train.tuning import best_trial

MOST_EPOCHS = 500
Stored = TypeVar("Stored", bound=Document)


class _Scores(BaseModel):
    loss: FiniteFloat
    accuracy: FiniteFloat | None = None
    mean_average_precision: FiniteFloat | None = Field(None, exclude_if=lambda value: value is None)


class _Epoch(BaseModel):
    epoch: int
    train: _Scores
    validation: _Scores | None = None


class _Curves(Document):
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

    curves, diagnostics = read("history.json", _Curves), read(DIAGNOSTICS_FILE, Diagnostics)
    epochs = curves.epochs if curves else []
    stride = math.ceil(len(epochs) / MOST_EPOCHS) or 1
    trial = best_trial(services, run)
    return {
        "mode": curves and curves.mode,
        "kept_epoch": curves and curves.kept_epoch,
        # Thinned from the end, so that the last epoch always stays.
        "epochs": [epoch.model_dump() for epoch in epochs[::-stride][::-1]],
        "diagnostics": diagnostics and diagnostics.model_dump(mode="json", exclude={"format"}),
        "best_trial": trial and trial.model_dump(mode="json", exclude={"format"}),
        "notes": notes,
    }
