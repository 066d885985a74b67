"""A project's decisions and releases, and the rule for which version should be live.

The registry holds each version's status but not the order of decisions, so that is logged here. Both lists
share one document, so that a single conditional write can start a release for the decisions that it saw.
"""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from nestling.core.documents import Document, now
from nestling.core.settings.schema import Endpoint
from nestling.core.settings.schema import Release as ReleaseSettings
from nestling.core.steps import Step, Stepped

Approval = Literal["pending", "approved", "rejected"]
ReleaseStatus = Literal["running", "live", "failed", "rolled back", "superseded"]
RELEASE_STEPS = ("compile", "verify", "deploy", "check")


class Decision(BaseModel):
    version: int
    approval: Approval
    time: datetime
    by: str = ""
    comment: str = ""
    source: Literal["nestling", "event", "registry"] = "event"
    """How it became known. One found in the registry may carry the time of a later metadata write."""

    @property
    def doubt(self) -> int:
        return ("nestling", "event", "registry").index(self.source)

    def repeats(self, earlier: "Decision") -> bool:
        """Whether this is another report of the decision logged just before it for the same version."""
        if self.approval != earlier.approval:
            return False
        same_second = int(self.time.timestamp()) == int(earlier.time.timestamp())
        return self.source == "registry" or (same_second and self.source != earlier.source)


class Verification(Document):
    """What the Verify job found."""

    compiled: bool
    compiler: str | None = None
    agreement: float | None = None
    drift: float | None = None
    images: int = 0
    reason: str = ""


class Release(Stepped):
    number: int
    version: int
    status: ReleaseStatus = "running"
    started: datetime = Field(default_factory=now)
    finished: datetime | None = None
    reasons: list[str] = Field(default_factory=list)
    settings: ReleaseSettings | None = None
    endpoint: Endpoint | None = None
    compiled: str | None = None
    """The S3 URI of the compiler's output."""
    artifact: str | None = None
    """The S3 URI of what the endpoint loads."""
    verification: Verification | None = None
    config: str | None = None
    """The name of the endpoint config, and of its model and its alarm."""
    replaces: str | None = None
    """The config that the endpoint was on before, if there was an endpoint."""
    sent: bool = False
    """The endpoint has been asked to move to the config that it should be on."""
    undoing: bool = False
    """The new config failed, and the endpoint is being put back."""

    @property
    def compiler(self) -> str | None:
        return self.verification.compiler if self.verification and self.verification.compiled else None

    @property
    def headline(self) -> str:
        outcome = {
            "running": "is being released",
            "live": f"is live, compiled by {self.compiler}" if self.compiler else "is live, uncompiled",
            "failed": "could not be released",
            "rolled back": "was rolled back",
            "superseded": "was not released",
        }
        return f"Version {self.version} {outcome[self.status]}."

    def finish(self, status: ReleaseStatus) -> None:
        self.status, self.finished = status, now()
        self.close_steps("skipped" if status == "superseded" else "failed")

    def note(self, reason: str) -> None:
        if reason not in self.reasons:
            self.reasons.append(reason)


class History(Document):
    decisions: list[Decision] = Field(default_factory=list)
    """Only ever appended to, in the order of arrival."""
    releases: list[Release] = Field(default_factory=list)
    stopped: bool = False
    restarted: datetime | None = None
    """When someone last asked for the endpoint to be deployed afresh."""
    promoting: str | None = None
    """The run that is approving itself. Others wait, since it is about to change their baseline."""

    @property
    def active(self) -> Release | None:
        return self.releases[-1] if self.releases and self.releases[-1].status == "running" else None

    @property
    def last_live(self) -> Release | None:
        return next((release for release in reversed(self.releases) if release.status == "live"), None)

    @property
    def live(self) -> Release | None:
        return None if self.stopped else self.last_live

    def record(self, decision: Decision) -> None:
        if decision not in self.decisions:
            self.decisions.append(decision)

    def timeline(self) -> list[Decision]:
        """Each decision once, oldest first, however many times and in whatever order it was reported."""
        by_version: dict[int, list[Decision]] = {}
        for decision in sorted(self.decisions, key=lambda decision: (decision.time, decision.doubt)):
            made = by_version.setdefault(decision.version, [])
            if not (made and decision.repeats(made[-1])):
                made.append(decision)
            elif decision.doubt < made[-1].doubt:
                made[-1] = decision
        return sorted((d for made in by_version.values() for d in made), key=lambda d: d.time)

    def standing(self) -> dict[int, Decision]:
        """The decision in force for each version."""
        return {decision.version: decision for decision in self.timeline()}

    @property
    def stranded(self) -> bool:
        """The live version has lost its approval, and there is no other to return to."""
        return self.live is not None and self.wanted() is None

    def wanted(self) -> int | None:
        """The version that people last approved and have not rejected.

        One whose release failed waits for a new approval. One that was overtaken before it ever went live
        ranks below those that have served, so a rejection returns to a model that is known to work.
        """
        served = {release.version for release in self.releases if release.status == "live"}
        approvals = (d.time for d in self.timeline() if d.approval == "approved" and d.version in served)
        newest_served = max(approvals, default=None)

        def rank(decision: Decision) -> tuple[bool, datetime, int]:
            overtaken = decision.version not in served and newest_served and decision.time < newest_served
            return not overtaken, decision.time, decision.version

        eligible = [d for d in self.standing().values() if d.approval == "approved" and not self._failed(d)]
        return max(eligible, key=rank).version if eligible else None

    def baseline(self) -> int | None:
        """The version that a candidate would displace."""
        return self.wanted() or (self.live.version if self.live else None)

    def is_approved(self, version: int) -> bool:
        decision = self.standing().get(version)
        return decision is not None and decision.approval == "approved"

    def due(self) -> int | None:
        """The version that needs a release now, if any does."""
        wanted, live = self.wanted(), self.last_live
        if self.stopped or self.active or wanted is None:
            return None
        if live is None or live.version != wanted:
            return wanted
        asked = max(filter(None, [self.standing()[wanted].time, self.restarted]))
        tried = (r for r in self.releases if r.version == wanted and r.status != "superseded")
        return None if any(release.started >= asked for release in tried) else wanted

    def open_release(self, version: int) -> Release:
        steps = [Step(name=name) for name in RELEASE_STEPS]
        # Never before the approval, though the registry's clock and this one may differ.
        started = max(filter(None, [now(), self.standing()[version].time, self.restarted]))
        self.releases.append(
            Release(number=len(self.releases) + 1, version=version, steps=steps, started=started)
        )
        return self.releases[-1]

    def _failed(self, approval: Decision) -> bool:
        if self.last_live and self.last_live.version == approval.version:
            return False
        return any(
            release.status in ("failed", "rolled back") and release.started >= approval.time
            for release in self.releases
            if release.version == approval.version
        )
