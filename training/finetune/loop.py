"""The epochs of fine-tuning, with early stopping and checkpoints.

Every host runs them, and decides alike from the same totals.
"""

import math
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from nestling.core.runs.diagnostics import Finding, TimeSpent
from nestling.core.settings.training import Augmentation, TrainingSettings
from nestling.core.storage.documents import Document
from nestling.serving.images import Floats
from training.diagnostics.history import Epoch, GradientNorms
from training.diagnostics.monitor import NOT_FINITE, TrainingMonitor, explosion
from training.diagnostics.tensorboard import Profiler, SummaryWriter
from training.finetune.batches import Batches
from training.finetune.steps import DistributedTrainer, StepTotals, TunableClassifier
from training.finetune.teacher import Teacher
from training.host import StoppedError, StopSignal, TrainingHost
from training.tasks.task import ReportedScores, SplitScores, TrainingTask

Arrays = list[NDArray[Any]]
_GROUPS = ("weights", "optimizer", "best")


class EpochTotals(BaseModel):
    """Sums over the epoch under way. `right` counts correct answers."""

    steps: int = 0
    loss: float = 0
    right: float = 0
    weighted_right: float = 0
    labelled: float = 0
    weight: float = 0
    norms: list[float] = Field(default_factory=list)
    largest_norm: float = 0


class TrainingState(Document):
    best: SplitScores
    """At first the head's."""
    best_epoch: int = 0
    losses: list[float] = Field(default_factory=list)
    """Each finished epoch's validation loss, after calibration."""
    tally: EpochTotals = Field(default_factory=EpochTotals)
    loss_scale: float = 1
    augment: list[Augmentation] | None = None
    """Once they are chosen, the augmentations that replace those of the settings."""
    epochs: list[Epoch] = Field(default_factory=list)
    findings: list[Finding] = Field(default_factory=list)
    time: TimeSpent = Field(default_factory=TimeSpent)


@dataclass(frozen=True)
class Checkpoint:
    """All that a fine-tuning job needs to resume, in one file."""

    progress: TrainingState
    weights: Arrays
    optimizer: Arrays
    best: Arrays

    def write(self, path: Path) -> None:
        """A kill at any moment leaves the old checkpoint or the new one."""
        path.parent.mkdir(parents=True, exist_ok=True)
        arrays: dict[str, Any] = {
            f"{group}/{number}": array
            for group in _GROUPS
            for number, array in enumerate(getattr(self, group))
        }
        with (partial := path.with_suffix(".partial")).open("wb") as file:
            np.savez(file, progress=self.progress.model_dump_json(), **arrays)
        partial.replace(path)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint | None":
        if not path.is_file():
            return None
        try:
            with path.open("rb") as file, np.load(file) as stored:
                groups = [
                    [stored[name] for name in stored if name.startswith(f"{group}/")] for group in _GROUPS
                ]
                return cls(TrainingState.model_validate_json(str(stored["progress"])), *groups)
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
            print(f"Warning: {path.name} cannot be read, so training starts again: {error}", flush=True)
            return None


_LOG_SECONDS = 10


class _DivergedError(Exception):
    """The weights are past mending, and the settings say not to fail for that."""


@dataclass(frozen=True)
class Guidance:
    """What a student's training adds to plain fine-tuning."""

    teacher: Teacher | None = None
    is_as_good: Callable[[Floats, float], bool] | None = None
    """Whether an epoch's validation logits are as good as the least loss so far, and so it is to be kept.

    Without it, an epoch must beat the one that is kept.
    """
    choose_augmentations: Callable[[TunableClassifier], list[Augmentation]] | None = None
    """It is called once, after the first fifth of the epochs."""


