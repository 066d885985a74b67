"""Commands for a version in use: its endpoint, predictions, explanations, drift checks and suggestions."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.text import Text

from nestling.cli.invocation import Invocation
from nestling.cli.options import OutputFolder, Project
from nestling.cli.tables import table
from nestling.client.labelling import FEWEST, TrafficCheck
from nestling.client.predictions import Prediction, Unanswered
from nestling.client.progress import bullets
from nestling.core.tasks.text import percent, text_for_answer
from nestling.core.wording import counted

ImagePaths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, or folders of them.")]
_CLASSES_SHOWN = 20
_KINDS = {
    "anomaly": "flagged by the detector",
    "new": "from groups that may be new classes",
    "unknown": "unlike anything known",
    "unsure": "unsure, and unlike each other",
    "random": "drawn at random, to test on",
}


def predict(cli: Invocation, paths: ImagePaths, project: Project) -> None:
    answers = cli.project(project).predict(paths)
    source = [f"\nAnswered by version {answers.version}."] if answers.version else []
    text = text_for_answer(answers[0].to_dict())
    rows = ((each.path, *text.answer_cells(each.to_dict()), _remarks(each)) for each in answers)
    cli.result(answers, table(["image", *text.answer_columns, ""], rows), *source)
    _report_unanswered(cli, answers.failed)


def _report_unanswered(cli: Invocation, failed: list[Unanswered]) -> None:
    for each in failed:
        cli.note(f"{each.path}: {each.error}", "red")
    if failed:
        raise typer.Exit(2)


def _remarks(prediction: Prediction) -> str:
    marks = {"needs review": prediction.review, "unlike the training images": prediction.unknown}
    return ", ".join(words for words, marked in marks.items() if marked)


def endpoint(
    cli: Invocation,
    project: Project,
    stop: Annotated[
        bool, typer.Option("--stop", help="Delete it, and keep it stopped until --start.")
    ] = False,
    start: Annotated[
        bool, typer.Option("--start", help="Deploy it afresh, with the present settings.")
    ] = False,
) -> None:
    """An endpoint costs money for as long as it runs."""
    found = cli.project(project).endpoint(stop=stop, start=start)
    if start:
        cli.conclude(found, *found.summary)
    shown = [f"{found.endpoint}: {found.state}", *filter(None, [found.warning])]
    if found.live:
        first = "" if cli.stack else ', after eval "$(nestling env)"'
        shown += [
            f"Version {found.live} is live. Compiler: {found.compiler or 'none'}.",
            f"\nA policy that can only call it:\n\n{json.dumps(found.policy, indent=2)}",
            f"\nTo call it{first}:\n\n{found.snippet}",
        ]
    cli.result(found, *shown)


def explain(
    cli: Invocation,
    paths: ImagePaths,
    project: Project,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder, for the pictures.")],
    label: Annotated[str | None, typer.Option(help="The class to look for, if not the answer.")] = None,
    version: Annotated[
        int | None, typer.Option(min=1, help="The version to ask, if not the live one.")
    ] = None,
) -> None:
    found = cli.project(project).explain(paths, output, label=label, version=version)
    rows = (
        (
            each.path,
            each.label,
            percent(each.probability),
            str(each.picture),
            ", ".join(s.label for s in each.similar),
        )
        for each in found.explanations
    )
    shown = table(["image", "class", "chance", "picture", "likest training images"], rows)
    cli.result(found, shown, f"\nExplained by version {found.version}.", *found.notes)
    _report_unanswered(cli, found.failed)


def label(
    cli: Invocation,
    source: Annotated[str, typer.Argument(help="A folder of images, or an S3 prefix.")],
    project: Project,
    folder: OutputFolder,
    version: Annotated[int | None, typer.Option(help="The version to ask, in place of the live one.")] = None,
    instances: Annotated[
        int | None, typer.Option(min=1, max=100, help="Hosts that share the images.")
    ] = None,
) -> None:
    """It needs no endpoint. If it is interrupted, the same command joins the job again."""
    done = cli.project(project).label(source, folder, version=version, instances=instances)
    images = done.labelled + len(done.failed)
    cli.result(
        done,
        f"Version {done.version} labelled {done.labelled:,} of {counted(images, 'image')}, the most doubtful "
        "first:",
        f"  {done.csv}\n  {done.manifest}",
        *bullets(f"{row.image}: {row.error}" for row in done.failed[:10]),
        'Correct either file, set human-annotated to "yes" where you checked, and `nestling run` it.',
    )
    if done.job_failure:
        cli.note(f"{done.job_failure} The same command runs it again.", "red")
        raise typer.Exit(1)


def watch(
    cli: Invocation,
    project: Project,
    source: Annotated[
        str | None, typer.Argument(help="A folder or an S3 prefix of frames, in place of the captures.")
    ] = None,
    version: Annotated[
        int | None, typer.Option(min=1, help="The version to check the frames against, if not the live one.")
    ] = None,
) -> None:
    """Captures need monitor.capture. Frames need no endpoint, and with --version no approval.

    Drift is a result, so the exit status is still 0.
    """
    found = cli.project(project).watch(source, version=version)
    frames = f"{shlex.quote(source)} --version {found.version} " if source else ""
    lines = [
        *(_checked(found, f"{frames}-p {project}{cli.stack_flag}") if found.checked else _waiting(found))
    ]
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
    if found.unreadable:
        yield f"Left out as unreadable: {found.unreadable:,}."
    images = f"frames of {found.source}" if found.source else "captured images"
    against = f"{found.images:,} {images}, against those that version {found.version} knows."
    yield Text(f"Drift in {against}" if found.drifted else f"No drift in {against}", "bold")
    yield from (Text(line, "yellow") for line in bullets(found.reasons))
    if found.drifted:
        yield f"The console shows them under Traffic. To label some: nestling suggest {flags} -o DIR"


def _waiting(found: TrafficCheck) -> Iterator[RenderableType]:
    if found.source:
        yield f"Nothing was checked: a check needs {FEWEST} frames, and {found.source} has {found.images}."
        return
    yield f"Too little is new: a check needs {FEWEST} images, and has {found.images}. They wait for the next."
    if last := found.last:
        verdict = "drift" if last.reasons else "no drift"
        time = f"{last.created.astimezone():%Y-%m-%d %H:%M}"
        yield f"The last, at {time}, found {verdict} in {counted(last.images, 'image')}."
        yield from bullets(last.reasons)


def suggest(
    cli: Invocation,
    project: Project,
    folder: OutputFolder,
    source: Annotated[
        str | None, typer.Argument(help="A folder of images, or an S3 prefix, in place of the captures.")
    ] = None,
    count: Annotated[int, typer.Option(help="How many images to choose.")] = 100,
    version: Annotated[
        int | None, typer.Option(min=1, help="The version that chooses, if not the live one.")
    ] = None,
    instances: Annotated[
        int | None, typer.Option(min=1, max=100, help="Hosts that share a source's images.")
    ] = None,
) -> None:
    """If the command is interrupted, the same one joins the job again."""
    found = cli.project(project).suggest(
        source, output=folder, count=count, version=version, instances=instances
    )
    kinds = Counter(image.kind for image in found.images)
    lines = [
        f"Version {found.version} chose {len(found.images):,} of {counted(found.considered, 'image')}.",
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
