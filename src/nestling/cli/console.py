"""The command that serves the review console."""

import sys
import webbrowser
from contextlib import suppress
from threading import Thread
from typing import Annotated

import typer

from nestling.cli.connect import connect
from nestling.cli.options import Json, StackName
from nestling.cli.output import Output


def console(
    port: Annotated[int, typer.Option(min=0, max=65535, help="A port on 127.0.0.1; 0 takes a free one.")] = 0,
    browse: Annotated[bool, typer.Option("--open/--no-open", help="Open it in your browser.")] = True,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """It serves until you press Ctrl-C. Its address holds a secret: whoever has it here can act as you."""
    out = Output(as_json)
    with connect(stack, out).console(port=port) as pages, suppress(KeyboardInterrupt):
        out.result(pages.to_dict(), pages.url)
        sys.stdout.flush()
        out.note("Press Ctrl-C to stop the console. Runs and releases go on without it.", "dim")
        if browse:
            # Some browsers return only when they close.
            Thread(target=webbrowser.open, args=[pages.url], daemon=True).start()
        pages.wait()
