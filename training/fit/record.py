"""What a training job has to say so far: its epochs, and what the rules made of them."""

from dataclasses import dataclass, field

from nestling.core.errors import NestlingError
from nestling.core.runs.diagnostics import Diagnostics, Finding, Rule
from nestling.core.settings.training import Diagnostics as Limits
from training.diagnostics.rules import EPOCH_RULES, NOT_FINITE
from training.fit.metrics import Epoch, History, epoch_line
from training.tracking import Tracker


@dataclass
class Record:
    limits: Limits = field(default_factory=Limits)
    tracker: Tracker = field(default_factory=Tracker)
    history: History = field(default_factory=History)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)

    def announce(self, epoch: Epoch) -> None:
        print(epoch_line(epoch.epoch, epoch.metrics), flush=True)

    def add(self, epoch: Epoch) -> None:
        self.history.epochs.append(epoch)
        self.tracker.metrics(epoch.metrics, epoch.epoch)

    def judge(self, epoch: Epoch) -> None:
        """Adds the epoch, if it is finite, and applies the rules."""
        if not epoch.finite:
            self.flag("nan", NOT_FINITE, epoch.epoch)
            return
        self.add(epoch)
        for rule, check in EPOCH_RULES.items():
            self.flag(rule, check(self.history.epochs, self.limits), epoch.epoch)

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
