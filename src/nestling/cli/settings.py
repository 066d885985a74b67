"""Commands for a project's own settings, which a bare S3 upload uses too."""

from typing import Annotated

import tomli_w
import typer

from nestling.cli.connect import connect
from nestling.cli.options import (
    Assignments,
    Json,
    Project,
    SettingsFile,
    StackName,
    read_overrides,
    stack_flag,
)
from nestling.cli.output import Output
from nestling.core.settings import flatten

settings = typer.Typer()


@settings.command()
def show(project: Project, stack: StackName = None, as_json: Json = False) -> None:
    """Print every setting as TOML, defaults included."""
    out = Output(as_json)
    found = connect(stack, out).project(project).settings.show()
    out.result(found.as_json(), tomli_w.dumps(found.model_dump(exclude_none=True)).rstrip())


@settings.command("set")
def change(
    project: Project,
    pairs: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    file: SettingsFile = None,
    assignments: Assignments = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="Return the other settings to their defaults.")
    ] = False,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Change settings for the runs that start from now on."""
    out, changes = Output(as_json), read_overrides(file, [*(pairs or []), *(assignments or [])])
    found = connect(stack, out).project(project).settings.set(changes, reset=reset)
    stored = flatten(found.as_json())
    lines = [f"{key} = {stored.get(key, value)!r}" for key, value in flatten(changes).items()]
    if "endpoint" in changes or "monitor" in changes:
        command = f"nestling endpoint --start --project {project}{stack_flag(stack)}"
        lines.append(f"The endpoint takes these at its next release. To apply them now: {command}")
    out.result(found.as_json(), *lines)
