"""Watches training: the rules that find a stalled, overfitted or unstable run, and what they do about it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nestling.core.errors import NestlingError
from nestling.core.runs.diagnostics import DiagnosticsReport, Finding, Rule
from nestling.core.settings.training import DiagnosticsSettings as Limits
from training.diagnostics.history import Epoch, TrainingHistory
from training.tracking.tracker import Tracker

# A loss under this has nowhere left to go, and then neither has its gradient.
SETTLED_LOSS = 0.05
_PROGRESS = 0.99
_WORSE_RATIO, _WORSE_MARGIN = 1.1, 0.05

NOT_FINITE = "The loss is not a finite number. Lower the learning rate."


def loss_not_decreasing(epochs: Sequence[Epoch], limits: Limits) -> str | None:
    """A plateau after the loss has halved is convergence, not a stall."""
    losses = [epoch.train.loss for epoch in epochs]
    earlier, recent = losses[: -limits.window], losses[-limits.window :]
    if not earlier or min(recent) < max(_PROGRESS * min(earlier), losses[0] / 2, SETTLED_LOSS):
        return None
    return (
        f"The training loss has not fallen for {limits.window} epochs: it was {min(earlier):.3g} and is "
        f"{losses[-1]:.3g}. Try another learning rate, and check the labels."
    )


def overfitting(epochs: Sequence[Epoch], limits: Limits) -> str | None:
    scored = [(epoch.validation.loss, epoch.train.loss, epoch.epoch) for epoch in epochs if epoch.validation]
    if len(scored) <= limits.window:
        return None
    validation, train, number = min(scored[: -limits.window])
    worse = max(validation * _WORSE_RATIO, validation + _WORSE_MARGIN)
    if not all(later > worse and fitted < train for later, fitted, _ in scored[-limits.window :]):
        return None
    return (
        f"Since epoch {number} the training loss has fallen from {train:.3g} to {scored[-1][1]:.3g}, while "
        f"the validation loss has risen from {validation:.3g} to {scored[-1][0]:.3g}. Add images, "
        "augmentation or dropout, or train fewer layers."
    )


def vanishing_gradients(epochs: Sequence[Epoch], limits: Limits) -> str | None:
    last = epochs[-1]
    if not last.gradients or last.train.loss < SETTLED_LOSS or last.gradients.smallest >= limits.min_gradient:
        return None
    return (
        f"A gradient norm averaged {last.gradients.smallest:.3g}, under min_gradient "
        f"({limits.min_gradient:g}), so those layers learn nothing. Lower the learning rate, which can kill "
        "units, or train fewer layers."
    )


def exploding_gradients(epochs: Sequence[Epoch], limits: Limits) -> str | None:
    gradients = epochs[-1].gradients
    return explosion(gradients.largest, limits) if gradients else None


def explosion(norm: float, limits: Limits) -> str | None:
    """Cheap enough to ask at every step."""
    if norm <= limits.max_gradient:
        return None
    return (
        f"The gradient norm reached {norm:.3g}, over max_gradient ({limits.max_gradient:g}). "
        "Lower the learning rate."
    )


_EPOCH_RULES: dict[Rule, Callable[[Sequence[Epoch], Limits], str | None]] = {
    "exploding_gradients": exploding_gradients,
    "vanishing_gradients": vanishing_gradients,
    "loss_not_decreasing": loss_not_decreasing,
    "overfitting": overfitting,
}


@dataclass
class TrainingMonitor:
    """Keeps a job's history and findings. Each rule reads the epochs so far, and gives a message or None."""

    limits: Limits = field(default_factory=Limits)
    tracker: Tracker = field(default_factory=Tracker)
    history: TrainingHistory = field(default_factory=TrainingHistory)
    diagnostics: DiagnosticsReport = field(default_factory=DiagnosticsReport)

    def add(self, epoch: Epoch) -> None:
        self.history.epochs.append(epoch)
        self.tracker.metrics(epoch.metrics, epoch.epoch)

    def check(self, epoch: Epoch) -> None:
        """Adds the epoch, if it is finite, and applies the rules."""
        if not epoch.finite:
            self.flag("nan", NOT_FINITE, epoch.epoch)
            return
        self.add(epoch)
        for rule, message_of in _EPOCH_RULES.items():
            self.flag(rule, message_of(self.history.epochs, self.limits), epoch.epoch)

    def flag(self, rule: Rule, message: str | None, epoch: int) -> None:
        """Acts on a rule's message as the settings say. A rule speaks once in a job."""
        action = getattr(self.limits, rule)
        if not message or action == "off" or any(old.rule == rule for old in self.diagnostics.findings):
            return
        self.note(Finding(rule=rule, action=action, epoch=epoch, message=message))
        if action == "stop":
            raise NestlingError(
                f"The rule {rule} stopped training in epoch {epoch}. {message} "
                f'To go on regardless, set training.diagnostics.{rule} to "warn".'
            )

    def note(self, finding: Finding) -> None:
        self.diagnostics.findings.append(finding)
        print(f"Warning: {finding}", flush=True)
