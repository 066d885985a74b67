"""Runs, versions, releases and decisions as users see them, in Python, in --json and in the API."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, ClassVar, Self

from pydantic import Field, field_serializer

from nestling.aws.set_evaluations import results_by_run
from nestling.core import history
from nestling.core.gate.statistics import wilson_interval
from nestling.core.history import Approval, ReleaseStatus, Verification
from nestling.core.models.evaluations import SetResult
from nestling.core.results import Result, ResultList, WorkResult
from nestling.core.runs import run as stored
from nestling.core.runs.run import RunFields
from nestling.core.runs.steps import Step
from nestling.core.tasks import TaskName
from nestling.core.tasks.task import TASKS
from nestling.pipeline.release.endpoint import live_release
from nestling.pipeline.services import Services

View = dict[str, Any]
"""A JSON object that only the API and its pages read. The API serialises any model in it."""


class StepSummary(Result):
    BRIEF = ("name", "status", "seconds", "cached")
    name: str
    status: str
    seconds: float
    cached: bool
    jobs: list[str]

    @classmethod
    def of(cls, step: Step) -> Self:
        seconds, jobs = round(step.elapsed, 1), [job.name for job in step.jobs]
        return cls(name=step.name, status=step.status, seconds=seconds, cached=step.cached, jobs=jobs)


class ReleaseSummary(Result):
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
    steps: list[StepSummary]

    @classmethod
    def of(cls, release: history.Release) -> Self:
        return cls.from_record(release, steps=list(map(StepSummary.of, release.steps)))

    @property
    def failure(self) -> str | None:
        return " ".join([self.headline, *self.reasons]) if self.status in ("failed", "rolled back") else None


class Run(WorkResult, RunFields):
    """One upload's way from its manifest to a verdict."""

    BRIEF: ClassVar[tuple[str, ...]] = (
        "id",
        "status",
        "version",
        "accuracy",
        "interval",
        "megabytes",
        "milliseconds",
        "reasons",
        "warnings",
    )
    steps: list[StepSummary]
    release: ReleaseSummary | None = None
    """The release that a followed run began, by approving itself."""
    release_summary: list[str] = Field(default_factory=list, exclude=True)
    awaits_approval: bool = Field(default=False, exclude=True)

    @classmethod
    def of(cls, run: stored.Run, **more: Any) -> Self:
        return cls.from_record(run, steps=list(map(StepSummary.of, run.steps)), **more)

    @property
    def failure(self) -> str | None:
        if self.status not in ("running", "registered"):
            return " ".join([f"Run {self.id}: {self.status}.", *self.reasons])
        return self.release.failure if self.release else None


class DecisionSummary(Result):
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
    """The headline metric of the version's task."""
    interval: tuple[float, float]
    trained_on: int | None
    """How many of the images the version trained on. None if that could not be found out."""
    relatives: int | None
    """How many of the others have a relative that it trained on. None likewise."""
    warnings: list[str]

    @classmethod
    def of(cls, result: SetResult, **more: Any) -> Self:
        score, warnings = result.headline, result.warnings(TASKS[result.task].evaluation.measure)
        interval = score.low, score.high
        return cls.from_record(result, accuracy=score.value, interval=interval, warnings=warnings, **more)


class Version(Result):
    """A registered model, with its test score and where it stands."""

    BRIEF = ("version", "approval", "live", "accuracy", "interval", "run")
    version: int
    approval: Approval
    live: bool
    task: TaskName | None
    accuracy: float | None
    """The headline metric of its task."""
    interval: tuple[float, float] | None
    test_images: int
    megabytes: float | None = None
    milliseconds: float | None = None
    run: str | None
    created: datetime
    overridden: bool
    held: list[str]
    stale: str | None
    decision: DecisionSummary | None
    arn: str
    evaluations: list[EvaluationSummary]

    @classmethod
    def of(
        cls,
        version: history.RegisteredVersion,
        run: stored.Run | None,
        decision: history.Decision | None,
        live: int | None,
        evaluations: Iterable[SetResult],
    ) -> Self:
        accuracy, images = (run.accuracy, run.splits["test"]) if run else (None, 0)
        # Runs from before families were counted have no interval of their own.
        over_images = wilson_interval(accuracy, images) if accuracy is not None and images else None
        return cls.from_record(
            version,
            version=version.number,
            live=version.number == live,
            task=run and run.task,
            accuracy=accuracy,
            interval=(run and run.interval) or over_images,
            test_images=images,
            megabytes=run and run.megabytes,
            milliseconds=run and run.milliseconds,
            overridden=bool(run and run.override),
            held=run.held if run else [],
            stale=stale_verdict(version.number, run, live),
            decision=decision,
            evaluations=list(map(EvaluationSummary.of, evaluations)),
        )

    @field_serializer("created", when_used="json")
    def _with_offset(self, created: datetime) -> str:
        return created.isoformat()


def list_versions(services: Services, project: str) -> ResultList[Version]:
    """A project's versions, oldest first."""
    log = services.projects.history(project)
    live, standing = live_release(services, project, log), log.standing()
    runs = {run.id: run for run in services.runs.newest_first(project)}
    number, scored = live.version if live else None, results_by_run(services.bucket, project)
    return ResultList(
        Version.of(v, runs.get(v.run or ""), standing.get(v.number), number, scored.get(v.run or "", []))
        for v in services.registry.versions(project)
    )


def stale_verdict(number: int, run: stored.Run | None, live: int | None) -> str | None:
    """A warning for whoever approves a version that never met the one that it would displace."""
    if run is None or live in (None, number, run.baseline):
        return None
    met = f"against version {run.baseline}, which is no longer live" if run.baseline else "when none was live"
    return (
        f"Version {number} was judged {met}, so its verdict says nothing of live version {live}. "
        "To compare them, upload its manifest again."
    )


def approval_warnings(services: Services, project: str, number: int) -> list[str]:
    """Ask before approving, while the version that it would displace is still the live one."""
    run = services.registry.version(project, number).run
    displaced = services.projects.history(project).baseline()
    stale = stale_verdict(number, services.runs.find(run) if run else None, displaced)
    return [stale] if stale else []
