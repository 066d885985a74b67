"""Scores, and the log lines that SageMaker's metric definitions read them from."""

from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel
from scipy.special import log_softmax

from nestling.core.documents import Document
from training.fit.examples import Labels, class_weights
from training.serving.images import Floats


class Scores(BaseModel):
    """`loss` is the cross-entropy with every class counting alike."""

    loss: float
    accuracy: float
    balanced_accuracy: float


class Epoch(BaseModel):
    epoch: int
    train: Scores
    validation: Scores


class Trial(BaseModel):
    l2: float
    validation: Scores


class History(Document):
    """`history.json`. `epochs` are the kept head's. Only `validation` is scored after calibration."""

    l2: float
    temperature: float
    validation: Scores
    epochs: list[Epoch]
    trials: list[Trial]


def score(logits: Floats, labels: Labels) -> Scores:
    weights = class_weights(labels)
    losses = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    right = logits.argmax(axis=1) == labels
    return Scores(
        loss=np.average(losses, weights=weights),
        accuracy=right.mean(),
        balanced_accuracy=np.average(right, weights=weights),
    )


def epoch_line(epoch: Epoch) -> str:
    shown = {"loss", "accuracy"}
    train = _pairs("train", epoch.train.model_dump(include=shown))
    validation = _pairs("validation", epoch.validation.model_dump(include=shown))
    return f"epoch={epoch.epoch} {train} {validation}"


def final_line(history: History) -> str:
    return f"kept l2={history.l2:g} {_pairs('validation', history.validation.model_dump())}"


def _pairs(split: str, values: Mapping[str, float]) -> str:
    return " ".join(f"{split}:{name}={value:.4f}" for name, value in values.items())
