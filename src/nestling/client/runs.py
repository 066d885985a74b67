"""Starting, listing and steering runs."""

from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from nestling.client import sources
from nestling.client.arguments import Overrides, read_settings
from nestling.client.following import await_run, follow_releases, follow_run
from nestling.client.link import Link
from nestling.client.mlflow_variables import mlflow_overrides
from nestling.client.progress import Progress
from nestling.client.results import Listing, Result, Work
from nestling.client.versions import Release, Step, release_lines
from nestling.core.dataset.rows import DataReport
from nestling.core.dataset.splits import SplitName
from nestling.core.errors import InputError
from nestling.core.models.selection import Choice
from nestling.core.runs import run as records
from nestling.core.runs.costs import RunCost
from nestling.core.runs.run import Override, RunStatus, Upload
from nestling.core.runs.tracking import Tracked
from nestling.core.settings import merge
from nestling.core.storage import names
from nestling.core.tasks import TaskName
from nestling.core.tasks.project import labels_for, require_task
from nestling.pipeline.dataset import submit
from nestling.pipeline.release.endpoint import serving_of
from nestling.pipeline.review.evidence import Evidence
from nestling.pipeline.review.views import release_view, run_view
from nestling.pipeline.services import Services
from nestling.pipeline.train import control
from nestling.pipeline.train.settings_checks import check_settings
from nestling.pipeline.train.tuning import BestTrial, best_trial


class Run(Work):
    BRIEF: ClassVar[tuple[str, ...]] = (
        "id",
        "status",
        "version",
        "accuracy",
        "interval",
        "reasons",
        "warnings",
    )
    id: str
    project: str
    manifest: Upload
    status: RunStatus
    created: datetime
    finished: datetime | None
    reasons: list[str]
    warnings: list[str]
    notes: list[str]
    forecast: str | None = None
    estimate: RunCost | None = None
    version: int | None
    reused: str | None
    task: TaskName
    accuracy: float | None
    """The mean average precision, if multi-label."""
    interval: tuple[float, float] | None = None
    splits: dict[SplitName, int]
    families: dict[SplitName, int] | None = None
    pixel_range: tuple[float, float] | None = None
    model: str | None
    recipe: Choice | None = None
    baseline: int | None
    held: list[str]
    trained_by: str | None
    pruned: datetime | None
    override: Override | None
    tracking: Tracked
    steps: list[Step]
    release: Release | None = None
    """The release that a followed run began, by approving itself."""
    release_summary: list[str] = Field(default_factory=list, exclude=True)
    awaits_approval: bool = Field(default=False, exclude=True)

    @property
    def failure(self) -> str | None:
        if self.status not in ("running", "registered"):
            return " ".join([f"Run {self.id}: {self.status}.", *self.reasons])
        return self.release.failure if self.release else None


class RunDetails(Run):
    BRIEF = (*Run.BRIEF, "splits", "families", "steps")
    data_report: DataReport | None
    best_trial: BestTrial | None
    scores: dict[str, Any] | None
    """The evaluation as the console shows it, with `classes` and `confusions`, the worst of each first."""


class JobLog(Result):
    step: str
    job: str
    lines: list[str]


class RunLogs(Run):
    BRIEF = ("id", "status", "logs")
    logs: list[JobLog]


def run_id(run: Run | str) -> str:
    name = run.id if isinstance(run, Run) else run
    names.project_of(name)
    return name


def start(link: Link, project: str, source: str, settings: Overrides, force: bool, wait: bool) -> Run:
    overrides = merge(mlflow_overrides(), read_settings(settings))
    services = link.open()
    resolved = services.projects.run_settings(project, overrides)
    check_settings(services, resolved)
    task, name = services.projects.task(project), Path(source).absolute().name
    with sources.reading_aloud(link, source, labels_for(task, resolved.labels)) as reading:
        require_task(project, task, name, reading.task)
        overrides = submit.upload_local_files(services.bucket, overrides)
        with link.progress.counting("Uploading", len(reading.examples)) as count:
            examples = submit.upload_images(services.bucket, project, reading.examples, count)
    upload = submit.upload_manifest(services.bucket, project, name, examples, overrides, force=force)
    return conclude(services, await_run(services, upload), wait, link.progress)


def runs(link: Link, project: str | None, limit: int | None) -> Listing[Run]:
    if limit is not None and limit < 1:
        raise InputError(f"limit cannot be {limit}. Give 1 or more, or leave it out.")
    services = link.open()
    projects = [project] if project else services.projects.names()
    found = [run for name in projects for run in islice(services.runs.newest_first(name), limit)]
    found.sort(key=lambda run: run.created, reverse=True)
    return Listing(Run(**run_view(run)) for run in found[:limit])


def show(link: Link, run: str, wait: bool) -> RunDetails:
    services = link.open()
    found = services.runs.get(run)
    if wait:
        found = follow_run(services, run, link.progress)
    evidence = Evidence(services, run)
    report = evidence.data_report if evidence.has_data_report else None
    best = best_trial(services, found)
    more = {"data_report": report and report.model_dump(), "best_trial": best and best.model_dump()}
    scores = evidence.view()["scores"]
    return RunDetails.model_validate(run_view(found) | more | {"scores": scores})


def logs(link: Link, run: str, step: str | None) -> RunLogs:
    services = link.open()
    found = services.runs.get(run)
    if step not in (None, *(each.name for each in found.steps)):
        raise InputError(
            f"There is no step {step!r}: the steps are {', '.join(s.name for s in found.steps)}."
        )
    printed: list[JobLog] = []
    for each in found.steps:
        for job in each.jobs if step in (None, each.name) else []:
            # Process and Split may share one.
            if all(log.job != job.name for log in printed):
                printed.append(JobLog(step=each.name, job=job.name, lines=list(services.jobs.log(job))))
    return RunLogs(**run_view(found), logs=printed)


def retry(link: Link, run: str, wait: bool) -> Run:
    services = link.open()
    return conclude(services, control.retry(services, run), wait, link.progress)


def cancel(link: Link, run: str) -> Run:
    services = link.open()
    return Run(**run_view(control.cancel(services, run, f"{services.caller()} cancelled it.")))


def register(link: Link, run: str, reason: str) -> Run:
    services = link.open()
    started = control.register_anyway(services, run, by=services.caller(), reason=reason)
    return conclude(services, started, True, link.progress)


def conclude(services: Services, started: records.Run, wait: bool, progress: Progress) -> Run:
    if not wait:
        return Run(**run_view(started))
    ended = follow_run(services, started.id, progress)
    decided = services.projects.history(ended.project)
    if ended.version in decided.standing() and not ended.reused:  # It approved itself.
        since = sum(release.started < ended.created for release in decided.releases)
        history = follow_releases(services, ended.project, since, progress)
        ours = [release for release in history.releases if release.version == ended.version][-1:]
        return Run(
            **run_view(ended),
            release=Release(**release_view(ours[0])) if ours else None,
            release_summary=release_lines(serving_of(services, ended.project, history), ours),
        )
    return Run(**run_view(ended), awaits_approval=ended.version not in (None, *decided.standing()))
