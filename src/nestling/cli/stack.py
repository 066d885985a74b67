"""Commands for the stack as a whole."""

import shlex
import sys
from typing import Annotated

import typer
from rich.table import Table

from nestling.cli.connect import connect, home, start_local
from nestling.cli.options import AnyProject, Json, StackName
from nestling.cli.output import Output, table
from nestling.local import control
from nestling.pipeline import teardown


def up(as_json: Json = False) -> None:
    """Its state lives under NESTLING_HOME. Interrupted runs and releases go on, and endpoints serve again."""
    out = Output(as_json)
    connection, services = start_local(out)
    out.result(
        {
            "pid": connection.pid,
            "url": connection.endpoint_url,
            "bucket": services.bucket.name,
            "home": str(home()),
        },
        f"The local stack is up at {connection.endpoint_url} (pid {connection.pid}).",
        'To point aws, boto3 and sam at it: eval "$(nestling env)"',
    )


def down(as_json: Json = False) -> None:
    stopped = control.down(home())
    Output(as_json).result(
        {"stopped": stopped}, f"The local stack {'has stopped' if stopped else 'was not up'}."
    )


def env(as_json: Json = False) -> None:
    """Use it as: eval "$(nestling env)"."""
    out = Output(as_json)
    connection, services = start_local(out)
    variables = connection.environment() | {"NESTLING_BUCKET": services.bucket.name}
    out.result(variables, *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))


def destroy(
    project: AnyProject = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """Data and versions are kept. With neither --yes nor a terminal to ask at, it only previews."""
    out = Output(as_json)
    services = connect(stack, out)
    projects = teardown.owners(services, project)
    doomed = [resource for name in projects for resource in teardown.removable(services, name)]
    out.stderr.print(_listing("to remove", doomed) if doomed else "Nothing is running.")
    confirmed = yes or bool(doomed and sys.stdin.isatty() and typer.confirm("Remove these?", err=True))
    if confirmed:
        with out.stderr.status("Removing"):
            for name in projects:
                teardown.destroy(services, name)
    kept = [resource for name in projects for resource in teardown.remaining(services, name)]
    document = {
        "removed": confirmed,
        "resources": [resource.model_dump() for resource in doomed],
        "remaining": [resource.model_dump() for resource in kept],
    }
    closing = "Endpoints stay stopped until `nestling endpoint --start`."
    out.result(
        document, "", _listing("kept", kept), "", closing if confirmed else "Nothing was removed: add --yes."
    )


def _listing(heading: str, resources: list[teardown.Resource]) -> Table:
    return table(["project", heading, "name"], ((r.project, r.kind, r.name) for r in resources))
