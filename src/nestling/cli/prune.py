"""The command that frees space."""

import sys
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.table import Table

from nestling.cli.connect import connect
from nestling.cli.options import AnyProject, Json, StackName
from nestling.cli.output import Output, table
from nestling.client.pruning import Pruned


def prune(
    project: AnyProject = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Rejected versions and older declined runs lose their models for good, and keep their reports.

    It is safe during a run. With neither --yes nor a terminal to ask at, it only previews.
    """
    out = Output(as_json)
    connection = connect(stack, out)
    owner = connection if project is None else connection.project(project)
    found = owner.prune(yes=yes)
    if found.items:
        out.stderr.print(_listing(found))
    question = f"Remove these for good, to free {decimal(found.bytes)}?"
    if found.items and not yes and sys.stdin.isatty() and typer.confirm(question, err=True):
        found = owner.prune(yes=True)
    for warning in found.warnings:
        out.note(warning, "yellow")
    out.result(found.to_dict(), _closing(found))


def _listing(found: Pruned) -> Table:
    rows = ((item.project, item.name, item.what, decimal(item.bytes)) for item in found.items)
    return table(["project", "from", "removed" if found.removed else "to remove", "size"], rows)


def _closing(found: Pruned) -> str:
    if not found.items:
        return "There is nothing to remove. To let go of an old version, reject it first."
    if found.removed:
        return f"Freed {decimal(found.bytes)}."
    return f"Nothing was removed. To free {decimal(found.bytes)}, add --yes."
