"""Describing, stopping and starting a project's endpoint."""

from typing import Any

from pydantic import Field

from nestling.client import versions
from nestling.client.link import Link
from nestling.core.errors import InputError
from nestling.core.results import WorkResult
from nestling.pipeline.operations import teardown
from nestling.pipeline.release import endpoint as housekeeping
from nestling.pipeline.release.endpoint import State, serving_of
from nestling.pipeline.review.views import ReleaseSummary, View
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


class Endpoint(WorkResult):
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
        return versions.first_failure(self.releases)


def endpoint(link: Link, project: str, stop: bool, start: bool) -> Endpoint:
    if stop and start:
        raise InputError("Give --stop or --start, not both.")
    services = link.open()
    services.projects.require(project)
    if start:
        since = versions.ended_releases(services, project)
        housekeeping.start(services, project)
        rollout = versions.settle(services, project, since, True, link.progress)
        return Endpoint(**_describe(services, project) | rollout.to_dict(), summary=rollout.summary)
    if stop:
        with link.progress.status("Deleting the endpoint"):
            teardown.stop_endpoint(services, project)
    return Endpoint(**_describe(services, project))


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
