"""Listing versions, deciding on them, and following their releases."""

from pydantic import Field

from nestling.client.following import follow_releases
from nestling.client.link import Link
from nestling.client.progress import Progress, bullets
from nestling.core import history as records
from nestling.core.history import Approval
from nestling.core.results import Result, ResultList, WorkResult
from nestling.pipeline.release import decisions
from nestling.pipeline.release.endpoint import Serving, serving_of
from nestling.pipeline.review.views import (
    DecisionSummary,
    ReleaseSummary,
    Version,
    approval_warnings,
    list_versions,
)
from nestling.pipeline.services import Services


class Releases(Result):
    releases: list[ReleaseSummary]
    decisions: list[DecisionSummary]


class Rollout(WorkResult):
    """Where the endpoint stands after a decision."""

    BRIEF = ("live", "endpoint", "compiler", "reasons", "warnings")
    live: int | None
    endpoint: str
    compiler: str | None
    reasons: list[str]
    releases: list[ReleaseSummary]
    warnings: list[str] = Field(default_factory=list)
    summary: list[str] = Field(exclude=True)

    @property
    def failure(self) -> str | None:
        return first_failure(self.releases)


def first_failure(releases: list[ReleaseSummary]) -> str | None:
    return next((release.failure for release in releases if release.failure), None)


def versions(link: Link, project: str) -> ResultList[Version]:
    return list_versions(link.open(), project)


def releases(link: Link, project: str) -> Releases:
    services = link.open()
    history = services.projects.history(services.projects.require(project))
    return Releases(
        releases=[ReleaseSummary.of(release) for release in history.releases],
        decisions=[DecisionSummary.from_record(decision) for decision in history.timeline()],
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
        releases=[ReleaseSummary.of(release) for release in made],
        summary=lines,
    )


def release_lines(serving: Serving, made: list[records.Release]) -> list[str]:
    lines = [line for release in made for line in (release.headline, *bullets(release.reasons))]
    return [*lines, serving.warning] if serving.warning else lines
