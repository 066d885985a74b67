"""Commands for the stack as a whole."""

import shlex
import sys
from typing import Annotated

import typer
from rich.table import Table

from nestling.cli.connect import connect
from nestling.cli.options import AnyProject, Json, StackName
from nestling.cli.output import Output, table
from nestling.client.teardown import Resource


def up(as_json: Json = False) -> None:
    """Its state lives under NESTLING_HOME. Interrupted runs and releases go on, and endpoints serve again."""
    out = Output(as_json)
    started = connect(None, out).up()
    out.result(
        started.to_dict(),
        f"The local stack is up at {started.url} (pid {started.pid}).",
        'To point aws, boto3 and sam at it: eval "$(nestling env)"',
    )


def down(as_json: Json = False) -> None:
    out = Output(as_json)
    done = connect(None, out).down()
    out.result(done.to_dict(), f"The local stack {'has stopped' if done.stopped else 'was not up'}.")


def env(as_json: Json = False) -> None:
    """Use it as: eval "$(nestling env)"."""
    out = Output(as_json)
    variables = connect(None, out).env()
    out.result(variables, *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))


def destroy(
    project: AnyProject = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Data and versions are kept. With neither --yes nor a terminal to ask at, it only previews."""
    out = Output(as_json)
    connection = connect(stack, out)
    owner = connection if project is None else connection.project(project)
    found = owner.destroy()
    out.stderr.print(_listing("to remove", found.resources) if found.resources else "Nothing is running.")
    if yes or (found.resources and sys.stdin.isatty() and typer.confirm("Remove these?", err=True)):
        found = owner.destroy(yes=True)
    stopped = "Endpoints stay stopped until `nestling endpoint --start`."
    closing = stopped if found.removed else "Nothing was removed: add --yes."
    out.result(found.to_dict(), "", _listing("kept", found.remaining), "", closing)


def _listing(heading: str, resources: list[Resource]) -> Table:
    return table(["project", heading, "name"], ((r.project, r.kind, r.name) for r in resources))
