"""Commands that start, list, steer and report on runs, and a run in words."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from nestling import Run
from nestling.cli.invocation import Invocation
from nestling.cli.options import (
    AnyProject,
    Assignments,
    Project,
    RunId,
    SettingsFile,
    Wait,
    Yes,
    read_overrides,
)
from nestling.cli.tables import heading, table, titled_table
from nestling.client.progress import bullets, status, step_line
from nestling.client.runs import RunDetails
from nestling.core.dataset.rows import Suspect
from nestling.core.dataset.splits import SplitName
from nestling.core.gate.trade import describe_footprint
from nestling.core.models.selection import BackboneSelection, HeadTrial, ModelSelection, NetworkSelection
from nestling.core.tasks.task import measure_of
from nestling.core.tasks.text import TASK_TEXTS, TaskText, percent

SHOWN = 10


def run(
    cli: Invocation,
    project: Project,
    source: Annotated[
        str | None, typer.Argument(help="A label file or its S3 URI, a dataset's folder, or a zip file.")
    ] = None,
    settings: SettingsFile = None,
    assignments: Assignments = None,
    force: Annotated[bool, typer.Option("--force", help="Redo all the work, cached or not.")] = False,
    wait: Wait = True,
) -> None:
    """With no source, it trains on the dataset as it stands. --settings and --set apply to this run alone."""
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
    cli.result(found, *_details(found), "", *outcome(found, cli))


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


def resplit(cli: Invocation, project: Project, yes: Yes = False) -> None:
    """Use it after setting labels.group. With neither --yes nor a terminal to ask at, it only previews."""
    owner = cli.project(project)
    found = owner.resplit(yes=yes)
    for line in bullets(found.costs):
        cli.note(line)
    if found.costs and not yes and sys.stdin.isatty() and typer.confirm("Split it afresh?", err=True):
        found = owner.resplit(yes=True)
    if found.has_splits and not found.done:
        cli.result(found, "Nothing was changed: add --yes.")
    else:
        cli.result(found, f"The next run of {project} draws new splits. Start it with `nestling run`.")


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


def outcome(run: Run, cli: Invocation) -> list[RenderableType]:
    version = f" as version {run.version}" if run.version else ""
    lines: list[RenderableType] = [Text.assemble(f"Run {run.id}: ", status(run.status), version)]
    if run.reused:
        lines.append(
            f"Nothing has changed since run {run.reused}, so this is its result. --force trains again."
        )
    elif run.trained_by:
        lines.append(f"It judged the model of run {run.trained_by} again, as nothing that shapes it changed.")
    lines += bullets([*run.reasons, *([run.recipe.summary] if run.recipe else []), *run.notes])
    if run.megabytes is not None and run.milliseconds is not None and run.teacher_accuracy is None:
        lines += bullets([f"It takes {describe_footprint(run.megabytes, run.milliseconds)} on one core."])
    lines += bullets([run.changes.summary] if run.changes else [])
    if run.status == "running":
        lines += bullets(filter(None, [run.estimate.summary if run.estimate else "", run.forecast]))
    if run.override:
        lines += bullets([f"{run.override.by} overruled the gate: {run.override.reason}"])
    lines += (Text(line, "yellow") for line in bullets(run.warnings))
    if run.pruned:
        return [*lines, f"It was pruned on {run.pruned:%Y-%m-%d}: its report stays, and its model has gone."]
    advice = {
        "running": f"To follow it: nestling show {run.id} --wait",
        "failed": f"Once the cause is mended, to go on from the finished work: nestling retry {run.id}",
        "cancelled": f"To go on from the finished work: nestling retry {run.id}",
        "declined": f'To register it anyway: nestling register {run.id} --reason "..."',
    }
    return lines + ([advice[run.status] + cli.stack_flag] if run.status in advice else [])


def _details(run: RunDetails) -> list[RenderableType]:
    report, best, text = run.data_report, run.best_trial, TASK_TEXTS[run.task]
    lines: list[RenderableType] = [f"Manifest  {run.manifest.uri}", *_figures(run)]
    if best:
        lines.append(f"Tuning    best trial {best}")
    if run.tracking.mlflow:
        lines.append(f"MLflow    run {run.tracking.mlflow.run_id}")
    lines += ["", *(step_line(s.name, s.status, s.seconds, s.cached) for s in run.steps)]
    for each in text.score_tables(run.scores, "test images") if run.scores else []:
        lines += titled_table(each)
    if run.slices:
        lines += ["", "Slices of the held-out images", _slices(run)]
    if passes := run.recipe and run.recipe.passes:
        lines += [
            "",
            f"The passes that were tried, on {passes.images:,} held-out images",
            _backbone_trials(text, passes),
        ]
    if run.recipe and len(run.recipe.tried) > 1:
        lines += [
            "",
            f"What was tried, on {run.recipe.images:,} held-out images",
            _head_trials(text, run.recipe),
        ]
    lines += _network_trials(text, run.recipe.network if run.recipe else None)
    if report and report.problems:
        lines += ["", heading("Data report", sum(report.counts.values()), SHOWN)]
        lines += bullets(map(str, report.problems[:SHOWN]))
    if report and report.suspects:
        lines += ["", heading("Labels that may be wrong", len(report.suspects), SHOWN)]
        lines.append(_suspects(text, report.suspects[:SHOWN]))
    if report and report.outliers:
        lines += ["", heading("Images unlike the rest", len(report.outliers), SHOWN)]
        lines += bullets(f"line {o.line}: {o.uri.rpartition('/')[2]}" for o in report.outliers[:SHOWN])
    return lines


def _figures(run: RunDetails) -> list[str]:
    lines = []
    if any(run.splits.values()):
        lines.append(f"Images    {_by_split(run.splits)}")
    if run.families and run.families != run.splits:
        lines.append(f"Objects   {_by_split(run.families)}")
    interval = " (95% interval {} to {})".format(*map(percent, run.interval)) if run.interval else ""
    if run.accuracy is not None:
        lines += TASK_TEXTS[run.task].score_lines(percent(run.accuracy) + interval, run.scores)
    return lines


def _slices(run: Run) -> Table:
    rows = (
        (
            *(each.column, each.value, each.images, percent(each.accuracy)),
            *(" to ".join(map(percent, each.interval)), "clearly worse" if each.worse else ""),
        )
        for each in run.slices
    )
    return table(["column", "value", "images", "right", "95% interval", ""], rows)


def _head_trials(text: TaskText, recipe: ModelSelection) -> Table:
    rows = (
        (
            " + ".join(each.heads) + (" (kept)" if each.heads == recipe.heads else ""),
            *_scores(text, each).values(),
        )
        for each in recipe.tried
    )
    return table(["heads", *_scores(text, recipe.tried[0])], rows)


def _network_trials(text: TaskText, network: NetworkSelection | None) -> list[RenderableType]:
    if not (network and network.tried):
        return []
    rows = (
        (each.name + (" (kept)" if each.kind == network.kept else ""), *_scores(text, each).values())
        for each in network.tried
    )
    heading = "Fine-tuning, on the validation images"
    return ["", heading, table(["model", *_scores(text, network.tried[0])], rows)]


def _backbone_trials(text: TaskText, passes: BackboneSelection) -> Table:
    rows = (
        (
            f"{each.backbone_config}{' (kept)' if each.kept else ''}",
            f"{each.cost:.1f}",
            " + ".join(each.heads),
            *_scores(text, each).values(),
        )
        for each in passes.tried
    )
    return table(["pass", "cost", "heads", *_scores(text, passes.tried[0])], rows)


def _by_split(counts: dict[SplitName, int]) -> str:
    return ", ".join(f"{count:,} {split}" for split, count in counts.items())


def _scores(text: TaskText, trial: HeadTrial) -> dict[str, str]:
    metrics = {name: percent(share) for name, share in text.trial_metrics(trial).items()}
    return metrics | {"loss": f"{trial.loss:.3f}"}


def _suspects(text: TaskText, suspects: list[Suspect]) -> Table:
    rows = (
        (s.line, s.uri.rpartition("/")[2], *text.suspect_cells(s).values(), percent(s.score))
        for s in suspects
    )
    return table(["line", "image", *text.suspect_cells(suspects[0]), "chance"], rows)
