"""Commands that predict, explain and label, and that manage a project's endpoint."""

import json
from pathlib import Path
from typing import Annotated

import typer

from nestling.cli.invocation import Invocation
from nestling.cli.options import OutputFolder, Project
from nestling.cli.tables import table
from nestling.client.predictions import Prediction
from nestling.client.progress import bullets
from nestling.core.tasks.text import percent, text_for_answer


def predict(
    cli: Invocation,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, or folders of them.")],
    project: Project,
) -> None:
    answers = cli.project(project).predict(paths)
    source = [f"\nAnswered by version {answers.version}."] if answers.version else []
    text = text_for_answer(answers[0].to_dict())
    rows = ((each.path, *text.answer_cells(each.to_dict()), _remarks(each)) for each in answers)
    cli.result(answers, table(["image", *text.answer_columns, ""], rows), *source)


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
        shown += [
            f"Version {found.live} is live. Compiler: {found.compiler or 'none'}.",
            f"\nA policy that can only call it:\n\n{json.dumps(found.policy, indent=2)}",
            "\nTo call it"
            + ("" if cli.stack else ', after eval "$(nestling env)"')
            + f":\n\n{found.snippet}",
        ]
    cli.result(found, *shown)


def explain(
    cli: Invocation,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, or folders of them.")],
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
        f"Version {done.version} labelled {done.labelled:,} of {images:,} images, the most doubtful first:",
        f"  {done.csv}\n  {done.manifest}",
        *bullets(f"{row.image}: {row.error}" for row in done.failed[:10]),
        'Correct either file, set human-annotated to "yes" where you checked, and `nestling run` it.',
    )
    if done.job_failure:
        cli.note(f"{done.job_failure} The same command runs it again.", "red")
        raise typer.Exit(1)
