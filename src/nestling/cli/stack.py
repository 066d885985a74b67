"""Commands for the stack as a whole, and for a project's settings."""

import shlex
import sys
from typing import Annotated

import tomli_w
import typer
from rich.filesize import decimal
from rich.table import Table

from nestling.cli.invocation import Invocation
from nestling.cli.options import AnyProject, Assignments, Project, SettingsFile, Yes, read_overrides
from nestling.cli.tables import table
from nestling.client.cleanup import Destroyed, Pruned
from nestling.core.settings import flatten


def up(cli: Invocation) -> None:
    """Its state lives under NESTLING_HOME. Interrupted runs and releases go on, and endpoints serve again."""
    started = cli.connect().up()
    cli.result(
        started,
        f"The local stack is up at {started.url} (pid {started.pid}).",
        'To point aws, boto3 and sam at it: eval "$(nestling env)"',
    )


def down(cli: Invocation) -> None:
    done = cli.connect().down()
    cli.result(done, f"The local stack {'has stopped' if done.stopped else 'was not up'}.")


def env(
    cli: Invocation,
    sam: Annotated[
        bool, typer.Option("--sam", help="Also write the variables that `sam local` reads.")
    ] = False,
) -> None:
    """Use it as: eval "$(nestling env)"."""
    variables = cli.connect().env(sam=sam)
    cli.result(variables, *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))


def doctor(cli: Invocation, project: AnyProject = None) -> None:
    """It starts nothing and changes nothing. What it prints can be pasted into a bug report."""
    found = cli.scope(project).doctor()
    cli.conclude(found, found.summary)


def destroy(cli: Invocation, project: AnyProject = None, yes: Yes = False) -> None:
    """Data and versions are kept. With neither --yes nor a terminal to ask at, it only previews."""
    owner = cli.scope(project)
    found = owner.destroy()
    cli.console.print(_resources(found, kept=False) if found.resources else "Nothing is running.")
    if yes or (found.resources and sys.stdin.isatty() and typer.confirm("Remove these?", err=True)):
        found = owner.destroy(yes=True)
    stopped = "Endpoints stay stopped until `nestling endpoint --start`."
    closing = stopped if found.removed else "Nothing was removed: add --yes."
    cli.result(found, "", _resources(found, kept=True), "", closing)


def _resources(found: Destroyed, kept: bool) -> Table:
    title, resources = ("kept", found.remaining) if kept else ("to remove", found.resources)
    return table(["project", title, "name"], ((r.project, r.kind, r.name) for r in resources))


def prune(cli: Invocation, project: AnyProject = None, yes: Yes = False) -> None:
    """Rejected versions and older declined runs lose their models for good, and keep their reports.

    It is safe during a run. With neither --yes nor a terminal to ask at, it only previews.
    """
    owner = cli.scope(project)
    found = owner.prune(yes=yes)
    if found.items:
        cli.console.print(_pruned_files(found))
    question = f"Remove these for good, to free {decimal(found.bytes)}?"
    if found.items and not yes and sys.stdin.isatty() and typer.confirm(question, err=True):
        found = owner.prune(yes=True)
    for warning in found.warnings:
        cli.note(warning, "yellow")
    cli.result(found, _prune_summary(found))


def _pruned_files(found: Pruned) -> Table:
    rows = ((item.project, item.name, item.what, decimal(item.bytes)) for item in found.items)
    return table(["project", "from", "removed" if found.removed else "to remove", "size"], rows)


def _prune_summary(found: Pruned) -> str:
    if not found.items:
        return "There is nothing to remove. To let go of an old version, reject it first."
    if found.removed:
        return f"Freed {decimal(found.bytes)}."
    return f"Nothing was removed. To free {decimal(found.bytes)}, add --yes."


def _show_settings(cli: Invocation, project: Project) -> None:
    """Print every setting as TOML, defaults included."""
    found = cli.project(project).settings.show()
    cli.result(found.as_json(), tomli_w.dumps(found.model_dump(exclude_none=True)).rstrip())


def _set_settings(
    cli: Invocation,
    project: Project,
    pairs: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    file: SettingsFile = None,
    assignments: Assignments = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="Return the other settings to their defaults.")
    ] = False,
) -> None:
    """Change settings for the runs that start from now on."""
    changes = read_overrides(file, [*(pairs or []), *(assignments or [])])
    found = cli.project(project).settings.set(changes, reset=reset)
    stored = flatten(found.as_json())
    lines = [f"{key} = {stored.get(key, value)!r}" for key, value in flatten(changes).items()]
    if "endpoint" in changes or "monitor" in changes:
        command = f"nestling endpoint --start --project {project}{cli.stack_flag}"
        lines.append(f"The endpoint takes these at its next release. To apply them now: {command}")
    cli.result(found.as_json(), *lines)


settings = {"show": _show_settings, "set": _set_settings}
