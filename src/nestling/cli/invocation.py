"""One run of a command. Results go to stdout, as JSON or for people; progress and errors go to stderr."""

import json
import sys
from typing import TYPE_CHECKING, Any, NoReturn

import typer
from rich.console import RenderableType
from rich.text import Text

from nestling.client.progress import PlainConsole, Terminal

# The client is imported late, so that `nestling --help` does not wait for it.
if TYPE_CHECKING:
    from nestling import Connection, Project
    from nestling.core.results import WorkResult


class Invocation(Terminal):
    """Every command's first argument, made from its --json and --stack."""

    def __init__(self, as_json: bool, stack: str | None = None) -> None:
        super().__init__()
        self.as_json, self.stack = as_json, stack
        self._stdout = PlainConsole()

    @property
    def stack_flag(self) -> str:
        """For the commands that a message suggests."""
        return f" --stack {self.stack}" if self.stack else ""

    def connect(self) -> "Connection":
        """No stack is reached until a method has checked its arguments."""
        from nestling.client.connection import Connection
        from nestling.client.session import Session

        return Connection(Session(self.stack, self))

    def project(self, name: str) -> "Project":
        return self.connect().project(name)

    def scope(self, project: str | None) -> "Connection | Project":
        """One project, or the whole stack."""
        return self.connect() if project is None else self.project(project)

    def result(self, document: Any, *shown: RenderableType) -> None:
        """Print `document`, which is plain data or holds results, under --json, and otherwise `shown`."""
        if self.as_json:
            print(json.dumps(document, indent=2, default=lambda result: result.to_dict()))
            return
        for part in shown:
            # Lines are left to the terminal to wrap, so that commands and URIs can be copied whole.
            self._stdout.print(part, soft_wrap=isinstance(part, str | Text))

    def conclude(self, work: "WorkResult", *shown: RenderableType) -> NoReturn:
        self.result(work, *shown)
        raise typer.Exit(1 if work.failure else 0)

    def fail(self, message: str, status: int) -> NoReturn:
        self.note(message, "red")
        self.result({"error": message})
        sys.exit(status)
