"""Trains the detector of good parts: as the whole model, or to stand beside a classifier's heads."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from nestling.core.models.selection import SELECTION_FILE, HeadTrial, ModelSelection
from nestling.core.runs.diagnostics import Finding
from nestling.core.tasks.task import TASKS
from nestling.core.wording import counted
from training.data.channels import Channels
from training.diagnostics.monitor import TrainingMonitor
from training.export.artifact import write_detector
from training.export.held_out import SUSPECTS_FILE, write_calibrated_card
from training.heads.detector import Detector, fit_detector
from training.host import TrainingHost


def inspect_good_parts(host: TrainingHost, channels: Channels, monitor: TrainingMonitor) -> Detector | None:
    """Fits a detector if the dataset has a class of good parts, and lists those that look defective."""
    dataset, settings = channels.dataset, channels.plan.settings
    if dataset.normal is None:
        return None
    good, wanted = (
        np.flatnonzero(channels.data.labels == dataset.classes.index(dataset.normal)),
        settings.model.unknown_rate,
    )
    detector = fit_detector(channels.data, good, channels.config, wanted, settings.training.seed)
    if round(detector.rate, 6) > wanted:
        message = (
            f"With {counted(detector.families, 'good object')} outside the test split, the lowest "
            f"false-alarm rate that can be promised is {detector.rate:.1%}, and model.unknown_rate asks for "
            f"{wanted:.1%}. Add images of other good parts."
        )
        monitor.note(Finding(rule="few_good_parts", message=message))
    host.model.mkdir(parents=True, exist_ok=True)
    scores = detector.scores[np.searchsorted(detector.rows, detector.suspects)]
    np.savez(
        host.model / SUSPECTS_FILE, format=1, rows=detector.suspects, chances=expit(detector.logits(scores))
    )
    return detector


def describe_detector(detector: Detector) -> str:
    return (
        f"The detector's threshold is {detector.threshold:.2f}, which was set on "
        f"{counted(detector.families, 'good object')} to flag up to {detector.rate:.1%} of new ones."
    )


def train_detector(host: TrainingHost, channels: Channels, monitor: TrainingMonitor) -> None:
    """Writes a model that is a detector alone. Its held-out defects calibrate it, if there are any."""
    dataset, detector = channels.dataset, inspect_good_parts(host, channels, monitor)
    assert detector
    assert dataset.normal
    classes = TASKS[dataset.task].model_classes(dataset.classes, dataset.normal)
    good, is_good = (
        classes.index(dataset.normal),
        channels.data.labels == dataset.classes.index(dataset.normal),
    )
    data = replace(channels.data, classes=2, labels=np.where(is_good, good, 1 - good))
    logits = np.zeros((len(detector.rows), 2), np.float32)
    logits[:, 1 - good] = detector.logits(detector.scores)
    monitor.history.validation = scores = data.task.score(logits, data.labels[detector.rows])
    card = write_detector(host.model, channels, detector, classes, dataset.normal)
    if (~is_good[detector.rows] & data.is_confirmed(detector.rows)).any():
        write_calibrated_card(host.model, card, data, classes, detector.rows, expit(logits - logits[:, ::-1]))
    selection = ModelSelection(
        backbone=channels.backbone.name,
        size=channels.config.size,
        heads=["memory"],
        why=describe_detector(detector),
        tried=[HeadTrial(heads=["memory"], **scores.model_dump())],
        images=len(detector.rows),
    )
    monitor.tracker.params({"heads": "memory", "threshold": detector.threshold})
    print(selection.summary, flush=True)
    (host.output / SELECTION_FILE).write_text(selection.model_dump_json(indent=2), "utf-8")
