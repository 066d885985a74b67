"""Tables whose cells stay plain text."""

from collections.abc import Iterable

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from nestling.core.tasks.text import TextTable


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        made.add_column(heading, overflow="fold")
    for row in rows:
        made.add_row(
            *(cell if isinstance(cell, Text) else Text("" if cell is None else str(cell)) for cell in row)
        )
    return made


def titled_table(text: TextTable) -> list[RenderableType]:
    """The first rows of a task's table, under its title."""
    return ["", heading(text.title, len(text.rows), text.shown), table(text.columns, text.rows[: text.shown])]


def heading(title: str, count: int, shown: int) -> Text:
    more = f": the first {shown} of {count:,}; --json has more" if count > shown else ""
    return Text(title + more, "bold")
