"""Commands that try a policy, and make a version with it."""

from typing import Annotated

import typer
from rich.console import RenderableType
from rich.text import Text

from nestling.cli.connect import connect
from nestling.cli.options import Assignments, Json, Project, SettingsFile, StackName, Wait, read_overrides
from nestling.cli.output import Output, percent, table
from nestling.cli.runs import conclude
from nestling.client.policies import Point, TradeOff
from nestling.core.gate.policy import amount, constant, share

Model = Annotated[str, typer.Argument(metavar="N", help="A version's number, or a run's id.")]
Reset = Annotated[bool, typer.Option("--reset", help="Start from no policy, in place of the version's own.")]


def tradeoff(
    model: Model,
    project: Project,
    settings: SettingsFile = None,
    assignments: Assignments = None,
    reset: Reset = False,
    label: Annotated[str | None, typer.Option(help="The class whose misses are counted.")] = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """It changes nothing, and uses no test image. `nestling policy` takes the same settings."""
    out, overrides = Output(as_json), read_overrides(settings, assignments)
    found = connect(stack, out).project(project).tradeoff(model, overrides, reset=reset, label=label)
    out.result(found.to_dict(), *_curves(found), *_summary(found))


def policy(
    model: Model,
    project: Project,
    settings: SettingsFile = None,
    assignments: Assignments = None,
    reset: Reset = False,
    wait: Wait = True,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Nothing is trained. The new version is gated, and awaits approval, like any other."""
    out, overrides = Output(as_json), read_overrides(settings, assignments)
    started = connect(stack, out).project(project).policy(model, overrides, reset=reset, wait=wait)
    conclude(started, wait, stack, out)


def _curves(found: TradeOff) -> list[RenderableType]:
    def counts(point: Point) -> list[str]:
        return [f"{point.missed:,}", f"{point.false_alarms:,}", percent(point.review_share)]

    headings = ["missed", "false alarms", "for review"]
    by_cost = ([amount(p.miss_cost or 0), *counts(p)] for p in found.by_cost)
    by_precision = ([share(p.min_precision or 0), *counts(p)] for p in found.by_precision)
    tables: list[RenderableType] = [
        table(["a miss costs", *headings], by_cost),
        "",
        table(["precision", *headings], by_precision),
        "",
    ]
    return tables if found.by_cost else []


def _summary(found: TradeOff) -> list[RenderableType]:
    lines: list[RenderableType] = [
        Text(
            f"Looking for {found.looking_for} in {found.images:,} held-out images: {found.missed:,} missed, "
            f"{found.false_alarms:,} false alarms, and {percent(found.review_share)} marked for review.",
            "bold",
        ),
        f"The answers cost {amount(found.cost)} an image, and {constant(found.constant)} would cost "
        f"{amount(found.constant_cost)}.",
    ]
    if found.precision and found.review:
        lines.append(f"The precision of those that need no review is {found.precision}.")
    return lines + ([Text(found.refusal, "yellow")] if found.refusal else [])
