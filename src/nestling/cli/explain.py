"""The command that shows where a model looked."""

from pathlib import Path
from typing import Annotated

import typer

from nestling.cli.connect import connect
from nestling.cli.options import Json, Project, StackName
from nestling.cli.output import Output, percent, table


def explain(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, or folders of them.")],
    project: Project,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder, for the pictures.")],
    label: Annotated[str | None, typer.Option(help="The class to look for, if not the answer.")] = None,
    version: Annotated[
        int | None, typer.Option(min=1, help="The version to ask, if not the live one.")
    ] = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    out = Output(as_json)
    found = connect(stack, out).project(project).explain(paths, output, label=label, version=version)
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
    out.result(found.to_dict(), shown, f"\nExplained by version {found.version}.", *found.notes)
