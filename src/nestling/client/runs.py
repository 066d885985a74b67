"""Listing, following and steering runs, and writing their report."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from nestling.aws.clients import Clients
from nestling.client.arguments import PathLike
from nestling.client.following import follow_releases, follow_run, release_lines
from nestling.client.progress import ProgressReporter
from nestling.client.session import StackClient, translate_errors
from nestling.core.dataset.rows import DataReport
from nestling.core.errors import InputError
from nestling.core.results import Result, ResultList
from nestling.core.runs import run as records
from nestling.core.storage import names
from nestling.pipeline.release.endpoint import serving_of
from nestling.pipeline.review.evidence import Evidence
from nestling.pipeline.review.views import ReleaseSummary, Run
from nestling.pipeline.services import Services
from nestling.pipeline.train import control
from nestling.pipeline.train.tuning import BestTrial, best_trial

MAX_RUNS = 20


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


class Report(Result):
    path: Path
    runs: list[str]
    tuning_jobs: list[str]


class RunMethods(StackClient):
    """The methods that name a run, which a connection and a project both have."""

    @translate_errors
    def runs(self, *, limit: int | None = None) -> ResultList[Run]:
        """A project's runs, or on a connection those of every project, newest first."""
        if limit is not None and limit < 1:
            raise InputError(f"limit cannot be {limit}. Give 1 or more, or leave it out.")
        services = self._session.open()
        projects = [services.projects.require(self._scope)] if self._scope else services.projects.names()
        found = [run for name in projects for run in islice(services.runs.newest_first(name), limit)]
        found.sort(key=lambda run: run.created, reverse=True)
        return ResultList(Run.of(run) for run in found[:limit])

    @translate_errors
    def show(self, run: Run | str, *, wait: bool = False) -> RunDetails:
        """A run as it stands now, with its data report. `wait` follows it to its end first."""
        run = run_id(run)
        services = self._session.open()
        found = services.runs.get(run)
        if wait:
            found = follow_run(services, run, self._session.progress)
        evidence = Evidence(services, run)
        report = evidence.data_report if evidence.has_data_report else None
        best = best_trial(services, found)
        return RunDetails.of(found, data_report=report, best_trial=best, scores=evidence.view()["scores"])

    @translate_errors
    def logs(self, run: Run | str, *, step: str | None = None) -> RunLogs:
        """What a run's jobs logged."""
        run = run_id(run)
        services = self._session.open()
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

    @translate_errors
    def retry(self, run: Run | str, *, wait: bool = True) -> Run:
        """Go on with a failed or cancelled run, from its finished work and with its own settings."""
        run = run_id(run)
        services = self._session.open()
        return conclude(services, control.retry(services, run), wait, self._session.progress)

    @translate_errors
    def cancel(self, run: Run | str) -> Run:
        """Cancel a run, and stop its job."""
        run = run_id(run)
        services = self._session.open()
        return Run.of(control.cancel(services, run, f"{services.caller()} cancelled it."))

    @translate_errors
    def register(self, run: Run | str, reason: str) -> Run:
        """Register a declined run anyway. The reason is kept, and the version waits for approval."""
        run = run_id(run)
        services = self._session.open()
        started = control.register_anyway(services, run, by=services.caller(), reason=reason)
        return conclude(services, started, True, self._session.progress)

    @translate_errors
    def report(
        self,
        runs: Run | str | Iterable[Run | str],
        output: PathLike,
        *,
        tuning_jobs: str | Iterable[str] = (),
        trials_only: bool = False,
    ) -> Report:
        """Write runs' evidence, and any tuning jobs' charts, as one HTML file that needs no network."""
        from nestling.reports.offline import render_report  # Its charts are slow to import.

        ids = list(dict.fromkeys(map(run_id, [runs] if isinstance(runs, Run | str) else runs)))
        tuning_jobs = [tuning_jobs] if isinstance(tuning_jobs, str) else list(tuning_jobs)
        output = Path(output)
        _check_report(ids, tuning_jobs, output)
        services = self._session.open()
        evidence = [Evidence(services, run) for run in ids]
        jobs = list(dict.fromkeys(filter(None, [*(each.tuning_job for each in evidence), *tuning_jobs])))
        page = _tuning_page(services.clients, jobs, trials_only) if jobs else ""
        try:
            output.write_text(render_report(services, evidence, page) if evidence else page, "utf-8")
        except PermissionError as error:
            raise InputError(f"{output} cannot be written: {error.strerror}. Choose another file.") from error
        return Report(path=output.absolute(), runs=ids, tuning_jobs=jobs)


def run_id(run: Run | str) -> str:
    name = run.id if isinstance(run, Run) else run
    names.project_of(name)
    return name


def conclude(services: Services, started: records.Run, wait: bool, progress: ProgressReporter) -> Run:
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


def _check_report(runs: list[str], jobs: list[str], output: Path) -> None:
    """Before a stack is started for nothing."""
    if not runs and not jobs:
        raise InputError("Name a run, or a tuning job with --tuning-job. `nestling runs` lists the runs.")
    if len(runs) > MAX_RUNS:
        raise InputError(f"That is {len(runs)} runs, and a report holds up to {MAX_RUNS}.")
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"{output} cannot be written. Name a file in a folder that exists.")


def _tuning_page(clients: Clients, jobs: list[str], trials_only: bool) -> str:
    from nestling.reports.tuning import to_html, tuning_chart

    return to_html(tuning_chart(jobs, session=clients, trials_only=trials_only))
