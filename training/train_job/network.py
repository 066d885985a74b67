"""Trains a network in a training job: the backbone itself, a student, or a rival to the frozen heads."""

import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nestling.core.errors import NestlingError
from nestling.core.gate.rules import meets
from nestling.core.models.backbones import STUDENT, WEIGHTS_FILE, BackboneConfig
from nestling.core.models.network_trial import is_asked_for, may_compete, passed_over
from nestling.core.models.selection import KINDS, Kept, NetworkSelection, NetworkTrial
from nestling.core.models.students import START_FILE, StudentStart
from nestling.core.runs.diagnostics import DiagnosticsReport, Finding
from nestling.core.settings.training import TrainingSettings
from nestling.core.wording import counted
from nestling.serving.card import Card
from nestling.serving.engines import ORIGINAL_FILE
from nestling.serving.images import Floats, Preprocessing
from nestling.serving.outputs import LOGITS
from training.backbones.weights import STUDENT_REMEDY, download_student
from training.cluster import Cluster
from training.data.channels import Channels
from training.diagnostics.monitor import TrainingMonitor
from training.export.artifact import calibrate, run_graph, write_frozen_model
from training.export.ensemble import add_branch, as_branch
from training.export.student import Student, write_student
from training.export.teacher import TEACHER_FOLDER, write_heads
from training.heads.ensemble import Ensemble, fit_ensemble
from training.heads.linear import LinearHead
from training.heads.selection import CLEAR, NOISE, SelectedHeads
from training.host import StoppedError, TrainingHost, channel, has_channel
from training.tasks.task import Labels, SplitScores
from training.train_job.validation import validation_logits


