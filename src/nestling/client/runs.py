"""Starting, listing and steering runs."""

from itertools import islice
from pathlib import Path
from typing import Any

from nestling.client import sources
from nestling.client.arguments import Overrides, read_settings
from nestling.client.following import await_run, follow_releases, follow_run
from nestling.client.link import Link
from nestling.client.mlflow_variables import mlflow_overrides
from nestling.client.progress import Progress
from nestling.client.versions import release_lines
from nestling.core.dataset.rows import DataReport
from nestling.core.errors import InputError
from nestling.core.results import Result, ResultList
from nestling.core.runs import run as records
from nestling.core.settings import merge
from nestling.core.storage import names
from nestling.core.tasks.project import labels_for, require_task
from nestling.pipeline.dataset import submit
from nestling.pipeline.release.endpoint import serving_of
from nestling.pipeline.review.evidence import Evidence
from nestling.pipeline.review.views import ReleaseSummary, Run
from nestling.pipeline.services import Services
from nestling.pipeline.train import control
from nestling.pipeline.train.settings_checks import check_settings
from nestling.pipeline.train.tuning import BestTrial, best_trial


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


def runs(link: Link, project: str | None, limit: int | None) -> ResultList[Run]:
    if limit is not None and limit < 1:
        raise InputError(f"limit cannot be {limit}. Give 1 or more, or leave it out.")
    services = link.open()
    projects = [project] if project else services.projects.names()
    found = [run for name in projects for run in islice(services.runs.newest_first(name), limit)]
    found.sort(key=lambda run: run.created, reverse=True)
    return ResultList(Run.of(run) for run in found[:limit])


def show(link: Link, run: str, wait: bool) -> RunDetails:
    services = link.open()
    found = services.runs.get(run)
    if wait:
        found = follow_run(services, run, link.progress)
    evidence = Evidence(services, run)
    report = evidence.data_report if evidence.has_data_report else None
    best = best_trial(services, found)
    return RunDetails.of(found, data_report=report, best_trial=best, scores=evidence.view()["scores"])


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
    return RunLogs.of(found, logs=printed)


def retry(link: Link, run: str, wait: bool) -> Run:
    services = link.open()
    return conclude(services, control.retry(services, run), wait, link.progress)


def cancel(link: Link, run: str) -> Run:
    services = link.open()
    return Run.of(control.cancel(services, run, f"{services.caller()} cancelled it."))


def register(link: Link, run: str, reason: str) -> Run:
    services = link.open()
    started = control.register_anyway(services, run, by=services.caller(), reason=reason)
    return conclude(services, started, True, link.progress)


def conclude(services: Services, started: records.Run, wait: bool, progress: Progress) -> Run:
    if not wait:
        return Run.of(started)
    ended = follow_run(services, started.id, progress)
    decided = services.projects.history(ended.project)
    if ended.version in decided.standing() and not ended.reused:  # It approved itself.
        since = sum(release.started < ended.created for release in decided.releases)
        history = follow_releases(services, ended.project, since, progress)
        ours = [release for release in history.releases if release.version == ended.version][-1:]
        return Run.of(
            ended,
            release=ReleaseSummary.of(ours[0]) if ours else None,
            release_summary=release_lines(serving_of(services, ended.project, history), ours),
        )
    return Run.of(ended, awaits_approval=ended.version not in (None, *decided.standing()))
