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
from nestling.core import names
from nestling.core.errors import InputError
from nestling.core.settings import flatten, resolve
from nestling.pipeline import submit
from nestling.pipeline.settings_checks import check_settings

settings = typer.Typer()


@settings.command()
def show(project: Project, stack: StackName = None, as_json: Json = False) -> None:
    """Print every setting as TOML, defaults included."""
    out = Output(as_json)
    found = connect(stack, out).projects.settings(names.check_project(project))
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
    if not (changes or reset):
        raise InputError("Say what to change, such as gate.min_accuracy=0.9, or give --settings FILE.")
    names.check_project(project)
    services = connect(stack, out)
    check_settings(services, resolve(changes) if reset else services.projects.settings(project, changes))
    changes = submit.upload_local_files(services.bucket, changes)
    found = services.projects.change_settings(project, changes, replace=reset)
    lines = [f"{key} = {value!r}" for key, value in flatten(changes).items()]
    if "endpoint" in changes:
        command = f"nestling endpoint --start --project {project}{stack_flag(stack)}"
        lines.append(f"The endpoint takes these at its next release. To apply them now: {command}")
    out.result(found.as_json(), *lines)
