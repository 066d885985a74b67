"""Deciding on versions, following their releases, and managing the endpoint that serves them."""

from typing import Any, Literal

from pydantic import Field

from nestling.client.arguments import version_number
from nestling.client.following import follow_releases, release_lines
from nestling.client.progress import ProgressReporter
from nestling.client.session import ProjectClient, translate_errors
from nestling.core.errors import ConflictError, InputError
from nestling.core.history import Approval
from nestling.core.results import Result, ResultList, WorkResult
from nestling.pipeline.operations import teardown
from nestling.pipeline.release import decisions
from nestling.pipeline.release import endpoint as endpoints
from nestling.pipeline.release.endpoint import State, serving_of
from nestling.pipeline.review.views import (
    DecisionSummary,
    ReleaseSummary,
    Version,
    View,
    approval_warnings,
    list_versions,
)
from nestling.pipeline.services import Services

_SNIPPET = """\
import json
import boto3

with open("photo.jpg", "rb") as photo:
    response = boto3.client("sagemaker-runtime").invoke_endpoint(
        EndpointName="{name}", ContentType="application/x-image", Body=photo.read()
    )
print(json.load(response["Body"])["predictions"][0]["label"])
"""


class Releases(Result):
    releases: list[ReleaseSummary]
    decisions: list[DecisionSummary]


class RolloutStatus(WorkResult):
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
        return _first_failure(self.releases)


class EndpointStatus(WorkResult):
    """`reasons` and `releases` tell of the start, where one was asked for."""

    BRIEF = ("endpoint", "state", "serving", "live", "compiler", "reasons", "warning")
    endpoint: str
    state: str
    """The endpoint's status in SageMaker."""
    serving: State
    warning: str | None
    live: int | None
    compiler: str | None
    policy: dict[str, Any]
    snippet: str
    reasons: list[str] = Field(default_factory=list)
    releases: list[ReleaseSummary] = Field(default_factory=list)
    summary: list[str] = Field(default_factory=list, exclude=True)

    @property
    def failure(self) -> str | None:
        return _first_failure(self.releases)


class VersionMethods(ProjectClient):
    """A project's versions, releases and endpoint."""

    @translate_errors
    def versions(self) -> ResultList[Version]:
        """The versions, oldest first."""
        services = self._session.open()
        return list_versions(services, services.projects.require(self.name))

    @translate_errors
    def approve(
        self, version: int | Literal["latest"] | None, *, comment: str = "", wait: bool = True
    ) -> RolloutStatus:
        """Approve a version, and follow its release. Approving an older one returns the endpoint to it.

        "latest" is the newest pending version, unless a newer one is already approved.
        """
        if version == "latest":
            version = _newest_pending(self._session.open(), self.name)
        return self._decide(version_number(version), "approved", comment, wait)

    @translate_errors
    def reject(self, version: int | None, *, comment: str = "", wait: bool = True) -> RolloutStatus:
        """Reject a version. If it is live, the one before it returns."""
        return self._decide(version_number(version), "rejected", comment, wait)

    @translate_errors
    def releases(self) -> Releases:
        """The releases, and who decided what."""
        services = self._session.open()
        history = services.projects.history(services.projects.require(self.name))
        return Releases(
            releases=[ReleaseSummary.of(release) for release in history.releases],
            decisions=[DecisionSummary.from_record(decision) for decision in history.timeline()],
        )

    @translate_errors
    def endpoint(self, *, stop: bool = False, start: bool = False) -> EndpointStatus:
        """How to call the endpoint. `stop` deletes it until `start`, which deploys it afresh."""
        if stop and start:
            raise InputError("Give --stop or --start, not both.")
        services = self._session.open()
        services.projects.require(self.name)
        if start:
            since = _ended_releases(services, self.name)
            endpoints.start(services, self.name)
            rollout = _follow_rollout(services, self.name, since, True, self._session.progress)
            return EndpointStatus(
                **_describe(services, self.name) | rollout.to_dict(), summary=rollout.summary
            )
        if stop:
            with self._session.progress.status("Deleting the endpoint"):
                teardown.stop_endpoint(services, self.name)
        return EndpointStatus(**_describe(services, self.name))

    def _decide(self, number: int, approval: Approval, comment: str, wait: bool) -> RolloutStatus:
        services = self._session.open()
        since = _ended_releases(services, services.projects.require(self.name))
        warnings = approval_warnings(services, self.name, number) if approval == "approved" else []
        for warning in warnings:
            self._session.progress.note(warning, "yellow")
        decisions.decide(services, self.name, number, approval, by=services.caller(), comment=comment)
        self._session.progress.note(f"Version {number} is {approval}.")
        rollout = _follow_rollout(services, self.name, since, wait, self._session.progress)
        return rollout.model_copy(update={"warnings": warnings})


def _newest_pending(services: Services, project: str) -> int:
    versions = services.registry.versions(services.projects.require(project))
    newest = max((v for v in versions if v.approval != "rejected"), key=lambda v: v.number, default=None)
    if newest is None:
        raise ConflictError(f"No version of {project} is pending. `nestling runs` says how its runs ended.")
    if newest.approval != "pending":
        raise ConflictError(
            f"Version {newest.number} is already approved, and no newer one is pending. Give a number."
        )
    return newest.number


def _first_failure(releases: list[ReleaseSummary]) -> str | None:
    return next((release.failure for release in releases if release.failure), None)


def _ended_releases(services: Services, project: str) -> int:
    return sum(release.status != "running" for release in services.projects.history(project).releases)


def _follow_rollout(
    services: Services, project: str, since: int, wait: bool, progress: ProgressReporter
) -> RolloutStatus:
    """Follow the releases after the first `since`, and say where the endpoint stands."""
    history = (
        follow_releases(services, project, since, progress) if wait else services.projects.history(project)
    )
    serving = serving_of(services, project, history)
    live, made = serving.live, history.releases[since:]
    lines = release_lines(serving, made)
    if live and live not in made and not serving.warning:
        lines.append(live.headline)
    return RolloutStatus(
        live=live.version if live else None,
        endpoint=services.endpoints.name(project),
        compiler=live.compiler if live else None,
        reasons=[line.removeprefix("- ") for line in lines],
        releases=[ReleaseSummary.of(release) for release in made],
        summary=lines,
    )


def _describe(services: Services, project: str) -> View:
    history, state = services.projects.history(project), services.endpoints.state(project)
    name, serving = services.endpoints.name(project), serving_of(services, project, history)
    live = serving.live
    statement = {
        "Effect": "Allow",
        "Action": "sagemaker:InvokeEndpoint",
        "Resource": services.endpoints.arn(project),
    }
    return {
        "endpoint": name,
        "state": state.status if state else "Stopped" if history.stopped else "NotDeployed",
        "serving": serving.state,
        "warning": serving.warning,
        "live": live and live.version,
        "compiler": live and live.compiler,
        "policy": {"Version": "2012-10-17", "Statement": [statement]},
        "snippet": _SNIPPET.format(name=name),
    }
