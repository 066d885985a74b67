"""A project's decisions and releases, and the rule for which version should be live.

The registry holds each version's status but not the order of decisions, so that is logged here. Both lists
share one document, so that a single conditional write can start a release for the decisions that it saw.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from nestling.core.errors import InputError
from nestling.core.runs.steps import Step, Workflow
from nestling.core.settings.schema import EndpointSettings, ReleaseSettings
from nestling.core.storage.archives import digest
from nestling.core.storage.documents import Document, now

Approval = Literal["pending", "approved", "rejected"]
ReleaseStatus = Literal["running", "live", "failed", "rolled back", "superseded"]
# On an artifact that an erasure has rewritten, the ETags that it had before.
FORMER_ETAGS_METADATA = "nestling-former-etags"
RELEASE_STEPS = ("compile", "verify", "deploy", "check")


@dataclass(frozen=True)
class RegisteredVersion:
    """A model package in the registry."""

    number: int
    arn: str
    approval: Approval
    created: datetime
    run: str | None
    """None for a package that someone else put in the group."""

    def require_run(self) -> str:
        if self.run is None:
            raise InputError(f"Version {self.number} was not registered by a run, so nestling cannot use it.")
        return self.run


class VersionRecord(BaseModel):
    """A record about one version. Numbers restart in a recreated group, so it also names the package."""

    version: int
    run: str | None = None
    """The run that trained it."""
    registered: datetime | None = None
    """When its package was made. Like `run`, an older record lacks it until the registry is next read."""
    deleted: bool = False
    """The package has gone, and its number may now be another's."""

    @property
    def made(self) -> datetime:
        raise NotImplementedError

    def contradicts(self, version: RegisteredVersion) -> bool:
        """It names another package than the one that has its number. An event's times are whole seconds."""
        created = self.registered or version.created
        return self.run not in (None, version.run) or int(created.timestamp()) != int(
            version.created.timestamp()
        )

    def concerns(self, version: RegisteredVersion) -> bool:
        if self.deleted or self.version != version.number or self.contradicts(version):
            return False
        return self.registered is not None or self.made.timestamp() >= int(version.created.timestamp())

    def bind(self, version: RegisteredVersion) -> None:
        self.run, self.registered = version.run, version.created


class Decision(VersionRecord):
    """A change to a version's approval status."""

    approval: Approval
    time: datetime
    by: str = ""
    comment: str = ""
    source: Literal["nestling", "event", "registry"] = "event"
    """How it became known. One found in the registry may carry the time of a later metadata write."""

    @property
    def made(self) -> datetime:
        return self.time

    @property
    def source_rank(self) -> int:
        """0 for the most reliable source."""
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