@dataclass
class TrainingLoop:
    host: TrainingHost
    settings: TrainingSettings
    network: TunableClassifier
    trainer: DistributedTrainer
    train: Batches
    validation: Batches
    monitor: TrainingMonitor
    checkpoint: Path
    progress: TrainingState
    guidance: Guidance

    def __post_init__(self) -> None:
        self.best = self.network.snapshot()
        self._saved = self._logged = time.monotonic()
        self._board = SummaryWriter(self.host.tensorboard) if self.host.chief else None

    @property
    def epoch(self) -> int:
        return len(self.progress.losses) + 1

    @property
    def least_loss(self) -> float:
        assert self.monitor.history.head
        return min([self.monitor.history.head.loss, *self.progress.losses])

    @property
    def heed(self) -> float:
        teacher = self.guidance.teacher
        return teacher.heed(self.least_loss) if teacher else 0

    def resume(self) -> None:
        if found := Checkpoint.read(self.checkpoint):
            self.progress, self.best = found.progress, found.best
            self.network.restore(found.weights)
            for variable, value in zip(self.trainer.optimizer.variables, found.optimizer, strict=True):
                variable.assign(value)
            self.trainer.loss_scale = self.progress.loss_scale
            self.monitor.history.epochs = self.progress.epochs
            self.monitor.diagnostics.findings = self.progress.findings
            print(f"Resuming epoch {self.epoch} after step {self.progress.tally.steps}", flush=True)

    def run(self, stop: StopSignal) -> None:
        self.monitor.diagnostics.time = self.progress.time
        limits = self.settings.diagnostics
        window = range(limits.profile_start, limits.profile_start + limits.profile_steps)
        with closing(
            Profiler(self.host.tensorboard, window, self.monitor.diagnostics.operations)
        ) as profiler:
            try:
                while self.epoch <= self.settings.epochs and not self._out_of_patience():
                    self._train_epoch(profiler, stop)
                    self._finish_epoch()
            except _DivergedError:
                print(f"Training ends in epoch {self.epoch}, as the loss is not finite", flush=True)

    def _out_of_patience(self) -> bool:
        losses = self.progress.losses
        return bool(losses) and len(losses) - 1 - int(np.argmin(losses)) >= self.settings.patience

    def _train_epoch(self, profiler: Profiler, stop: StopSignal) -> None:
        tally = self.progress.tally
        stream = self.train.shuffled(
            self.epoch, tally.steps, self.network.kernel.shape[0], self.progress.augment, self.heed
        )
        while tally.steps < self.train.count:
            number = (self.epoch - 1) * self.train.count + tally.steps + 1
            with profiler.step(number):
                with self._timing("input"):
                    batch = next(stream)
                with self._timing("compute"):
                    step = self.trainer.train(batch, stop.received, self.heed)
            self._accumulate(step, tally)
            if step.stopping or time.monotonic() - self._saved >= self.settings.checkpoint_seconds:
                self._save()
            if step.stopping:
                raise StoppedError(
                    f"The job was told to stop after step {tally.steps} of epoch {self.epoch}."
                )
            if time.monotonic() - self._logged > _LOG_SECONDS:
                self._logged = time.monotonic()
                print(
                    f"Epoch {self.epoch} of {self.settings.epochs}: step {tally.steps} of {self.train.count}",
                    flush=True,
                )

    def _accumulate(self, step: StepTotals, tally: EpochTotals) -> None:
        self._require_finite(step.loss)
        norm = math.hypot(*step.norms.tolist())
        self.monitor.flag("exploding_gradients", explosion(norm, self.settings.diagnostics), self.epoch)
        tally.steps += 1
        tally.loss += step.loss
        tally.right += step.correct
        tally.weighted_right += step.weighted_correct
        tally.labelled += step.labelled
        tally.weight += step.weight
        if math.isfinite(norm):
            tally.norms = np.add(tally.norms or 0.0, step.norms, dtype=np.float64).tolist()
            tally.largest_norm = max(tally.largest_norm, norm)

    def _finish_epoch(self) -> None:
        progress, labels, task = self.progress, self.validation.images.labels, self.validation.images.task
        with self._timing("validation"):
            logits = self.trainer.predict(self.validation)
        self._require_finite(float(np.abs(logits).max()))
        epoch = _as_epoch(self.epoch, progress.tally, task, task.score(logits, labels))
        epoch.announce()
        self._write_summaries(epoch)
        self.monitor.check(epoch)

        (_, calibrated), is_as_good = task.calibrate(logits, labels), self.guidance.is_as_good
        if improved := is_as_good(logits, self.least_loss) if is_as_good else calibrated.beats(progress.best):
            progress.best, progress.best_epoch, self.best = calibrated, epoch.epoch, self.network.snapshot()
        progress.losses.append(calibrated.loss)
        progress.tally = EpochTotals()
        if (choose := self.guidance.choose_augmentations) and epoch.epoch == math.ceil(
            self.settings.epochs / 5
        ):
            progress.augment = choose(self.network)
        self._save()
        self.monitor.tracker.checkpoint(self.checkpoint, epoch.epoch, improved)

    def _require_finite(self, value: float) -> None:
        if not math.isfinite(value):
            self.monitor.flag("nan", NOT_FINITE, self.epoch)
            raise _DivergedError

    def _write_summaries(self, epoch: Epoch) -> None:
        if self._board:
            rate = float(self.trainer.optimizer.learning_rate)
            self._board.scalars(epoch.metrics | {"learning_rate": rate}, epoch.epoch)
            if self.settings.diagnostics.histograms:
                self._board.histograms("weights", self.network.by_layer(), epoch.epoch)
                self._board.histograms("gradients", self.trainer.gradients, epoch.epoch)

    def _save(self) -> None:
        if self.host.chief:
            with self._timing("checkpoints"):
                self.progress.epochs = self.monitor.history.epochs
                self.progress.findings = self.monitor.diagnostics.findings
                self.progress.loss_scale = self.trainer.loss_scale
                optimizer = [variable.numpy() for variable in self.trainer.optimizer.variables]
                Checkpoint(self.progress, self.network.snapshot(), optimizer, self.best).write(
                    self.checkpoint
                )
        self._saved = time.monotonic()

    @contextmanager
    def _timing(self, name: str) -> Iterator[None]:
        started, spent = time.monotonic(), self.progress.time
        yield
        setattr(spent, name, getattr(spent, name) + time.monotonic() - started)


def _as_epoch(number: int, tally: EpochTotals, task: TrainingTask, validation: SplitScores) -> Epoch:
    weight = tally.weight or 1
    train = ReportedScores(
        loss=tally.loss / weight,
        accuracy=tally.right / (tally.labelled or 1),
        balanced_accuracy=tally.weighted_right / weight if task.balanced else None,
    )
    gradients = (
        GradientNorms(smallest=min(tally.norms) / tally.steps, largest=tally.largest_norm)
        if tally.norms
        else None
    )
    return Epoch(epoch=number, train=train, validation=validation, gradients=gradients)
