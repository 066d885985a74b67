"""A version, and the records that are kept of it: decisions and releases."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from nestling.core.errors import InputError
from nestling.core.runs.steps import Stepped
from nestling.core.settings.schema import Endpoint
from nestling.core.settings.schema import Release as ReleaseSettings
from nestling.core.storage.archives import digest
from nestling.core.storage.documents import Document, now

Approval = Literal["pending", "approved", "rejected"]
ReleaseStatus = Literal["running", "live", "failed", "rolled back", "superseded"]
RELEASE_STEPS = ("compile", "verify", "deploy", "check")


@dataclass(frozen=True)
class Version:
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


class OfVersion(BaseModel):
    """Numbers start again in a group that is made again, so a number alone does not say which model."""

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

    def contradicts(self, version: Version) -> bool:
        """It names another package than the one that has its number. An event's times are whole seconds."""
        created = self.registered or version.created
        return self.run not in (None, version.run) or int(created.timestamp()) != int(
            version.created.timestamp()
        )

    def concerns(self, version: Version) -> bool:
        if self.deleted or self.version != version.number or self.contradicts(version):
            return False
        return self.registered is not None or self.made.timestamp() >= int(version.created.timestamp())

    def bind(self, version: Version) -> None:
        self.run, self.registered = version.run, version.created


class Decision(OfVersion):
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


class Release(Stepped, OfVersion):
    number: int
    status: ReleaseStatus = "running"
    started: datetime = Field(default_factory=now)
    finished: datetime | None = None
    reasons: list[str] = Field(default_factory=list)
    settings: ReleaseSettings | None = None
    endpoint: Endpoint | None = None
    capture: int = 0
    """The percentage of requests that its endpoint captures."""
    compiled: str | None = None
    """The S3 URI of the compiler's output."""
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
