"""A run in words."""

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from nestling import Run
from nestling.cli.options import stack_flag
from nestling.cli.output import bullets, percent, status, table
from nestling.cli.score_text import SHOWN, class_lines, heading, other_figures
from nestling.client.runs import RunDetails
from nestling.client.terminal import step_line
from nestling.core.dataset.rows import Suspect
from nestling.core.dataset.splits import SplitName
from nestling.core.models.selection import BackboneSelection, Choice, HeadTrial


def outcome(run: Run, stack: str | None) -> list[RenderableType]:
    version = f" as version {run.version}" if run.version else ""
    lines: list[RenderableType] = [Text.assemble(f"Run {run.id}: ", status(run.status), version)]
    if run.reused:
        lines.append(
            f"Nothing has changed since run {run.reused}, so this is its result. --force trains again."
        )
    elif run.trained_by:
        lines.append(f"It judged the model of run {run.trained_by} again, as nothing that shapes it changed.")
    lines += bullets([*run.reasons, *([run.recipe.summary] if run.recipe else []), *run.notes])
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
    return lines + ([advice[run.status] + stack_flag(stack)] if run.status in advice else [])


def details(run: RunDetails) -> list[RenderableType]:
    report, best = run.data_report, run.best_trial
    lines: list[RenderableType] = [f"Manifest  {run.manifest.uri}", *_figures(run)]
    if best:
        lines.append(f"Tuning    best trial {best}")
    if run.tracking.mlflow:
        lines.append(f"MLflow    run {run.tracking.mlflow.run_id}")
    lines += ["", *(step_line(s.name, s.status, s.seconds, s.cached) for s in run.steps)]
    if run.scores:
        lines += class_lines(run.scores, "test images")
    if passes := run.recipe and run.recipe.passes:
        lines += ["", f"The passes that were tried, on {passes.images:,} held-out images", _passes(passes)]
    if run.recipe and len(run.recipe.tried) > 1:
        lines += ["", f"What was tried, on {run.recipe.images:,} held-out images", _tried(run.recipe)]
    if report and report.problems:
        lines += ["", heading("Data report", sum(report.counts.values()))]
        lines += bullets(map(str, report.problems[:SHOWN]))
    if report and report.suspects:
        lines += ["", heading("Labels that may be wrong", len(report.suspects))]
        lines.append(_suspects(report.suspects[:SHOWN]))
    if report and report.outliers:
        lines += ["", heading("Images unlike the rest", len(report.outliers))]
        lines += bullets(f"line {o.line}: {o.uri.rpartition('/')[2]}" for o in report.outliers[:SHOWN])
    return lines


def _figures(run: RunDetails) -> list[str]:
    lines = []
    if any(run.splits.values()):
        lines.append(f"Images    {_by_split(run.splits)}")
    if run.families and run.families != run.splits:
        lines.append(f"Objects   {_by_split(run.families)}")
    interval = " (95% interval {} to {})".format(*map(percent, run.interval)) if run.interval else ""
    if run.scores and run.task == "multi-label":
        lines.append(f"Scores    mean average precision {percent(run.accuracy)}{interval}")
        lines.append(f"          {other_figures(run.scores)}")
    elif run.accuracy is not None:
        lines.append(f"Accuracy  {percent(run.accuracy)}{interval}")
    return lines


def _tried(recipe: Choice) -> Table:
    rows = (
        (" + ".join(each.heads) + (" (kept)" if each.heads == recipe.heads else ""), *_scores(each).values())
        for each in recipe.tried
    )
    return table(["heads", *_scores(recipe.tried[0])], rows)


def _passes(passes: BackboneSelection) -> Table:
    rows = (
        (
            f"{each.recipe}{' (kept)' if each.kept else ''}",
            f"{each.cost:.1f}",
            " + ".join(each.heads),
            *_scores(each).values(),
        )
        for each in passes.tried
    )
    return table(["pass", "cost", "heads", *_scores(passes.tried[0])], rows)


def _scores(tried: HeadTrial) -> dict[str, str]:
    shares = {"accuracy": tried.accuracy, "balanced": tried.balanced_accuracy}
    if tried.mean_average_precision is not None:
        shares = {"mean average precision": tried.mean_average_precision}
    return {name: percent(share) for name, share in shares.items()} | {"loss": f"{tried.loss:.3f}"}


def _by_split(counts: dict[SplitName, int]) -> str:
    return ", ".join(f"{count:,} {split}" for split, count in counts.items())


def _suspects(suspects: list[Suspect]) -> Table:
    def name(suspect: Suspect) -> str:
        return suspect.uri.rpartition("/")[2]

    if suspects[0].tags is None:
        rows = ((s.line, name(s), s.label, s.suggested, percent(s.score)) for s in suspects)
        return table(["line", "image", "label", "looks like", "chance"], rows)
    doubts = (
        (s.line, name(s), ", ".join(tags), f"{verb} {s.suggested}", percent(s.score))
        for s in suspects
        for tags in [s.tags or []]
        for verb in ["remove" if s.suggested in tags else "add"]
    )
    return table(["line", "image", "tags", "perhaps", "chance"], doubts)
