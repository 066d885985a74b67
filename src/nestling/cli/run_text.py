"""A run in words."""

from typing import Any

from rich.console import RenderableType
from rich.text import Text

from nestling.cli.options import stack_flag
from nestling.cli.output import bullets, percent, status, table
from nestling.client.runs import Run, RunDetails
from nestling.client.terminal import step_line

SHOWN = 10
CLASSES_SHOWN = 30


def outcome(run: Run, stack: str | None) -> list[RenderableType]:
    version = f" as version {run.version}" if run.version else ""
    lines: list[RenderableType] = [Text.assemble(f"Run {run.id}: ", status(run.status), version)]
    if run.reused:
        lines.append(
            f"Nothing has changed since run {run.reused}, so this is its result. --force trains again."
        )
    elif run.trained_by:
        lines.append(f"It judged the model of run {run.trained_by} again, as nothing that shapes it changed.")
    lines += bullets(run.reasons)
    if run.override:
        lines += bullets([f"{run.override.by} overruled the gate: {run.override.reason}"])
    lines += (Text(line, "yellow") for line in bullets(run.warnings))
    advice = {
        "running": f"To follow it: nestling show {run.id} --wait",
        "failed": f"Once the cause is mended, to go on from the finished work: nestling retry {run.id}",
        "cancelled": f"To go on from the finished work: nestling retry {run.id}",
        "declined": f'To register it anyway: nestling register {run.id} --reason "..."',
    }
    return lines + ([advice[run.status] + stack_flag(stack)] if run.status in advice else [])


def details(run: RunDetails) -> list[RenderableType]:
    report, best = run.data_report, run.best_trial
    lines: list[RenderableType] = [f"Manifest  {run.manifest.uri}"]
    if any(run.splits.values()):
        lines.append("Images    " + ", ".join(f"{count:,} {split}" for split, count in run.splits.items()))
    if run.accuracy is not None:
        lines.append(f"Accuracy  {percent(run.accuracy)}")
    if best:
        lines.append(f"Tuning    best trial {best}")
    if run.tracking.mlflow:
        lines.append(f"MLflow    run {run.tracking.mlflow.run_id}")
    lines += ["", *(step_line(s.name, s.status, s.seconds, s.cached) for s in run.steps)]
    if run.scores:
        lines += _classes(run.scores)
    if report and report.problems:
        lines += ["", _heading("Data report", sum(report.counts.values()))]
        lines += bullets(map(str, report.problems[:SHOWN]))
    if report and report.suspects:
        rows = (
            (s.line, s.uri.rpartition("/")[2], s.label, s.suggested, percent(s.score))
            for s in report.suspects[:SHOWN]
        )
        lines += ["", _heading("Labels that may be wrong", len(report.suspects))]
        lines.append(table(["line", "image", "label", "looks like", "chance"], rows))
    if report and report.outliers:
        lines += ["", _heading("Images unlike the rest", len(report.outliers))]
        lines += bullets(f"line {o.line}: {o.uri.rpartition('/')[2]}" for o in report.outliers[:SHOWN])
    return lines


def _classes(scores: dict[str, Any]) -> list[RenderableType]:
    classes, confusions = scores["classes"], scores.get("confusions", [])
    rows = (
        (c["name"], c["images"], percent(c["precision"]), percent(recall["value"]), _span(recall))
        for c in classes[:CLASSES_SHOWN]
        for recall in [c["recall"]]
    )
    lines: list[RenderableType] = ["", _heading("Classes, weakest first", len(classes), CLASSES_SHOWN)]
    lines.append(table(["class", "test images", "precision", "recall", "recall's 95% interval"], rows))
    if confusions:
        mistakes = ((c["label"], c["predicted"], c["images"]) for c in confusions[:SHOWN])
        lines += ["", Text("Worst confusions", "bold"), table(["class", "taken for", "images"], mistakes)]
    return lines


def _span(estimate: dict[str, float]) -> str:
    return f"{percent(estimate['low'])} to {percent(estimate['high'])}"


def _heading(title: str, count: int, shown: int = SHOWN) -> Text:
    return Text(
        title + (f": the first {shown} of {count:,}; --json has more" if count > shown else ""), "bold"
    )