@dataclass(frozen=True)
class NetworkTraining:
    """Every host makes the same calls. The chief writes the model, unless the heads are kept."""

    host: TrainingHost
    cluster: Cluster
    channels: Channels
    settings: TrainingSettings
    selected: SelectedHeads
    monitor: TrainingMonitor

    def finetune_backbone(self) -> bool:
        """Fine-tunes the backbone under the heads. Returns whether that beat them, and so wrote the model."""
        # Its imports would add seconds to every head's job.
        from training.finetune.job import finetune

        # Fitted without the validation split, which can therefore judge them.
        channels, history = self.channels, self.monitor.history
        start = self.selected.fit(channels.data.train)
        logits = validation_logits(channels, start)
        history.temperature, history.validation = channels.data.task.calibrate(logits, self._labels)
        return finetune(self.host, self.cluster, channels, self.settings, start, self.monitor)

    def teach(self, teacher: Sequence[LinearHead], weighted: SelectedHeads) -> NetworkSelection | None:
        """Trains a student. `teacher` has the heads that another run would keep, which `weighted` fitted."""
        channels, unlabelled = self.channels, self.channels.unlabelled()
        start = StudentStart.model_validate_json((channel("dataset") / START_FILE).read_bytes())
        frozen = self.selected.fit(channels.data.train)  # First, since fitting the probe needs every host.
        with tempfile.TemporaryDirectory() as scratch:
            live = _unpacked(channel("start"), Path(scratch)) if has_channel("start") else None
            weights = channel("student") / WEIGHTS_FILE
            student = self._train(frozen, weights=weights, unlabelled=unlabelled, start=live, may_crop=True)
        if not student:
            return None
        write_heads(folder := self.host.output / TEACHER_FOLDER, teacher)
        card: dict[str, Any] = {
            "preprocessing": channels.preprocessing,
            "backbone_key": channels.dataset.backbone_key,
        }
        classes, logits = channels.dataset.classes, weighted.ensemble.logits
        calibrate(folder, channels.data, classes, weighted.rows, logits, **card)
        own, count = self._write_network(student, "student"), len(unlabelled or ())
        _, heads = channels.data.task.calibrate(validation_logits(channels, frozen), self._labels)
        also = f"It also learnt from {counted(count, 'unlabelled image')}." if count else ""
        return NetworkSelection(
            kept="student",
            why=" ".join(filter(None, [student.why, start.why if live or not start.model else "", also])),
            config=_config(student),
            tried=[self._trial("heads", heads), self._trial("student", own)],
            unlabelled=count,
        )

    def compete(self) -> NetworkSelection | None:
        """Fine-tunes the network if that is called for, and keeps the simplest model of the best."""
        plan, splits = self.channels.plan, self.channels.dataset.splits
        asked = is_asked_for(plan.settings, plan.live_network)
        if not (may_compete(plan.settings, splits, plan.normal) and (asked or self._misses_gate())):
            return None
        if skipped := passed_over(splits, asked, plan.keep.network if plan.keep else None):
            return skipped
        if not has_channel("pixels"):
            return None
        # A trial that loses must leave no curves or findings in the place of the heads'.
        history = self.monitor.history.model_copy(deep=True)
        trial = replace(self, monitor=replace(self.monitor, history=history, diagnostics=DiagnosticsReport()))
        # First, since fitting the probe needs every host.
        heads = self.selected.fit(self.channels.data.train)
        try:
            student = trial._train(heads, weights=self._weights())
        except StoppedError:
            raise
        except NestlingError as error:
            message = f"No fine-tuned network could compete with the heads. --force tries again. {error}"
            self.monitor.note(Finding(rule="head_kept", message=message))
            return None
        if not student:
            return None
        outcome = trial._choose(student, heads)
        if outcome.kept != "heads":
            self.monitor.history = history
            self.monitor.diagnostics.findings += trial.monitor.diagnostics.findings
        return outcome

    def _misses_gate(self) -> bool:
        """By the heads' out-of-fold answers, which are several times as many as the validation split's."""
        scores = next(each for each in self.selected.tried if each.heads == list(self.selected.trainers))
        score = scores.mean_average_precision or min(scores.accuracy, scores.balanced_accuracy)
        return not meets(score, self.channels.plan.settings.gate.min_accuracy)

    def _weights(self) -> Path:
        """The bucket's copy, or else Hugging Face's. Whoever set `model.weights` wants nothing downloaded."""
        path, problem = None, "Another host could not download its weights."
        if has_channel("student"):
            path = channel("student") / WEIGHTS_FILE
        elif self.channels.plan.settings.model.weights:
            problem = f"As model.weights is set, {STUDENT} is not downloaded: {STUDENT_REMEDY}."
        else:
            try:
                path = download_student()
            except NestlingError as error:
                problem = str(error)
        # The hosts must all train, or none.
        if self.cluster.total(np.array([path is None])).any() or not path:
            raise NestlingError(problem)
        return path

    def _train(self, teacher: Sequence[LinearHead], **inputs: Any) -> Student | None:
        # Its imports would add seconds to every head's job.
        from training.finetune.student import train_student

        self.monitor.history.mode = "finetune"
        return train_student(
            self.host, self.cluster, self.channels, self.settings, self.monitor, teacher, **inputs
        )

    def _choose(self, student: Student, heads: Sequence[LinearHead]) -> NetworkSelection:
        channels, data, labels = self.channels, self.channels.data, self._labels
        frozen = validation_logits(channels, heads)
        branch = as_branch(student.graph, student.preprocessing.size, channels.preprocessing.shape)
        # From the simplest. The ensemble is scored through the very resizing that it would be served with.
        parts: dict[Kept, list[Floats]] = {
            "heads": [frozen],
            "network": [self._logits(student.graph, student.preprocessing)],
            "ensemble": [frozen, self._logits(branch, channels.preprocessing)],
        }
        fitted = {kind: fit_ensemble(logits, labels, data.task) for kind, logits in parts.items()}
        live = channels.plan.live_network
        kept, why = simplest_model(fitted, data.families[data.validation], live.kept if live else None)
        if kept == "network":
            self._write_network(student, "network")
        elif kept == "ensemble":
            self._write_ensemble(student, heads, branch, fitted[kept])
        tried = [self._trial(kind, data.task.score(each.logits, labels)) for kind, each in fitted.items()]
        return NetworkSelection(kept=kept, why=why, config=_config(student), tried=tried)

    def _write_network(self, student: Student, role: Kept) -> SplitScores:
        lineage: dict[str, Any] = {
            role: {"backbone": STUDENT, **student.about},
            "heads": list(self.selected.trainers),
        }
        temperature, scores = write_student(self.host.model, self.channels, student, lineage)
        self.monitor.history.temperature, self.monitor.history.validation = temperature, scores
        return scores

    def _write_ensemble(
        self, student: Student, heads: Sequence[LinearHead], branch: onnx.ModelProto, ensemble: Ensemble
    ) -> None:
        """The frozen backbone still gives the embedding and the heatmaps, so those come from the cache."""
        history, folder, (weight, network_weight) = self.monitor.history, self.host.model, ensemble.weights
        first, *others = (head.scaled(weight) for head in heads)
        history.temperature, history.validation = write_frozen_model(
            folder,
            self.channels,
            [first.scaled(1, ensemble.bias), *others],
            self.channels.data.validation,
            ensemble.logits,
            head={"l2": history.l2, "heads": list(self.selected.trainers)},
            network={"backbone": STUDENT, "weight": network_weight, **student.about},
        )
        add_branch(model := onnx.load(folder / ORIGINAL_FILE), branch, network_weight)
        onnx.save(model, folder / ORIGINAL_FILE)
        # With a key, jobs would run the heads alone on cached embeddings.
        replace(Card.read(folder), backbone_key=None).write(folder)

    @property
    def _labels(self) -> Labels:
        return self.channels.data.labels[self.channels.data.validation]

    def _logits(self, graph: onnx.ModelProto, preprocessing: Preprocessing) -> Floats:
        """Of shape (validation images, classes)."""
        return run_graph(graph, self.channels, self.channels.data.validation, preprocessing)[LOGITS]

    def _trial(self, kind: Kept, scores: SplitScores) -> NetworkTrial:
        heads = list(self.selected.trainers) if kind in ("heads", "ensemble") else []
        return NetworkTrial(kind=kind, heads=heads, **scores.model_dump())


def simplest_model(fitted: dict[Kept, Ensemble], families: Labels, live: Kept | None) -> tuple[Kept, str]:
    """The one-standard-error rule, as among the heads. `fitted` starts with the simplest."""
    best = min(fitted, key=lambda kind: fitted[kind].loss)
    gaps = {kind: each.worse_than(fitted[best], families) for kind, each in fitted.items()}
    simplest = next(kind for kind, gap in gaps.items() if gap < NOISE)
    lead = f"On the validation images, {KINDS[best]} did best"
    if live in gaps and live not in (simplest, "heads") and gaps[live] < CLEAR:
        return live, f"The live version is {KINDS[live]}, and nothing was clearly better."
    if simplest == "heads":
        return simplest, "A fine-tuned network was tried too, and did no better, alone or in an ensemble."
    return simplest, f"{lead}." if simplest == best else f"{lead}, but the difference was within noise."


def _config(student: Student) -> BackboneConfig:
    return BackboneConfig(backbone=STUDENT, size=student.preprocessing.size)


def _unpacked(given: Path, folder: Path) -> Path:
    with tarfile.open(given / "model.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder
