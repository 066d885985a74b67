"""Writes a trained model: its graph, its card, and the bank that `unknown` is measured against."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from training.fit.calibration import choose_bank, unknown_threshold
from training.fit.channels import Channels
from training.fit.graph import graft
from training.fit.head import Head
from training.fit.metrics import History
from training.serving.answers import BANK_FILE
from training.serving.card import Calibration, Card
from training.serving.engines import ORIGINAL_FILE
from training.serving.images import Preprocessing


def write_model(folder: Path, channels: Channels, head: Head, history: History) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model = onnx.load(channels.backbone_graph)
    graft(model, head.kernel, head.bias)
    onnx.save(model, folder / ORIGINAL_FILE)
    onnx.checker.check_model(folder / ORIGINAL_FILE)
    Card(
        classes=channels.dataset.classes,
        preprocessing=Preprocessing(),
        calibration=Calibration(history.temperature, _write_bank(folder, channels)),
        backbone_key=channels.dataset.backbone_key,
        lineage=_lineage(channels, history),
    ).write(folder)


def _write_bank(folder: Path, channels: Channels) -> float | None:
    """Returns the threshold. At a rate of 0 no image may be marked, so there is no bank."""
    settings = channels.plan.settings
    if settings.model.unknown_rate == 0:
        return None
    bank = choose_bank(channels.train, settings.training.seed)
    np.save(folder / BANK_FILE, bank)
    return unknown_threshold(bank, channels.validation, settings.model.unknown_rate, settings.training.seed)


def _lineage(channels: Channels, history: History) -> dict[str, Any]:
    plan = channels.plan
    weights = channels.backbone.model_dump(include={"name", "origin", "sha256"})
    return {
        "run": plan.run,
        "project": plan.project,
        "manifest": plan.manifest,
        "weights": weights | {"origin": plan.settings.model.weights or channels.backbone.origin},
        "dataset": channels.dataset.model_dump(include={"digest", "splits", "class_counts"}),
        "head": {"l2": history.l2, "epochs": len(history.epochs)},
        "settings": plan.settings.model_dump(mode="json"),
    }
