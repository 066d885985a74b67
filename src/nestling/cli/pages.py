"""Commands that serve the review console and MLflow's pages."""

import signal
import sys
import webbrowser
from contextlib import suppress
from threading import Thread
from typing import Annotated

import typer

from nestling.cli.invocation import Invocation
from nestling.core.errors import NestlingError


def console(
    cli: Invocation,
    port: Annotated[int, typer.Option(min=0, max=65535, help="A port on 127.0.0.1; 0 takes a free one.")] = 0,
    browse: Annotated[bool, typer.Option("--open/--no-open", help="Open it in your browser.")] = True,
) -> None:
    """It serves until you press Ctrl-C. Its address holds a secret: whoever has it here can act as you."""
    with cli.connect().console(port=port) as pages, suppress(KeyboardInterrupt):
        cli.result(pages, pages.url)
        sys.stdout.flush()
        cli.note("Press Ctrl-C to stop the console. Runs and releases go on without it.", "dim")
        if browse:
            # Some browsers return only when they close.
            Thread(target=webbrowser.open, args=[pages.url], daemon=True).start()
        pages.wait()


def mlflow(
    cli: Invocation,
    project: Annotated[
        str | None, typer.Option("--project", "-p", help="The server that this project's settings name.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 0,
    browser: Annotated[bool, typer.Option("--open/--no-open", help="Open a browser.")] = True,
) -> None:
    """A database on this machine is served on loopback until Ctrl-C. Runs are tracked without it."""
    owner = cli.scope(project)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    with suppress(KeyboardInterrupt), owner.mlflow(port=port) as pages:
        more = ["Press Ctrl-C to stop it."] if pages.serving else []
        cli.result(pages, f"MLflow is at {pages.url}", *more)
        sys.stdout.flush()
        if browser and not cli.as_json:
            webbrowser.open(pages.url)
        try:
            pages.wait()
        except NestlingError as error:  # The one JSON document has been printed.
            cli.note(str(error), "red")
            raise typer.Exit(1) from error
