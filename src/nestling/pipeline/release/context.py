"""One release in the hands of its execution."""

import logging
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from nestling.aws.announcer import News
from nestling.core.errors import NestlingError, OvertakenError
from nestling.core.history import History, Release, ReleaseStatus
from nestling.core.runs.run import Plan, Run
from nestling.core.runs.steps import Move
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import ProjectKeys, RunKeys, S3Uri
from nestling.pipeline.jobs import code
from nestling.pipeline.jobs.progress import log_changes
from nestling.pipeline.jobs.requests import Requests
from nestling.pipeline.release import decisions, leftovers
from nestling.pipeline.services import Services

if TYPE_CHECKING:
    from types_boto3_sagemaker.type_defs import ContainerDefinitionTypeDef

_NEWS: dict[ReleaseStatus, News] = {"live": "live", "rolled back": "rolled back", "failed": "release failed"}


class Releasing:
    def __init__(self, services: Services, project: str, number: int, execution: int) -> None:
        self.services, self.project = services, project
        self.history = decisions.observe(services, project)
        self.release = _owned(self.history, number, execution)
        self.previous = self.history.last_live
        self.prefix = ProjectKeys(project).release(number)
        self.owner = self.release.owner(project)

    @cached_property
    def keys(self) -> RunKeys:
        return RunKeys(
            self.release.run
            or self.services.registry.version(self.project, self.release.version).require_run()
        )

    @cached_property
    def run(self) -> Run | None:
        """A version that has been live can go back without its run."""
        with suppress(DamagedError):
            return self.services.runs.find(self.release.run) if self.release.run else None
        return None

    @cached_property
    def plan(self) -> Plan | None:
        with suppress(DamagedError):
            return self.services.bucket.find(self.keys.plan, Plan)
        return None

    @cached_property
    def code(self) -> str:
        return self.plan.code if self.plan else self.code_of(self.release.version)

    def code_of(self, number: int) -> str:
        """The prefix of the code that a version was registered with."""
        registry = self.services.registry
        archive = registry.environment(registry.version(self.project, number)).get(
            "SAGEMAKER_SUBMIT_DIRECTORY"
        )
        if not archive:
            raise NestlingError(
                f"Version {number} names no code to serve it. Make a new one with `nestling run`."
            )
        return code.prefix_of(S3Uri.parse(archive).key)

    @cached_property
    def requests(self) -> Requests:
        return Requests(self.services.stack, self.project, self.code)

    def etag(self, uri: str | None) -> str | None:
        head = self.services.bucket.head(S3Uri.parse(uri).key) if uri else None
        return head["ETag"] if head else None

    def container(self) -> "ContainerDefinitionTypeDef":
        """What an endpoint is to load, if that is still what Verify packed."""
        release, etag = self.release, self.etag(self.release.artifact)
        if not (release.artifact and etag) or release.etag not in (None, etag):
            raise NestlingError(
                f"{release.artifact} was deleted or changed during the release. To build it afresh: "
                f"`nestling approve {release.version} --project {self.project}`."
            )
        return self.requests.container(release.artifact, release.version)

    def save(self, move: Move) -> Move:
        before = self.release.steps

        def replace(history: History) -> None:
            nonlocal before
            stored = _owned(history, self.release.number, self.release.execution)
            before, self.release.deleted = stored.steps, stored.deleted
            history.releases[-1] = self.release

        self.services.projects.update_history(self.project, replace)
        log_changes(before, self.release.steps, self.release.reasons)
        return move

    def end_trial(self) -> None:
        try:
            leftovers.clear_trial(self.services, self.project, self.release)
        except ClientError:
            logging.getLogger(__name__).exception("The trial endpoint is left for the sweep to remove")

    def finish(self, status: ReleaseStatus) -> Move:
        self.end_trial()
        self.release.finish(status)
        move = self.save(Move(next="Done" if status in ("live", "superseded") else "Failed"))
        if status in _NEWS:
            self.services.announcer.tell(
                self.project, _NEWS[status], self.release.headline, self.release.reasons
            )
        # Decisions made meanwhile found this release in their way.
        decisions.reconcile(self.services, self.project)
        return move


def _owned(history: History, number: int, execution: int) -> Release:
    release = history.active
    if not release or (release.number, release.execution) != (number, execution):
        raise OvertakenError(f"release {number}")
    return release
