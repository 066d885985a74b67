"""The command that opens MLflow's own pages."""

import signal
import sys
import webbrowser
from contextlib import suppress
from typing import Annotated

import typer

from nestling.cli.connect import connect
from nestling.cli.options import Json, StackName
from nestling.cli.output import Output
from nestling.core.errors import NestlingError


def mlflow(
    project: Annotated[
        str | None, typer.Option("--project", "-p", help="The server that this project's settings name.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 0,
    browser: Annotated[bool, typer.Option("--open/--no-open", help="Open a browser.")] = True,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """A database on this machine is served on loopback until Ctrl-C. Runs are tracked without it."""
    out = Output(as_json)
    connection = connect(stack, out)
    owner = connection.project(project) if project else connection
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    with suppress(KeyboardInterrupt), owner.mlflow(port=port) as pages:
        more = ["Press Ctrl-C to stop it."] if pages.serving else []
        out.result(pages.to_dict(), f"MLflow is at {pages.url}", *more)
        sys.stdout.flush()
        if browser and not as_json:
            webbrowser.open(pages.url)
        try:
            pages.wait()
        except NestlingError as error:  # The one JSON document has been printed.
            out.note(str(error), "red")
            raise typer.Exit(1) from error
