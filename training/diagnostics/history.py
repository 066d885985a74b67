"""A job's history, and the log lines that SageMaker's metric definitions read its scores from."""

import math
import re
from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from nestling.core.storage.documents import Document
from training.tasks.task import ReportedScores, SplitScores

_PAIR = re.compile(r"(?<!\S)([\w:]+)=([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf))(?!\S)", re.I)


class GradientNorms(BaseModel):
    """Norms: the least of any block, averaged over the epoch, and the most of the network at any step."""

    smallest: float
    largest: float


class Epoch(BaseModel):
    epoch: int
    train: ReportedScores
    validation: ReportedScores | None = None
    gradients: GradientNorms | None = None

    @property
    def metrics(self) -> dict[str, float]:
        return _metrics_of("train", self.train) | (
            _metrics_of("validation", self.validation) if self.validation else {}
        )

    def announce(self) -> None:
        print(epoch_line(self.epoch, self.metrics), flush=True)

    @property
    def finite(self) -> bool:
        return all(map(math.isfinite, self.metrics.values()))


class L2Trial(BaseModel):
    l2: float
    validation: SplitScores


class TrainingHistory(Document):
    """`history.json`. `validation` is the kept model's; it and `head` are scored after calibration."""

    mode: Literal["head", "finetune", "script"] = "head"
    l2: float | None = None
    temperature: float = 1
    validation: SplitScores | None = None
    head: SplitScores | None = None
    """The head that fine-tuning started from."""
    kept_epoch: int | None = None
    """0 when no epoch of fine-tuning beat the head."""
    epochs: list[Epoch] = Field(default_factory=list)
    trials: list[L2Trial] = Field(default_factory=list)


def _metrics_of(split: str, scores: ReportedScores) -> dict[str, float]:
    return {f"{split}:{name}": value for name, value in scores.model_dump(exclude_none=True).items()}


def epoch_line(number: int, metrics: Mapping[str, float]) -> str:
    return f"epoch={number} {_pairs(metrics, 4)}"


def parse_epoch(line: str) -> Epoch | None:
    """The epoch that a line such as `epoch=3 train:loss=0.2` reports, if it is such a line."""
    values = {name: float(value) for name, value in _PAIR.findall(line)}
    if "train:loss" not in values or not values.get("epoch", math.nan).is_integer():
        return None

    def reported(split: str) -> ReportedScores:
        return ReportedScores.model_validate(
            {name: values.get(f"{split}:{name}") for name in ReportedScores.model_fields}
        )

    norm = values.get("gradient_norm")
    if norm is not None and not math.isfinite(norm):
        norm = float(np.finfo(np.float32).max)  # JSON has no infinity.
    return Epoch(
        epoch=int(values["epoch"]),
        train=reported("train"),
        validation=reported("validation") if "validation:loss" in values else None,
        gradients=None if norm is None else GradientNorms(smallest=norm, largest=norm),
    )


def final_line(history: TrainingHistory) -> str:
    assert history.validation
    if history.mode == "script":
        kept = "the script's model"
    elif history.l2 is None and not history.kept_epoch:
        kept = "the detector"
    else:
        kept = f"epoch {history.kept_epoch}" if history.kept_epoch else f"l2={history.l2:g}"
    # More digits here, since tuning ranks its trials by this line.
    return f"kept {kept} {_pairs(_metrics_of('validation', history.validation), 6)}"


def _pairs(values: Mapping[str, float], digits: int) -> str:
    return " ".join(f"{name}={value:.{digits}g}" for name, value in values.items())
