"""Commands that score a version on a labelled set, and try or apply a policy."""

from typing import Annotated

import typer
from rich.console import RenderableType
from rich.text import Text

from nestling.cli.invocation import Invocation
from nestling.cli.options import (
    Assignments,
    Project,
    SettingsFile,
    Source,
    VersionNumber,
    Wait,
    read_overrides,
)
from nestling.cli.runs import conclude
from nestling.cli.tables import table, titled_table
from nestling.client.evaluations import PolicyTradeOff, TradeOffPoint
from nestling.client.progress import bullets
from nestling.core.gate.rules import describe_policy
from nestling.core.tasks.text import TASK_TEXTS, other_metrics, percent
from nestling.core.wording import constant_answer, counted, format_cost, format_percent

Model = Annotated[str, typer.Argument(metavar="N", help="A version's number, or a run's id.")]
Reset = Annotated[bool, typer.Option("--reset", help="Start from no policy, in place of the version's own.")]


def evaluate(
    cli: Invocation,
    number: VersionNumber,
    source: Source,
    project: Project,
    settings: SettingsFile = None,
    assignments: Assignments = None,
) -> None:
    """It changes no split and starts no run. The result is kept with the version, in the console too.

    To fail a build, give a floor: with --set gate.min_accuracy=0.9, a lower score exits with status 1.
    """
    overrides = read_overrides(settings, assignments)
    found = cli.project(project).evaluate(number, source, overrides)
    tables = TASK_TEXTS[found.task].score_tables(found.scores, "images")
    low, high = map(percent, found.interval)
    headline = (
        f"Version {found.version} on {found.source}: {found.measure} is {percent(found.accuracy)} "
        f"(95% interval {low} to {high}), on {counted(found.images, 'image')} "
        f"in {counted(found.families, 'family')}."
    )
    cli.conclude(
        found,
        *(line for each in tables for line in titled_table(each)),
        "",
        Text(headline, "bold"),
        f"Also: {other_metrics(found.scores)}; {percent(found.unknown_rate)} marked unknown.",
        *(describe_policy(found.policy) if found.policy else ()),
        *(Text(line, "yellow") for line in bullets(found.warnings)),
        *(Text(line, "" if found.passed else "red") for line in found.reasons),
    )


def tradeoff(
    cli: Invocation,
    model: Model,
    project: Project,
    settings: SettingsFile = None,
    assignments: Assignments = None,
    reset: Reset = False,
    label: Annotated[str | None, typer.Option(help="The class whose misses are counted.")] = None,
) -> None:
    """It changes nothing, and uses no test image. `nestling policy` takes the same settings."""
    overrides = read_overrides(settings, assignments)
    found = cli.project(project).tradeoff(model, overrides, reset=reset, label=label)
    cli.result(found, *_curves(found), *_summary(found))


def policy(
    cli: Invocation,
    model: Model,
    project: Project,
    settings: SettingsFile = None,
    assignments: Assignments = None,
    reset: Reset = False,
    wait: Wait = True,
) -> None:
    """Nothing is trained. The new version is gated, and awaits approval, like any other."""
    overrides = read_overrides(settings, assignments)
    started = cli.project(project).policy(model, overrides, reset=reset, wait=wait)
    conclude(started, wait, cli)


def _curves(found: PolicyTradeOff) -> list[RenderableType]:
    def counts(point: TradeOffPoint | PolicyTradeOff) -> list[str]:
        return [f"{point.missed:,}", f"{point.false_alarms:,}", percent(point.review_share)]

    headings = [found.miss_name, found.false_alarm_name, "for review"]
    by_cost = [] if found.is_priced else [["not set", *counts(found)]]
    by_cost += ([format_cost(p.miss_cost or 0), *counts(p)] for p in found.by_cost)
    by_precision = ([format_percent(p.min_precision or 0), *counts(p)] for p in found.by_precision)
    tables: list[RenderableType] = [
        table([f"cost of {found.miss_name}", *headings], by_cost),
        "",
        table(["precision", *headings], by_precision),
        "",
    ]
    return tables if found.by_cost else []


def _summary(found: PolicyTradeOff) -> list[RenderableType]:
    lines: list[RenderableType] = [
        Text(
            f"In {counted(found.images, 'held-out image')}: "
            f"{found.miss_name} {counted(found.missed, 'time')}, "
            f"{found.false_alarm_name} {counted(found.false_alarms, 'time')}, "
            f"and {percent(found.review_share)} marked for review.",
            "bold",
        ),
        f"The answers cost {format_cost(found.cost)} an image, and {constant_answer(found.constant)} "
        f"would cost {format_cost(found.constant_cost)}.",
    ]
    if found.precision and found.review:
        lines.append(f"The precision of those that need no review is {found.precision}.")
    if not found.has_direction:
        lines.append("No class prevails, so the table prices the rarest. Choose another with --label.")
    return lines + ([Text(found.refusal, "yellow")] if found.refusal else [])
