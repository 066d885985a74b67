"""What a run knows of its place in MLflow, and what the Track job is told."""

from datetime import datetime

from pydantic import BaseModel, Field

from nestling.core.runs.steps import Step
from nestling.core.storage.documents import Document
from nestling.core.storage.layout import RunKeys

# How a training job learns the stack's tracking URI.
STACK_URI_VARIABLE = "NESTLING_MLFLOW_URI"


class MlflowRunRef(Document):
    """An MLflow run."""

    uri: str
    experiment_id: str
    run_id: str


class TrackingState(BaseModel):
    """The part of a run's record that is written after the run has ended."""

    mlflow: MlflowRunRef | None = None
    step: Step = Field(default_factory=lambda: Step(name="track"))
    covers: datetime | None = None
    """The end of the run that `step` is for. A retry gives the run a later one, to be tracked again."""
    resumed: int = 0

    def is_due(self, finished: datetime | None) -> bool:
        return finished is not None and (
            self.covers != finished or self.step.status in ("pending", "running")
        )


class TrackJobSpec(Document):
    """What the Track job cannot read from the run's record or plan."""

    uri: str
    version_arn: str | None = None


class TrackingKeys:
    def __init__(self, run: str) -> None:
        self._prefix = f"{RunKeys(run).prefix}tracking/"
        self.order = f"{self._prefix}order.json"
        self.link = f"{self._prefix}mlflow.json"

    def trial(self, job: str) -> str:
        return f"{self._prefix}trials/{job}.json"
