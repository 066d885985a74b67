"""Commands that show and correct a project's dataset."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from nestling.cli.invocation import Invocation
from nestling.cli.options import Project
from nestling.cli.tables import heading, table
from nestling.client.dataset import Corrections, ProjectDataset
from nestling.client.progress import bullets
from nestling.core.tasks.text import TASK_TEXTS

SHOWN = 10


def dataset(
    cli: Invocation,
    project: Project,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .manifest, .jsonl or .csv file to write it to.")
    ] = None,
) -> None:
    """It is the project's manifests, by dataset.mode, with people's edits laid over them."""
    found = cli.project(project).dataset(output)
    title = Text(f"Edits, newest first: {min(found.edits, SHOWN)} of {found.edits:,}", "bold")
    edits: list[RenderableType] = ["", title, _edits(found)]
    cli.result(
        found,
        table([TASK_TEXTS[found.task].label_noun, "images"], found.classes.items()),
        *(edits if found.edits else []),
        "",
        f"Images: {found.examples:,}. Edits: {found.edits:,}.",
        *(Text(line, "yellow") for line in bullets(found.warnings)),
        *([f"Wrote {output}."] if output else []),
    )


def correct(
    cli: Invocation,
    images: Annotated[list[str], typer.Argument(metavar="IMAGE...", help="Local files, folders or S3 URIs.")],
    project: Project,
    label: Annotated[
        list[str] | None, typer.Option(help="Their class. For tags, repeat it for each, or give '' for none.")
    ] = None,
    drop: Annotated[bool, typer.Option("--drop", help="Leave them out of the dataset.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back each one's newest edit.")] = False,
) -> None:
    """An edit follows the image's bytes, and outlasts uploads that still say what it corrected."""
    done = cli.project(project).correct(images, label=label or None, drop=drop, undo=undo)
    edits = done.undone or done.recorded
    cli.result(
        done,
        heading("Undone" if undo else "Recorded", len(edits), SHOWN),
        _edits(done),
        "",
        f"To train on the dataset as it stands: nestling run -p {project}{cli.stack_flag}",
    )


def _edits(result: ProjectDataset | Corrections) -> Table:
    edits = result.newest_edits if isinstance(result, ProjectDataset) else result.undone or result.recorded
    rows = (
        (
            e.uri.rpartition("/")[2],
            e.summary,
            e.by.rpartition(":")[2],
            f"{e.time.astimezone():%Y-%m-%d %H:%M}",
        )
        for e in edits[:SHOWN]
    )
    return table(["image", "edit", "by", "when"], rows)
