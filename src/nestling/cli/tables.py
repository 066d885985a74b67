"""Tables whose cells stay plain text."""

from collections.abc import Iterable

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from nestling.client.progress import printable
from nestling.core.tasks.text import TextTable


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        made.add_column(heading, overflow="fold")
    for row in rows:
        made.add_row(*map(_cell, row))
    return made


def _cell(value: object) -> Text:
    """It is escaped here, so that its column is made wide enough."""
    return value if isinstance(value, Text) else Text(printable("" if value is None else str(value)))


def titled_table(text: TextTable) -> list[RenderableType]:
    """The first rows of a task's table, under its title."""
    return ["", heading(text.title, len(text.rows), text.shown), table(text.columns, text.rows[: text.shown])]


def heading(title: str, count: int, shown: int) -> Text:
    more = f": the first {shown} of {count:,}; --json has more" if count > shown else ""
    return Text(title + more, "bold")
