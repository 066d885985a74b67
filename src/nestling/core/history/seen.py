"""What a reviewer saw when they decided, so that an old page cannot undo a colleague's later decision."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, ConfigDict

from nestling.core.history.log import History
from nestling.core.history.records import Approval, Decision, Version


class Seen(BaseModel):
    model_config = ConfigDict(extra="forbid")

    registered: datetime
    approval: Approval
    decisions: int
    """How many had been made on the version, since two can leave its approval as it was."""
    in_force: int | None
    """The version that is live, or is about to be."""

    @classmethod
    def of(cls, version: Version, history: History) -> Self:
        return cls(
            registered=version.created,
            approval=version.approval,
            decisions=len(_decisions(version, history)),
            in_force=history.baseline(),
        )

    def changes(self, version: Version, history: History) -> list[str]:
        now, said = Seen.of(version, history), []
        if now.registered != self.registered:
            return [f"Version {version.number} was deleted, and another model now has its number."]
        if (now.approval, now.decisions) != (self.approval, self.decisions):
            last = _decisions(version, history)[-1:]
            by = "".join(f", by the decision of {d.by}" for d in last if d.by and d.approval == now.approval)
            said.append(f"Version {version.number} is now {now.approval}{by}.")
        if now.in_force != self.in_force:
            said.append(f"The project has gone from {_name(self.in_force)} to {_name(now.in_force)}.")
        return said


def _decisions(version: Version, history: History) -> list[Decision]:
    return [d for d in history.timeline() if d.version == version.number and not d.deleted]


def _name(number: int | None) -> str:
    return "no live version" if number is None else f"version {number}"
