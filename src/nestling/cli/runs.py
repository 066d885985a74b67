"""Commands that start, list and steer runs."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

from nestling.aws.bucket import Bucket
from nestling.cli import sources
from nestling.cli.connect import connect
from nestling.cli.following import await_run, follow_releases, follow_run
from nestling.cli.mlflow_variables import mlflow_overrides
from nestling.cli.options import (
    AnyProject,
    Assignments,
    Json,
    Project,
    RunId,
    SettingsFile,
    Source,
    StackName,
    Wait,
    read_overrides,
    stack_flag,
)
from nestling.cli.output import Output, bullets, percent, status, table
from nestling.cli.run_text import details, outcome
from nestling.cli.versions import release_lines
from nestling.core import names
from nestling.core.layout import RunKeys
from nestling.core.rows import DataReport
from nestling.core.runs import Run
from nestling.core.settings import Layer, merge
from nestling.pipeline import submit
from nestling.pipeline.services import Services
from nestling.pipeline.settings_checks import check_settings
from nestling.pipeline.train import control
from nestling.pipeline.train.tuning import best_trial
from nestling.pipeline.views import release_view, run_view


def run(
    source: Source,
    project: Project,
    settings: SettingsFile = None,
    assignments: Assignments = None,
    force: Annotated[bool, typer.Option("--force", help="Redo all the work, cached or not.")] = False,
    wait: Wait = True,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """--settings and --set apply to this run alone."""
    out, overrides = Output(as_json), merge(mlflow_overrides(), read_overrides(settings, assignments))
    names.check_project(project)
    services = connect(stack, out)
    _conclude(services, start_run(services, source, project, overrides, out, force=force), wait, stack, out)


def start_run(
    services: Services, source: str, project: str, overrides: Layer, out: Output, *, force: bool = False
) -> Run:
    settings = services.projects.settings(project, overrides)
    check_settings(services, settings)
    reading = sources.read_source(
        source, settings.labels, lambda uri: Bucket(services.clients, uri.bucket).open_buffered(uri.key)
    )
    out.note(sources.describe(reading))
    for line in bullets(sources.skipped_lines(reading) + reading.warnings):
        out.note(line, "yellow")
    overrides = submit.upload_local_files(services.bucket, overrides)
    with Progress(console=out.stderr, transient=True, disable=not out.stderr.is_terminal) as progress:
        bar = progress.add_task("Uploading", total=len(reading.examples))
        examples = submit.upload_images(
            services.bucket, project, reading.examples, lambda: progress.advance(bar)
        )
    name = Path(source).absolute().name
    upload = submit.upload_manifest(services.bucket, project, name, examples, overrides, force=force)
    return await_run(services, upload)


def runs(
    project: AnyProject = None,
    limit: Annotated[int | None, typer.Option(min=1, help="The most runs to list.")] = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    out = Output(as_json)
    services = connect(stack, out)
    projects = [names.check_project(project)] if project else services.projects.names()
    found = [run for name in projects for run in islice(services.runs.newest_first(name), limit)]
    found = sorted(found, key=lambda run: run.created, reverse=True)[:limit]
    rows = (
        (r.id, status(r.status), r.version, percent(r.accuracy), f"{r.created.astimezone():%Y-%m-%d %H:%M}")
        for r in found
    )
    listing = table(["run", "status", "version", "accuracy", "started"], rows)
    out.result(
        [run_view(run) for run in found], listing if found else "No runs yet. `nestling run` starts one."
    )


def show(
    run_id: RunId,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the run to its end first.")] = False,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """--json holds the whole data report and label audit."""
    out = Output(as_json)
    services = connect(stack, out)
    found = services.runs.get(run_id)
    if wait:
        found = follow_run(services, run_id, out)
    report = services.bucket.find(RunKeys(found.reused or found.id).data_report, DataReport)
    best = best_trial(services, found)
    document = run_view(found) | {
        "data_report": report and report.model_dump(mode="json"),
        "best_trial": best and best.model_dump(mode="json"),
    }
    out.result(document, *details(found, report, best), "", *outcome(found, stack))


def logs(
    run_id: RunId,
    step: Annotated[str | None, typer.Option(help="One step, in place of them all.")] = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    out = Output(as_json)
    services = connect(stack, out)
    found = services.runs.get(run_id)
    if step not in (None, *(each.name for each in found.steps)):
        raise typer.BadParameter(
            f"the steps are {', '.join(s.name for s in found.steps)}.", param_hint="--step"
        )
    jobs = [(each.name, job) for each in found.steps if step in (None, each.name) for job in each.jobs]
    printed = [(name, job.name, list(services.jobs.log(job))) for name, job in jobs]
    document = run_view(found) | {"logs": [{"step": s, "job": j, "lines": lines} for s, j, lines in printed]}
    lines = (line for name, job, lines in printed for line in (f"== {name}: {job}", *lines, ""))
    out.result(document, *lines, *outcome(found, stack))


def retry(run_id: RunId, wait: Wait = True, stack: StackName = None, as_json: Json = False) -> None:
    """The run keeps the settings that it began with."""
    out = Output(as_json)
    services = connect(stack, out)
    _conclude(services, control.retry(services, run_id), wait, stack, out)


def cancel(run_id: RunId, stack: StackName = None, as_json: Json = False) -> None:
    out = Output(as_json)
    services = connect(stack, out)
    cancelled = control.cancel(services, run_id, f"{services.caller()} cancelled it.")
    out.result(run_view(cancelled), *outcome(cancelled, stack))


def register(
    run_id: RunId,
    reason: Annotated[str, typer.Option(help="Why the gate is wrong here. It is kept with the run.")],
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """The version always waits for approval, even under automatic approval."""
    out = Output(as_json)
    services = connect(stack, out)
    _conclude(
        services,
        control.register_anyway(services, run_id, by=services.caller(), reason=reason),
        True,
        stack,
        out,
    )


def _conclude(services: Services, started: Run, wait: bool, stack: str | None, out: Output) -> None:
    if not wait:
        out.result(run_view(started), *outcome(started, stack))
        return
    ended = follow_run(services, started.id, out)
    document, lines, succeeded = run_view(ended), outcome(ended, stack), ended.status == "registered"
    decided = services.projects.history(ended.project)
    if ended.version in decided.standing() and not ended.reused:  # It approved itself.
        since = sum(release.started < ended.created for release in decided.releases)
        history = follow_releases(services, ended.project, since, out)
        ours = [release for release in history.releases if release.version == ended.version][-1:]
        document["release"] = release_view(ours[0]) if ours else None
        lines += release_lines(history, ended.project, ours)
        succeeded = not any(release.status in ("failed", "rolled back") for release in ours)
    elif ended.version and ended.version not in decided.standing():
        lines.append(
            f"To release it: nestling approve {ended.version} --project {ended.project}{stack_flag(stack)}"
        )
    out.result(document, "", *lines)
    raise typer.Exit(0 if succeeded else 1)
