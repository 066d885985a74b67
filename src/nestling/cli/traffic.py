"""The commands that check a project's traffic, and choose what to label next."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.text import Text

from nestling.cli.invocation import Invocation
from nestling.cli.options import OutputFolder, Project
from nestling.cli.tables import table
from nestling.client.progress import bullets
from nestling.client.traffic import FEWEST, TrafficCheck
from nestling.core.tasks.text import percent

_CLASSES_SHOWN = 20
_KINDS = {
    "new": "from groups that may be new classes",
    "unknown": "unlike anything known",
    "unsure": "unsure, and unlike each other",
    "random": "drawn at random, to test on",
}


def watch(cli: Invocation, project: Project) -> None:
    """It needs monitor.capture. Drift is a result, so the exit status is still 0."""
    found = cli.project(project).watch()
    lines = [*(_checked(found, f"-p {project}{cli.stack_flag}") if found.checked else _waiting(found))]
    if live := found.live_accuracy:
        low, high = map(percent, live.interval)
        lines.append(
            f"Live accuracy is {percent(live.accuracy)} (95% interval {low} to {high}), on {live.images:,} "
            "random captures that people labelled."
        )
    cli.result(found, *lines)


def _checked(found: TrafficCheck, flags: str) -> Iterator[RenderableType]:
    if found.images:
        rows = [
            (name, f"{count:,}", percent(count / found.images), percent(found.expected[name]))
            for name, count in Counter(found.classes).most_common(_CLASSES_SHOWN)
        ]
        yield table(("Answer", "Images", "Share", "Held out"), rows)
        yield f"\nMarked unknown: {found.unknown:,}. Sent for review: {found.review:,}."
    against = f"{found.images:,} captured images, against those that version {found.version} knows."
    yield Text(f"Drift in {against}" if found.drifted else f"No drift in {against}", "bold")
    yield from (Text(line, "yellow") for line in bullets(found.reasons))
    if found.drifted:
        yield f"The console shows them under Traffic. To label some: nestling suggest {flags} -o DIR"


def _waiting(found: TrafficCheck) -> Iterator[RenderableType]:
    yield f"Too little is new: a check needs {FEWEST} images, and has {found.images}. They wait for the next."
    if last := found.last:
        verdict = "drift" if last.reasons else "no drift"
        time = f"{last.created.astimezone():%Y-%m-%d %H:%M}"
        yield f"The last, at {time}, found {verdict} in {last.images:,} images."
        yield from bullets(last.reasons)


def suggest(
    cli: Invocation,
    project: Project,
    folder: OutputFolder,
    source: Annotated[
        str | None, typer.Argument(help="A folder of images, or an S3 prefix, in place of the captures.")
    ] = None,
    count: Annotated[int, typer.Option(help="How many images to choose.")] = 100,
    instances: Annotated[
        int | None, typer.Option(min=1, max=100, help="Hosts that share a source's images.")
    ] = None,
) -> None:
    """The live version chooses. If the command is interrupted, the same one joins the job again."""
    found = cli.project(project).suggest(source, output=folder, count=count, instances=instances)
    kinds = Counter(image.kind for image in found.images)
    lines = [
        f"Version {found.version} chose {len(found.images):,} of {found.considered:,} images.",
        *bullets(f"{number:,} {_KINDS[kind]}" for kind, number in kinds.items()),
        f"Passed over: {found.labelled:,} labelled already, and {found.unreadable:,} unreadable.",
    ]
    if found.images:
        lines += [
            f"Label them under Label in `nestling console`, or in Label Studio from {found.tasks}.",
            f'Or correct {found.csv}, set human-annotated to "yes", and:',
            f"  nestling run {found.csv} -p {project} --set dataset.mode=cumulative{cli.stack_flag}",
        ]
    cli.result(found, *lines)
