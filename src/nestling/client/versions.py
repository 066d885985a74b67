"""Listing versions, deciding on them, and following their releases."""

from datetime import datetime
from typing import ClassVar

from pydantic import Field, field_serializer

from nestling.client.following import follow_releases
from nestling.client.link import Link
from nestling.client.progress import Progress, bullets
from nestling.client.results import Listing, Result, Work
from nestling.core import history as records
from nestling.core.history import Approval, ReleaseStatus, Verification
from nestling.core.tasks import TaskName
from nestling.pipeline.release import decisions
from nestling.pipeline.release.endpoint import Serving, serving_of
from nestling.pipeline.review.views import approval_warnings, decision_view, release_view, version_views
from nestling.pipeline.services import Services


class Step(Result):
    BRIEF = ("name", "status", "seconds", "cached")
    name: str
    status: str
    seconds: float
    cached: bool
    jobs: list[str]


class Decision(Result):
    BRIEF = ("version", "approval", "time", "by", "comment")
    version: int
    run: str | None
    registered: datetime | None
    deleted: bool
    approval: Approval
    time: datetime
    by: str
    comment: str


class EvaluationSummary(Result):
    """A version's score on a labelled set."""

    BRIEF: ClassVar[tuple[str, ...]] = ("source", "images", "accuracy", "interval")
    id: str
    source: str
    created: datetime
    images: int
    families: int
    accuracy: float
    """The mean average precision, if multi-label."""
    interval: tuple[float, float]
    trained_on: int | None
    """How many of the images the version trained on. None if that could not be found out."""
    relatives: int | None
    """How many of the others have a relative that it trained on. None likewise."""
    warnings: list[str]


class Version(Result):
    BRIEF = ("version", "approval", "live", "accuracy", "interval", "run")
    version: int
    approval: Approval
    live: bool
    task: TaskName | None
    accuracy: float | None
    """The mean average precision, if multi-label."""
    interval: tuple[float, float] | None
    test_images: int
    run: str | None
    created: datetime
    overridden: bool
    held: list[str]
    stale: str | None
    decision: Decision | None
    arn: str
    evaluations: list[EvaluationSummary]

    @field_serializer("created", when_used="json")
    def _with_offset(self, created: datetime) -> str:
        return created.isoformat()


class Release(Result):
    BRIEF = ("number", "version", "status", "compiler", "reasons")
    number: int
    version: int
    status: ReleaseStatus
    started: datetime
    finished: datetime | None
    reasons: list[str]
    artifact: str | None
    verification: Verification | None
    compiler: str | None
    headline: str
    steps: list[Step]

    @property
    def failure(self) -> str | None:
        return " ".join([self.headline, *self.reasons]) if self.status in ("failed", "rolled back") else None


class Releases(Result):
    releases: list[Release]
    decisions: list[Decision]


class Rollout(Work):
    """Where the endpoint stands after a decision."""

    BRIEF = ("live", "endpoint", "compiler", "reasons", "warnings")
    live: int | None
    endpoint: str
    compiler: str | None
    reasons: list[str]
    releases: list[Release]
    warnings: list[str] = Field(default_factory=list)
    summary: list[str] = Field(exclude=True)

    @property
    def failure(self) -> str | None:
        return first_failure(self.releases)


def first_failure(releases: list[Release]) -> str | None:
    return next((release.failure for release in releases if release.failure), None)


def versions(link: Link, project: str) -> Listing[Version]:
    return Listing(map(Version.model_validate, version_views(link.open(), project)))


def releases(link: Link, project: str) -> Releases:
    services = link.open()
    history = services.projects.history(services.projects.require(project))
    return Releases(
        releases=[Release(**release_view(release)) for release in history.releases],
        decisions=[Decision(**decision_view(decision)) for decision in history.timeline()],
    )


def decide(link: Link, project: str, number: int, approval: Approval, comment: str, wait: bool) -> Rollout:
    services = link.open()
    since = ended_releases(services, services.projects.require(project))
    warnings = approval_warnings(services, project, number) if approval == "approved" else []
    decisions.decide(services, project, number, approval, by=services.caller(), comment=comment)
    link.progress.note(f"Version {number} is {approval}.")
    rollout = settle(services, project, since, wait, link.progress)
    return rollout.model_copy(update={"warnings": warnings, "summary": [*warnings, *rollout.summary]})


def ended_releases(services: Services, project: str) -> int:
    return sum(release.status != "running" for release in services.projects.history(project).releases)


def settle(services: Services, project: str, since: int, wait: bool, progress: Progress) -> Rollout:
    """Follow the releases after the first `since`, and say where the endpoint stands."""
    history = (
        follow_releases(services, project, since, progress) if wait else services.projects.history(project)
    )
    serving = serving_of(services, project, history)
    live, made = serving.live, history.releases[since:]
    lines = release_lines(serving, made)
    if live and live not in made and not serving.warning:
        lines.append(live.headline)
    return Rollout(
        live=live.version if live else None,
        endpoint=services.endpoints.name(project),
        compiler=live.compiler if live else None,
        reasons=[line.removeprefix("- ") for line in lines],
        releases=[Release(**release_view(release)) for release in made],
        summary=lines,
    )


def release_lines(serving: Serving, made: list[records.Release]) -> list[str]:
    lines = [line for release in made for line in (release.headline, *bullets(release.reasons))]
    return [*lines, serving.warning] if serving.warning else lines
