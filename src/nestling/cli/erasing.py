"""The command that erases images, or a whole project."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Annotated

import typer

from nestling.cli.invocation import Invocation
from nestling.cli.options import Project, Yes
from nestling.client.erasing import Erased
from nestling.core.wording import counted, join_few


def erase(
    cli: Invocation,
    project: Project,
    images: Annotated[
        list[str] | None, typer.Argument(metavar="[IMAGE]...", help="Files, folders or S3 URIs.")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option("--where", metavar="COLUMN=VALUE", help="The images with this value in a label file."),
    ] = None,
    whole: Annotated[bool, typer.Option("--all", help="Delete the whole project.")] = False,
    yes: Yes = False,
) -> None:
    """It cannot be undone. With neither --yes nor a terminal to ask at, it only previews."""
    erasing = partial(cli.project(project).erase, images or (), where=where or (), all=whole)
    found = erasing(yes=yes)
    if not yes and sys.stdin.isatty():
        for line in _summary(found, project, whole):
            cli.note(line)
        if typer.confirm("Erase for good?", err=True):
            found = erasing(yes=True)
    for warning in found.warnings:
        cli.note(warning, "yellow")
    closing = f"Receipt: {found.receipt}" if found.receipt else "Nothing was removed."
    cli.result(found, *_summary(found, project, whole), closing + ("" if found.removed else " Add --yes."))


def _summary(found: Erased, project: str, whole: bool) -> Iterator[str]:
    images = counted(found.images, "image")
    versions = ", ".join(map(str, found.versions))
    if whole:
        verb = "Deleted" if found.removed else "This would delete"
        yield f"{verb} project {project}: its {images}, runs, versions ({versions or 'none'}) and endpoint."
    else:
        yield f"{'Erased' if found.removed else 'This would erase'} {images} from {project}."
    if versions and not whole:
        yield (
            f"Versions that learnt from erased images: {versions}. They can go on serving, but cannot be "
            f"exported or promoted. `nestling run -p {project}` trains one to replace them."
        )
    for other, count in found.shared.items():
        yield f"Project {other} also uses {count:,} of them, and keeps its copies. Erase them there too."
    if found.outside:
        yield (
            f"Left in your own buckets, for you to delete: {join_few(found.outside)}. --json lists them all."
        )
