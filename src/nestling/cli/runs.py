"""Commands that start, list and steer runs."""

from typing import Annotated

import typer

from nestling import Run
from nestling.cli.connect import connect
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
from nestling.cli.output import Output, percent, status, table
from nestling.cli.run_text import details, outcome
from nestling.core.tasks.words import measure_of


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
    out, overrides = Output(as_json), read_overrides(settings, assignments)
    started = connect(stack, out).project(project).run(source, overrides, force=force, wait=wait)
    conclude(started, wait, stack, out)


def runs(
    project: AnyProject = None,
    limit: Annotated[int | None, typer.Option(min=1, help="The most runs to list.")] = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    out = Output(as_json)
    connection = connect(stack, out)
    found = (connection.project(project) if project else connection).runs(limit=limit)
    rows = (
        (r.id, status(r.status), r.version, percent(r.accuracy), f"{r.created.astimezone():%Y-%m-%d %H:%M}")
        for r in found
    )
    measure = measure_of(r.task for r in found if r.accuracy is not None)
    listing = table(["run", "status", "version", measure, "started"], rows)
    out.result(found.to_list(), listing if found else "No runs yet. `nestling run` starts one.")


def show(
    run_id: RunId,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the run to its end first.")] = False,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """--json holds the whole data report and label audit."""
    out = Output(as_json)
    found = connect(stack, out).show(run_id, wait=wait)
    out.result(found.to_dict(), *details(found), "", *outcome(found, stack))


def logs(
    run_id: RunId,
    step: Annotated[str | None, typer.Option(help="One step, in place of them all.")] = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    out = Output(as_json)
    found = connect(stack, out).logs(run_id, step=step)
    lines = (line for log in found.logs for line in (f"== {log.step}: {log.job}", *log.lines, ""))
    out.result(found.to_dict(), *lines, *outcome(found, stack))


def retry(run_id: RunId, wait: Wait = True, stack: StackName = None, as_json: Json = False) -> None:
    """The run keeps the settings that it began with."""
    out = Output(as_json)
    conclude(connect(stack, out).retry(run_id, wait=wait), wait, stack, out)


def cancel(run_id: RunId, stack: StackName = None, as_json: Json = False) -> None:
    out = Output(as_json)
    cancelled = connect(stack, out).cancel(run_id)
    out.result(cancelled.to_dict(), *outcome(cancelled, stack))


def register(
    run_id: RunId,
    reason: Annotated[str, typer.Option(help="Why the gate is wrong here. It is kept with the run.")],
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """The version always waits for approval, even under automatic approval."""
    out = Output(as_json)
    conclude(connect(stack, out).register(run_id, reason), True, stack, out)


def conclude(run: Run, waited: bool, stack: str | None, out: Output) -> None:
    lines = outcome(run, stack)
    if not waited:
        out.result(run.to_dict(), *lines)
        return
    if run.awaits_approval:
        command = f"nestling approve {run.version} --project {run.project}{stack_flag(stack)}"
        lines.append(f"To release it: {command}")
    out.conclude(run, "", *lines, *run.release_summary)
