"""Results go to stdout, as JSON or for people; progress and errors go to stderr."""

import json
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        # Without markup or emoji codes, so that users' text stays text.
        self.stdout = Console(markup=False, emoji=False, highlight=False)
        self.stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)

    def result(self, document: Any, *shown: RenderableType) -> None:
        if self.as_json:
            print(json.dumps(document, indent=2))
            return
        for part in shown:
            # Lines are left to the terminal to wrap, so that commands and URIs can be copied whole.
            self.stdout.print(part, soft_wrap=isinstance(part, str | Text))

    def note(self, message: str, style: str = "") -> None:
        self.stderr.print(message, style=style, soft_wrap=True)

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


def status(word: str) -> Text:
    colours = {
        "green": ("done", "registered", "approved", "live"),
        "red": ("failed", "rejected", "rolled back"),
        "yellow": ("declined", "cancelled", "superseded"),
        "cyan": ("running",),
    }
    return Text(word, next((colour for colour, words in colours.items() if word in words), "dim"))


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def bullets(lines: Iterable[str]) -> list[str]:
    return ["- " + line.replace("\n", "\n  ") for line in lines]
