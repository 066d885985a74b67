"""One release in the hands of its execution."""

from contextlib import suppress
from functools import cached_property

from nestling.aws.announcer import News
from nestling.aws.registry import Version
from nestling.core.digests import digest
from nestling.core.errors import NotFoundError, OvertakenError
from nestling.core.history import History, Release, ReleaseStatus
from nestling.core.layout import ProjectKeys, RunKeys
from nestling.core.runs import Plan, Run
from nestling.core.steps import Move
from nestling.pipeline.job_requests import Requests
from nestling.pipeline.progress import log_changes
from nestling.pipeline.release import decisions
from nestling.pipeline.services import Services

_NEWS: dict[ReleaseStatus, News] = {"live": "live", "rolled back": "rolled back", "failed": "release failed"}


class Releasing:
    def __init__(self, services: Services, project: str, number: int, execution: int) -> None:
        self.services, self.project = services, project
        self.history = decisions.observe(services, project)
        self.release = _owned(self.history, number, execution)
        self.previous = self.history.last_live
        self.prefix = ProjectKeys(project).release(number)
        # SageMaker keeps names for ever, and numbers start again if the stack is remade with a new bucket.
        self.owner = f"{project}-r{number}-{digest(self.release.started.isoformat())[:4]}"

    @cached_property
    def version(self) -> Version:
        return self.services.registry.version(self.project, self.release.version)

    @property
    def run_id(self) -> str | None:
        """None if the version has been deleted, or no run registered it."""
        with suppress(NotFoundError):
            return self.version.run
        return None

    @cached_property
    def run(self) -> Run:
        return self.services.runs.get(self.version.require_run())

    @cached_property
    def keys(self) -> RunKeys:
        return RunKeys(self.run.id)

    @cached_property
    def plan(self) -> Plan:
        return self.services.bucket.read(self.keys.plan, Plan)

    @cached_property
    def requests(self) -> Requests:
        return Requests(self.services.stack, self.project, self.plan.code)

    def save(self, move: Move) -> Move:
        before = self.release.steps

        def replace(history: History) -> None:
            nonlocal before
            before = _owned(history, self.release.number, self.release.execution).steps
            history.releases[-1] = self.release

        self.services.projects.update_history(self.project, replace)
        log_changes(before, self.release.steps, self.release.reasons)
        return move

    def finish(self, status: ReleaseStatus) -> Move:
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