class Release(Workflow, VersionRecord):
    """One attempt to compile, verify, deploy and smoke-test a version."""

    number: int
    status: ReleaseStatus = "running"
    started: datetime = Field(default_factory=now)
    finished: datetime | None = None
    reasons: list[str] = Field(default_factory=list)
    settings: ReleaseSettings | None = None
    endpoint: EndpointSettings | None = None
    capture: int = 0
    """The percentage of requests that its endpoint captures."""
    graph: str | None = None
    """The digest of the graph that it gave to the compiler, or would have."""
    compiled: str | None = None
    """The S3 URI of the compiler's output, which may be an earlier release's."""
    artifact: str | None = None
    """The S3 URI of what the endpoint loads."""
    etag: str | None = None
    """The artifact's, as Verify left it."""
    verification: Verification | None = None
    tried: str | None = None
    """A digest of the artifact, code and hardware that answered known images rightly, away from traffic."""
    config: str | None = None
    """The name of the endpoint config, and of its model and its alarm."""
    replaces: str | None = None
    """The config that the endpoint was on before, if there was an endpoint."""
    sent: bool = False
    """The endpoint has been asked to move to the config that it should be on."""
    undoing: bool = False
    """The new config failed, and the endpoint is being put back."""

    @property
    def made(self) -> datetime:
        return self.started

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

    def is_intact(self, head: Mapping[str, Any]) -> bool:
        """Whether the object with this HeadObject reply is what Verify packed, less any erased images."""
        return self.etag in (None, head["ETag"]) or self.is_rewritten(head)

    def is_rewritten(self, head: Mapping[str, Any]) -> bool:
        """Whether an erasure has changed the artifact since this release took it."""
        former = head.get("Metadata", {}).get(FORMER_ETAGS_METADATA, "").split()
        return self.etag.strip('"') in former if self.etag else bool(former)

    def owner(self, project: str) -> str:
        """Its part of its resources' names. SageMaker keeps those for ever, and numbers can start again."""
        return f"{project}-r{self.number}-{digest(self.started.isoformat())[:4]}"

    def finish(self, status: ReleaseStatus) -> None:
        self.status, self.finished = status, now()
        self.close_steps("skipped" if status == "superseded" else "failed")
        for step in self.steps:
            if status == "superseded" and step.status == "failed":  # A decision ended it, not a fault.
                step.status = "cancelled"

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
    told: list[str] = Field(default_factory=list)
    """The troubles that the sweep last found, so that it reports each once."""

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

    def releases_of(self, version: int) -> list[Release]:
        return [release for release in self.releases if release.version == version and not release.deleted]

    def failures_since_live(self, version: int) -> list[Release]:
        """The version's releases that have failed since any release last went live."""
        after = self.last_live.number if self.last_live else 0
        later = (release for release in self.releases_of(version) if release.number > after)
        return [release for release in later if release.status in ("failed", "rolled back")]

    @property
    def records(self) -> list[Decision | Release]:
        return [*self.decisions, *self.releases]

    @property
    def numbers(self) -> set[int]:
        """Those of the versions that are on record and not known to be deleted."""
        return {record.version for record in self.records if not record.deleted}

    def bind_records(self, versions: Iterable[RegisteredVersion]) -> None:
        """Tie each record to the package that it concerns. Set aside those of a number's former holder."""
        holders = {version.number: version for version in versions}
        for record in self.records:
            if record.deleted or not (version := holders.get(record.version)):
                continue
            if record.concerns(version):
                record.bind(version)
            else:
                record.deleted = True

    def forget(self, version: int) -> None:
        """The registry no longer has it."""
        if self.is_approved(version):
            comment = "It was deleted from the registry."
            self.record(
                Decision(version=version, approval="rejected", time=now(), comment=comment, source="registry")
            )
        for record in self.records:
            record.deleted |= record.version == version

    def timeline(self) -> list[Decision]:
        """Each decision once, oldest first, however many times and in whatever order it was reported."""
        by_version: dict[tuple[int, bool], list[Decision]] = {}
        for decision in sorted(self.decisions, key=lambda decision: (decision.time, decision.source_rank)):
            made = by_version.setdefault((decision.version, decision.deleted), [])
            if not (made and decision.repeats(made[-1])):
                made.append(decision)
            elif decision.source_rank < made[-1].source_rank:
                made[-1] = decision
        return sorted((d for made in by_version.values() for d in made), key=lambda d: d.time)

    def standing(self) -> dict[int, Decision]:
        """The decision in force for each version."""
        return {decision.version: decision for decision in self.timeline() if not decision.deleted}

    @property
    def stranded(self) -> bool:
        """The live version has lost its approval, and there is no other to return to."""
        return self.live is not None and self.wanted() is None

    def wanted(self) -> int | None:
        """The version that people last approved and have not rejected.

        One whose release failed waits for a new approval. One that was overtaken before it ever went live
        ranks below those that have served, so a rejection returns to a model that is known to work.
        """
        served = {r.version for r in self.releases if r.status == "live" and not r.deleted}
        present = (decision for decision in self.timeline() if not decision.deleted)
        approvals = (d.time for d in present if d.approval == "approved" and d.version in served)
        newest_served = max(approvals, default=None)

        def rank(decision: Decision) -> tuple[bool, datetime, int]:
            overtaken = decision.version not in served and newest_served and decision.time < newest_served
            return not overtaken, decision.time, decision.version

        eligible = [d for d in self.standing().values() if d.approval == "approved" and not self._failed(d)]
        return max(eligible, key=rank).version if eligible else None

    def baseline(self) -> int | None:
        """The version that a candidate would displace."""
        return self.wanted() or (self.live.version if self.live and not self.live.deleted else None)

    def run_of(self, version: int | None) -> str | None:
        """The run behind the version that has this number now."""
        return next((r.run for r in self.records if r.version == version and r.run and not r.deleted), None)

    def is_approved(self, version: int) -> bool:
        decision = self.standing().get(version)
        return decision is not None and decision.approval == "approved"

    def approves(self, release: Release) -> bool:
        return not release.deleted and self.is_approved(release.version)

    def due(self) -> int | None:
        """The version that needs a release now, if any does."""
        wanted = self.wanted()
        if self.stopped or self.active or wanted is None:
            return None
        if not self._was_last_live(wanted):
            return wanted
        asked = max(filter(None, [self.standing()[wanted].time, self.restarted]))
        tried = (r for r in self.releases_of(wanted) if r.status != "superseded")
        return None if any(release.started >= asked for release in tried) else wanted

    def open_release(self, version: int, after: int = 0) -> Release:
        """Its number is above `after`, since a history that was lost may not know of every release."""
        approval = self.standing()[version]
        release = Release(
            number=max([after, *(release.number for release in self.releases)]) + 1,
            version=version,
            run=approval.run,
            registered=approval.registered,
            steps=[Step(name=name) for name in RELEASE_STEPS],
            # Never before the approval, though the registry's clock and this one may differ.
            started=max(filter(None, [now(), approval.time, self.restarted])),
        )
        self.releases.append(release)
        return release

    def _was_last_live(self, version: int) -> bool:
        return bool(self.last_live and self.last_live.version == version and not self.last_live.deleted)

    def _failed(self, approval: Decision) -> bool:
        return not self._was_last_live(approval.version) and any(
            release.status in ("failed", "rolled back") and release.started >= approval.time
            for release in self.releases_of(approval.version)
        )


