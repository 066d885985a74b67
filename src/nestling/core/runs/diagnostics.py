"""`diagnostics.json`: what a training job noticed about itself."""

from typing import Literal

from pydantic import BaseModel, Field

from nestling.core.storage.documents import Document

DIAGNOSTICS_FILE = "diagnostics.json"
Rule = Literal["nan", "loss_not_decreasing", "overfitting", "vanishing_gradients", "exploding_gradients"]


class Finding(BaseModel):
    rule: Rule | Literal["head_kept", "uncalibrated", "few_good_parts"]
    action: Literal["warn", "stop"] = "warn"
    epoch: int | None = None
    message: str

    def __str__(self) -> str:
        return f"Training ({self.rule}): {self.message}"


class TimeSpent(BaseModel):
    """Seconds. `input` is time that the steps spent waiting for images."""

    input: float = 0
    compute: float = 0
    validation: float = 0
    checkpoints: float = 0

    @property
    def input_share(self) -> float:
        return self.input / (self.input + self.compute or 1)


class Usage(BaseModel):
    mean: float
    peak: float


class DiagnosticsReport(Document):
    findings: list[Finding] = Field(default_factory=list)
    seconds: float = 0
    time: TimeSpent | None = None
    resources: dict[str, Usage] = Field(default_factory=dict)
    operations: dict[str, float] = Field(default_factory=dict)
    """The costliest kinds of operation in the profiled steps, in seconds."""
    report: str = ""
