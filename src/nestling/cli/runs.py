"""Commands that start, list, steer and report on runs."""

from pathlib import Path
from typing import Annotated

import typer

from nestling import Run
from nestling.cli.invocation import Invocation
from nestling.cli.options import (
    AnyProject,
    Assignments,
    Project,
    RunId,
    SettingsFile,
    Source,
    Wait,
    read_overrides,
)
from nestling.cli.run_text import details, outcome
from nestling.cli.tables import table
from nestling.client.progress import status
from nestling.core.tasks.text import percent
from nestling.core.wording import measure_of


def run(
    cli: Invocation,
    source: Source,
    project: Project,
    settings: SettingsFile = None,
    assignments: Assignments = None,
    force: Annotated[bool, typer.Option("--force", help="Redo all the work, cached or not.")] = False,
    wait: Wait = True,
) -> None:
    """--settings and --set apply to this run alone."""
    overrides = read_overrides(settings, assignments)
    started = cli.project(project).run(source, overrides, force=force, wait=wait)
    conclude(started, wait, cli)


def runs(
    cli: Invocation,
    project: AnyProject = None,
    limit: Annotated[int | None, typer.Option(min=1, help="The most runs to list.")] = None,
) -> None:
    found = cli.scope(project).runs(limit=limit)
    rows = (
        (r.id, status(r.status), r.version, percent(r.accuracy), f"{r.created.astimezone():%Y-%m-%d %H:%M}")
        for r in found
    )
    measure = measure_of(r.task for r in found if r.accuracy is not None)
    listing = table(["run", "status", "version", measure, "started"], rows)
    cli.result(found, listing if found else "No runs yet. `nestling run` starts one.")


def show(
    cli: Invocation,
    run_id: RunId,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the run to its end first.")] = False,
) -> None:
    """--json holds the whole data report and label audit."""
    found = cli.connect().show(run_id, wait=wait)
    cli.result(found, *details(found), "", *outcome(found, cli))


def logs(
    cli: Invocation,
    run_id: RunId,
    step: Annotated[str | None, typer.Option(help="One step, in place of them all.")] = None,
) -> None:
    found = cli.connect().logs(run_id, step=step)
    lines = (line for log in found.logs for line in (f"== {log.step}: {log.job}", *log.lines, ""))
    cli.result(found, *lines, *outcome(found, cli))


def retry(cli: Invocation, run_id: RunId, wait: Wait = True) -> None:
    """The run keeps the settings that it began with."""
    conclude(cli.connect().retry(run_id, wait=wait), wait, cli)


def cancel(cli: Invocation, run_id: RunId) -> None:
    cancelled = cli.connect().cancel(run_id)
    cli.result(cancelled, *outcome(cancelled, cli))


def register(
    cli: Invocation,
    run_id: RunId,
    reason: Annotated[str, typer.Option(help="Why the gate is wrong here. It is kept with the run.")],
) -> None:
    """The version always waits for approval, even under automatic approval."""
    conclude(cli.connect().register(run_id, reason), True, cli)


def conclude(run: Run, waited: bool, cli: Invocation) -> None:
    lines = outcome(run, cli)
    if not waited:
        cli.result(run, *lines)
        return
    if run.awaits_approval:
        command = f"nestling approve {run.version} --project {run.project}{cli.stack_flag}"
        lines.append(f"To release it: {command}")
    cli.conclude(run, "", *lines, *run.release_summary)


def report(
    cli: Invocation,
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")],
    run_ids: Annotated[list[str] | None, typer.Argument(metavar="RUN...", help="Runs' ids.")] = None,
    tuning_jobs: Annotated[
        list[str] | None, typer.Option("--tuning-job", metavar="NAME", help="Any SageMaker tuning job.")
    ] = None,
    trials_only: Annotated[
        bool, typer.Option("--trials-only", help="Leave out the charts of each trial's own metrics.")
    ] = False,
) -> None:
    """Tuned runs, their warm starts' parents and every --tuning-job share one set of charts."""
    written = cli.connect().report(
        run_ids or [], output, tuning_jobs=tuning_jobs or [], trials_only=trials_only
    )
    cli.result(written, f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB).")
