"""Results go to stdout, as JSON or for people; progress and errors go to stderr."""

import json
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

import typer
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from nestling.client.progress import bullets
from nestling.client.terminal import Terminal, status

if TYPE_CHECKING:
    from nestling.core.results import WorkResult

__all__ = ["Output", "bullets", "percent", "status", "table"]


class Output(Terminal):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json
        # Without markup or emoji codes, so that users' text stays text.
        self.stdout = Console(markup=False, emoji=False, highlight=False)
        self.stderr = self.console

    def result(self, document: Any, *shown: RenderableType) -> None:
        if self.as_json:
            print(json.dumps(document, indent=2))
            return
        for part in shown:
            # Lines are left to the terminal to wrap, so that commands and URIs can be copied whole.
            self.stdout.print(part, soft_wrap=isinstance(part, str | Text))

    def conclude(self, work: "WorkResult", *shown: RenderableType) -> NoReturn:
        self.result(work.to_dict(), *shown)
        raise typer.Exit(1 if work.failure else 0)

    def fail(self, message: str, status: int) -> NoReturn:
        self.note(message, "red")
        self.result({"error": message})
        sys.exit(status)


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        made.add_column(heading, overflow="fold")
    for row in rows:
        made.add_row(
            *(cell if isinstance(cell, Text) else Text("" if cell is None else str(cell)) for cell in row)
        )
    return made


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"
