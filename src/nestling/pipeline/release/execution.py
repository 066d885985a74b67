"""One execution of a release: its record, the preflight before each step, and the ways in which it ends."""

import logging
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from nestling.aws.notifier import Notification
from nestling.core.errors import NestlingError, OvertakenError
from nestling.core.history import History, Release, ReleaseStatus
from nestling.core.models.neo import CompilerInput
from nestling.core.runs.run import Plan, Run
from nestling.core.runs.steps import Transition
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import ProjectKeys, RunKeys, S3Uri
from nestling.pipeline.jobs import code
from nestling.pipeline.jobs.driver import log_changes
from nestling.pipeline.jobs.requests import Requests
from nestling.pipeline.release import decisions, endpoint
from nestling.pipeline.services import Services
from nestling.pipeline.train.settings_checks import check_endpoint

if TYPE_CHECKING:
    from types_boto3_sagemaker.type_defs import ContainerDefinitionTypeDef

_NEWS: dict[ReleaseStatus, Notification] = {
    "live": "live",
    "rolled back": "rolled back",
    "failed": "release failed",
}


class ReleaseExecution:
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
    def compiler_input(self) -> CompilerInput:
        """The runs of earlier releases of nestling stored only a whole graph."""
        found = self.services.bucket.find(self.keys.compiler_input, CompilerInput)
        return found or CompilerInput(graph=self.keys.neo_input)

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

    def has_artifact(self, release: Release) -> bool:
        head = self.services.bucket.head(S3Uri.parse(release.artifact).key) if release.artifact else None
        return head is not None and release.is_intact(head)

    def container(self) -> "ContainerDefinitionTypeDef":
        """What an endpoint is to load, if that is still what Verify packed."""
        release = self.release
        if not (release.artifact and self.has_artifact(release)):
            raise NestlingError(
                f"{release.artifact} was deleted or changed during the release. To build it afresh: "
                f"`nestling approve {release.version} --project {self.project}`."
            )
        return self.requests.container(release.artifact, release.version)

    def save(self, move: Transition) -> Transition:
        before = self.release.steps

        def replace(history: History) -> None:
            nonlocal before
            stored = _owned(history, self.release.number, self.release.execution)
            before, self.release.deleted = stored.steps, stored.deleted
            history.releases[-1] = self.release

        self.services.projects.update_history(self.project, replace)
        log_changes(before, self.release.steps, self.release.reasons)
        return move

    def end_smoke_test(self) -> None:
        try:
            endpoint.remove_smoke_tests(self.services, self.project, self.release)
        except ClientError:
            logging.getLogger(__name__).exception("The smoke-test endpoint is left for the sweep to remove")

    def finish(self, status: ReleaseStatus) -> Transition:
        self.end_smoke_test()
        self.release.finish(status)
        move = self.save(Transition(next="Done" if status in ("live", "superseded") else "Failed"))
        if status in _NEWS:
            self.services.notifier.notify(
                self.project,
                _NEWS[status],
                self.release.headline,
                self.release.reasons,
                run=self.release.run,
                version=self.release.version,
            )
        # Decisions made meanwhile found this release in their way.
        decisions.reconcile(self.services, self.project)
        return move


def _owned(history: History, number: int, execution: int) -> Release:
    release = history.active
    if not release or (release.number, release.execution) != (number, execution):
        raise OvertakenError(f"release {number}")
    return release


def supersede_if_unwanted(work: ReleaseExecution) -> Transition | None:
    """End a release that a later decision has replaced, unless it may already have reached the endpoint."""
    release = work.release
    if release.config is not None or (work.history.wanted() == release.version and not release.deleted):
        return None
    for step in release.steps:
        if step.awaiting_job:
            work.services.jobs.stop(step.jobs[-1])
    if release.deleted:
        release.note("It was deleted from the registry before it reached the endpoint.")
    else:
        release.note("A later decision took its place before it reached the endpoint.")
    return work.finish("superseded")


def preflight(work: ReleaseExecution) -> ReleaseExecution:
    """Freeze the release's settings at its first step, and check that it has the files that it needs."""
    release, projects = work.release, work.services.projects
    if release.settings is not None:
        return work
    if work.run:
        work.run.require_unpruned()
    release.settings = projects.settings(work.project, work.plan.overrides if work.plan else {}).release
    own = projects.settings(work.project)
    release.endpoint, release.capture = own.endpoint, own.monitor.percent
    check_endpoint(work.services, release.endpoint)
    lacking = _lacking(work)
    if shipped := _already_shipped(work, can_build=not lacking):
        release.settings, release.verification = shipped.settings, shipped.verification
        release.artifact, release.etag = shipped.artifact, work.etag(shipped.artifact)
        release.step("compile").end(cached=True)
        release.step("verify").end(cached=True)
    elif lacking:
        raise NestlingError(
            f"It cannot be built without {lacking}, which has been deleted or damaged. Restore that from the "
            "bucket's earlier versions and approve the version again, or make a new one with `nestling run`."
        )
    elif release.settings.target == "none":
        release.step("compile").end("skipped")
    code.restore(work.services.bucket, work.code)
    return work


def _lacking(work: ReleaseExecution) -> str | None:
    """Something of its run's that Verify would need."""
    bucket, keys = work.services.bucket, work.keys
    if not (work.run and work.run.model):
        return bucket.uri(keys.prefix)
    needed = (S3Uri.parse(work.run.model).key, keys.known)
    return next((bucket.uri(key) for key in needed if not bucket.head(key)), None)


def _already_shipped(work: ReleaseExecution, can_build: bool) -> Release | None:
    """A version goes back as it was last live, unless it was approved again under other settings."""
    release, earlier = work.release, work.history.releases_of(work.release.version)
    last = next((each for each in reversed(earlier) if each.status == "live"), None)
    # An older nestling could hand a deleted version's artifact to the next holder of its number.
    if not last or last.artifact in {each.artifact for each in work.history.releases if each.deleted}:
        return None
    if not work.has_artifact(last):
        release.note(
            f"{last.artifact} has been deleted or changed since it was live, so it is not used again."
        )
        return None
    failed_since = any(
        each.number > last.number and each.status in ("failed", "rolled back") for each in earlier
    )
    # With no ETag on record, a failure is the only sign that it has been changed.
    suspect = last.etag is None and failed_since
    approved_again = work.history.standing()[release.version].time > last.started
    return None if can_build and (suspect or (approved_again and last.settings != release.settings)) else last


def fail(work: ReleaseExecution, reason: str) -> Transition:
    """End the release, first taking its config off the endpoint if it may have got there."""
    release = work.release
    release.note(reason)
    if release.config is None or release.undoing:
        return work.finish("failed")
    release.close_steps("failed")
    release.step("deploy").reset()
    release.undoing, release.sent = True, False
    return work.save(Transition(next="Deploy"))


def finalise(work: ReleaseExecution, status: ReleaseStatus) -> Transition:
    """End a release that has left the endpoint as it should stay."""
    if status != "live" and not work.history.approves(work.release):
        status = "superseded"
    serving = work.release if status == "live" else work.previous
    try:
        endpoint.clean_up(work.services, work.project, serving)
    except ClientError as error:
        # The endpoint is as it should be, and an old alarm that lingers is no reason to disturb it.
        work.release.note(f"Scaling and alarms could not be brought up to date. {error}")
    return work.finish(status)
