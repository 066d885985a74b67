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
from training.heads.detector import Detector, fit_detector, fit_novelty_detector
from training.host import TrainingHost

# How far the patch head must lead the probe in balanced accuracy, to show that details tell classes apart.
_LEAD = 0.02
BY_DETAILS = "Its classes differ in details, so it also marks an image unknown for one unfamiliar detail."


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


def inspect_details(channels: Channels, selection: ModelSelection) -> Detector | None:
    """Fits a memory of every class for `unknown`, if the classes differ in details, as a new one may too."""
    plan, scores = channels.plan, {tuple(each.heads): each.balanced_accuracy for each in selection.tried}
    is_local = "patches" in selection.heads or scores.get(("patches",), 0) > scores.get(("probe",), 1) + _LEAD
    # A kept recipe compares no heads, so it keeps this choice too.
    is_wanted = is_local or (plan.keep and plan.keep.detector)
    # The threshold would not outlast the quantising that speed asks for.
    if not (is_wanted and plan.settings.model.unknown_rate) or plan.settings.model.prefer == "speed":
        return None
    rate, seed = plan.settings.model.unknown_rate / 2, plan.settings.training.seed
    return fit_novelty_detector(channels.data, channels.config, rate, seed)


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