class VersionSnapshot(BaseModel):
    """What a reviewer was shown of a version. A decision that sends it back is refused if it is stale."""

    model_config = ConfigDict(extra="forbid")

    registered: datetime
    approval: Approval
    decisions: int
    """How many had been made on the version, since two can leave its approval as it was."""
    in_force: int | None
    """The version that is live, or is about to be."""

    @classmethod
    def of(cls, version: RegisteredVersion, history: History) -> Self:
        return cls(
            registered=version.created,
            approval=version.approval,
            decisions=len(_decisions(version, history)),
            in_force=history.baseline(),
        )

    def changes(self, version: RegisteredVersion, history: History) -> list[str]:
        now, said = VersionSnapshot.of(version, history), []
        if now.registered != self.registered:
            return [f"Version {version.number} was deleted, and another model now has its number."]
        if (now.approval, now.decisions) != (self.approval, self.decisions):
            last = _decisions(version, history)[-1:]
            by = "".join(f", by the decision of {d.by}" for d in last if d.by and d.approval == now.approval)
            said.append(f"Version {version.number} is now {now.approval}{by}.")
        if now.in_force != self.in_force:
            said.append(f"The project has gone from {_name(self.in_force)} to {_name(now.in_force)}.")
        return said


def _decisions(version: RegisteredVersion, history: History) -> list[Decision]:
    return [d for d in history.timeline() if d.version == version.number and not d.deleted]


def _name(number: int | None) -> str:
    return "no live version" if number is None else f"version {number}"
