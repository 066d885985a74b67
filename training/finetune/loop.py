"""The epochs of fine-tuning. Every host runs them, and decides alike from the same totals."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nestling.core.settings.training import Training
from training.data.pixels import Images
from training.diagnostics.board import Board
from training.diagnostics.profile import Profiler
from training.diagnostics.rules import NOT_FINITE, explosion
from training.finetune.batches import Batches
from training.finetune.checkpoints import Checkpoint, Progress, Tally
from training.finetune.network import Network
from training.finetune.steps import Step, Stepper
from training.fit.host import Host, Notice, StoppedError
from training.fit.metrics import Epoch, Gradients, Reported, Scores
from training.fit.record import Record

_SAY_SECONDS = 10


class _DivergedError(Exception):
    """The weights are past mending, and the settings say not to fail for that."""


@dataclass
class Loop:
    host: Host
    settings: Training
    network: Network
    stepper: Stepper
    train: Batches
    validation: Batches
    record: Record
    checkpoint: Path
    progress: Progress

    def __post_init__(self) -> None:
        self.best = self.network.snapshot()
        self._saved = self._said = time.monotonic()
        self._board = Board(self.host.tensorboard) if self.host.chief else None

    @property
    def epoch(self) -> int:
        return len(self.progress.losses) + 1

    def resume(self) -> None:
        if found := Checkpoint.read(self.checkpoint):
            self.progress, self.best = found.progress, found.best
            self.network.restore(found.weights)
            for variable, value in zip(self.stepper.optimizer.variables, found.optimizer, strict=True):
                variable.assign(value)
            self.stepper.loss_scale = self.progress.loss_scale
            self.record.history.epochs = self.progress.epochs
            self.record.diagnostics.findings = self.progress.findings
            print(f"Resuming epoch {self.epoch} after step {self.progress.tally.steps}", flush=True)

    def run(self, notice: Notice) -> None:
        self.record.diagnostics.time = self.progress.time
        limits = self.settings.diagnostics
        window = range(limits.profile_start, limits.profile_start + limits.profile_steps)
        with closing(Profiler(self.host.tensorboard, window, self.record.diagnostics.operations)) as profiler:
            try:
                while self.epoch <= self.settings.epochs and not self._out_of_patience():
                    self._train_epoch(profiler, notice)
                    self._finish_epoch()
            except _DivergedError:
                print(f"Training ends in epoch {self.epoch}, as the loss is not finite", flush=True)

    def _out_of_patience(self) -> bool:
        losses = self.progress.losses
        return bool(losses) and len(losses) - 1 - int(np.argmin(losses)) >= self.settings.patience

    def _train_epoch(self, profiler: Profiler, notice: Notice) -> None:
        tally = self.progress.tally
        stream = self.train.shuffled(self.epoch, tally.steps, self.network.kernel.shape[0])
        while tally.steps < self.train.count:
            number = (self.epoch - 1) * self.train.count + tally.steps + 1
            with profiler.step(number):
                with self._timing("input"):
                    batch = next(stream)
                with self._timing("compute"):
                    step = self.stepper.train(batch, notice.given)
            self._count(step, tally)
            if step.leaving or time.monotonic() - self._saved >= self.settings.checkpoint_seconds:
                self._save()
            if step.leaving:
                raise StoppedError(
                    f"The job was told to stop after step {tally.steps} of epoch {self.epoch}."
                )
            if time.monotonic() - self._said > _SAY_SECONDS:
                self._said = time.monotonic()
                print(
                    f"Epoch {self.epoch} of {self.settings.epochs}: step {tally.steps} of {self.train.count}",
                    flush=True,
                )

    def _count(self, step: Step, tally: Tally) -> None:
        self._require_finite(step.loss)
        norm = math.hypot(*step.norms.tolist())
        self.record.flag("exploding_gradients", explosion(norm, self.settings.diagnostics), self.epoch)
        tally.steps += 1
        tally.loss += step.loss
        tally.right += step.right
        tally.weighted_right += step.weighted_right
        if math.isfinite(norm):
            tally.norms = np.add(tally.norms or 0.0, step.norms, dtype=np.float64).tolist()
            tally.largest_norm = max(tally.largest_norm, norm)

    def _finish_epoch(self) -> None:
        progress, labels, task = self.progress, self.validation.images.labels, self.validation.images.task
        with self._timing("validation"):
            logits = self.stepper.predict(self.validation)
        self._require_finite(float(np.abs(logits).max()))
        epoch = _as_epoch(self.epoch, progress.tally, self.train.images, task.score(logits, labels))
        self.record.announce(epoch)
        self._show(epoch)
        self.record.judge(epoch)

        _, calibrated = task.calibrate(logits, labels)
        if improved := calibrated.beats(progress.best):
            progress.best, progress.best_epoch, self.best = calibrated, epoch.epoch, self.network.snapshot()
        progress.losses.append(calibrated.loss)
        progress.tally = Tally()
        self._save()
        self.record.tracker.checkpoint(self.checkpoint, epoch.epoch, improved)

    def _require_finite(self, value: float) -> None:
        if not math.isfinite(value):
            self.record.flag("nan", NOT_FINITE, self.epoch)
            raise _DivergedError

    def _show(self, epoch: Epoch) -> None:
        if self._board:
            rate = float(self.stepper.optimizer.learning_rate)
            self._board.scalars(epoch.metrics | {"learning_rate": rate}, epoch.epoch)
            if self.settings.diagnostics.histograms:
                self._board.histograms("weights", self.network.parts(), epoch.epoch)
                self._board.histograms("gradients", self.stepper.gradients, epoch.epoch)

    def _save(self) -> None:
        if self.host.chief:
            with self._timing("checkpoints"):
                self.progress.epochs = self.record.history.epochs
                self.progress.findings = self.record.diagnostics.findings
                self.progress.loss_scale = self.stepper.loss_scale
                optimizer = [variable.numpy() for variable in self.stepper.optimizer.variables]
                Checkpoint(self.progress, self.network.snapshot(), optimizer, self.best).write(
                    self.checkpoint
                )
        self._saved = time.monotonic()

    @contextmanager
    def _timing(self, name: str) -> Iterator[None]:
        started, spent = time.monotonic(), self.progress.time
        yield
        setattr(spent, name, getattr(spent, name) + time.monotonic() - started)


def _as_epoch(number: int, tally: Tally, images: Images, validation: Scores) -> Epoch:
    train = Reported(
        loss=tally.loss / len(images),
        accuracy=tally.right / len(images),
        balanced_accuracy=tally.weighted_right / len(images) if images.task.balanced else None,
    )
    gradients = (
        Gradients(smallest=min(tally.norms) / tally.steps, largest=tally.largest_norm)
        if tally.norms
        else None
    )
    return Epoch(epoch=number, train=train, validation=validation, gradients=gradients)
