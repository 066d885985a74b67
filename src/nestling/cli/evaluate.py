"""The command that scores a version on a labelled set."""

from rich.console import RenderableType
from rich.text import Text

from nestling.cli.connect import connect
from nestling.cli.options import (
    Assignments,
    Json,
    Project,
    SettingsFile,
    Source,
    StackName,
    VersionNumber,
    read_overrides,
)
from nestling.cli.output import Output, bullets, percent
from nestling.cli.score_text import class_lines, other_figures
from nestling.client.evaluations import SetEvaluation  # type: ignore[attr-defined]
from nestling.core.gate.policy import in_words


def evaluate(
    number: VersionNumber,
    source: Source,
    project: Project,
    settings: SettingsFile = None,
    assignments: Assignments = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """It changes no split and starts no run. The result is kept with the version, in the console too."""
    out, overrides = Output(as_json), read_overrides(settings, assignments)
    found = connect(stack, out).project(project).evaluate(number, source, overrides)
    out.result(found.to_dict(), *class_lines(found.scores, "images"), "", *_verdict(found))


def _verdict(found: SetEvaluation) -> list[RenderableType]:
    low, high = map(percent, found.interval)
    headline = (
        f"Version {found.version} on {found.source}: {found.measure} is {percent(found.accuracy)} "
        f"(95% interval {low} to {high}), on {found.images:,} images in {found.families:,} families."
    )
    return [
        Text(headline, "bold"),
        f"Also: {other_figures(found.scores)}; {percent(found.unknown_rate)} marked unknown.",
        *(in_words(found.policy) if found.policy else ()),
        *(Text(line, "yellow") for line in bullets(found.warnings)),
    ]
